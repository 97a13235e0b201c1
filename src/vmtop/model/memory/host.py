"""The host's reclaim, swapping, compaction, KSM and NUMA balancing."""

from msgspec import Struct

from vmtop.model.counters import at_most, growth, per
from vmtop.model.spans import Spans
from vmtop.sample.host import HOST
from vmtop.sample.memory import MEMORY

US_TO_PCT = 1e-4


class HostMemoryRow(Struct, gc=False):
    key: str = ""
    available_bytes: int | None = None
    full_pct: float | None = None
    major_faults_per_s: float | None = None
    swap_in_bytes_per_s: float | None = None
    swap_out_bytes_per_s: float | None = None
    kswapd_bytes_per_s: float | None = None
    direct_reclaims_per_s: float | None = None
    compactions_per_s: float | None = None
    thp_defrag: str | None = None
    ksm_runs: bool | None = None
    ksm_saved_bytes: int | None = None
    ksm_copies_per_s: float | None = None
    numa_balancing: int | None = None
    numa_faults_per_s: float | None = None
    numa_migrated_bytes_per_s: float | None = None
    hugetlb_bytes: int | None = None
    shmem_bytes: int | None = None
    # The memory for which VMs and programs compete: all but the pools of huge pages.
    unreserved_bytes: int | None = None


def derive_host_memory(spans: Spans) -> HostMemoryRow:
    host, span = spans.latest(HOST), spans.of(MEMORY)
    row = HostMemoryRow(available_bytes=host.available_bytes if host else None)
    reserved = span.after.host.hugetlb_bytes if span else None
    row.unreserved_bytes = growth(reserved or 0, host.memory_bytes if host else None)
    if span is None:
        return row
    new = span.after.host
    row.thp_defrag, row.numa_balancing = new.thp_defrag, new.numa_balancing
    row.ksm_runs = None if new.ksm_run is None else new.ksm_run == 1
    row.ksm_saved_bytes = new.ksm_saved_bytes
    row.hugetlb_bytes, row.shmem_bytes = new.hugetlb_bytes, new.shmem_bytes
    if span.before is None:
        return row
    old = span.before.host

    def rate(before: int | None, after: int | None, scale: float = 1) -> float | None:
        return per(growth(before, after), span.seconds, scale)

    row.full_pct = at_most(100, rate(old.full_us, new.full_us, US_TO_PCT))
    row.major_faults_per_s = rate(old.major_faults, new.major_faults)
    row.swap_in_bytes_per_s = rate(old.swapped_in_bytes, new.swapped_in_bytes)
    row.swap_out_bytes_per_s = rate(old.swapped_out_bytes, new.swapped_out_bytes)
    row.kswapd_bytes_per_s = rate(old.kswapd_bytes, new.kswapd_bytes)
    row.direct_reclaims_per_s = rate(old.direct_reclaims, new.direct_reclaims)
    row.compactions_per_s = rate(old.compactions, new.compactions)
    row.ksm_copies_per_s = rate(old.ksm_copies, new.ksm_copies)
    row.numa_faults_per_s = rate(old.numa_faults, new.numa_faults)
    row.numa_migrated_bytes_per_s = rate(old.numa_migrated_bytes, new.numa_migrated_bytes)
    return row
