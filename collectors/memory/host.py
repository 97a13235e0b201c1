"""The host's reclaim, compaction, swapping, KSM and NUMA balancing."""

import math
import re

from msgspec.structs import replace

from vmtop.collectors.memory.counters import Counters, in_bytes, parse_pressure
from vmtop.collectors.system.hostfs import HostFs, read_number, read_text
from vmtop.sample.memory import HostMemory

SETTINGS_ROUND_S = 5
_VMSTAT = Counters(
    *("pgmajfault", "pswpin", "pswpout", r"allocstall\w*", "pgsteal_kswapd", "compact_stall"),
    *("numa_hint_faults", "numa_pages_migrated", "cow_ksm"),
)
_MEMINFO = Counters("Hugetlb", "Shmem")
_DEFRAG = re.compile(r"\[(always|defer|defer\+madvise|madvise|never)\]")


class HostMemoryReader:
    def __init__(self, fs: HostFs) -> None:
        self._fs = fs
        self._settings, self._settings_s = HostMemory(), -math.inf

    def read(self, now_s: float) -> HostMemory:
        if now_s - self._settings_s >= SETTINGS_ROUND_S:
            self._settings, self._settings_s = self._read_settings(), now_s
        counts = _VMSTAT.parse(read_text(f"{self._fs.proc}/vmstat"))
        some_us, full_us = parse_pressure(read_text(f"{self._fs.proc}/pressure/memory"))
        by_zone = [count for name, count in counts.items() if name.startswith("allocstall")]
        return replace(
            self._settings,
            some_us=some_us,
            full_us=full_us,
            major_faults=counts.get("pgmajfault"),
            swapped_in_bytes=in_bytes(counts.get("pswpin")),
            swapped_out_bytes=in_bytes(counts.get("pswpout")),
            direct_reclaims=sum(by_zone) % 2**64 if by_zone else None,
            kswapd_bytes=in_bytes(counts.get("pgsteal_kswapd")),
            compactions=counts.get("compact_stall"),
            numa_faults=counts.get("numa_hint_faults"),
            numa_migrated_bytes=in_bytes(counts.get("numa_pages_migrated")),
            ksm_copies=counts.get("cow_ksm"),
        )

    def _read_settings(self) -> HostMemory:
        """None of these files takes a lock."""
        mm = f"{self._fs.sys}/kernel/mm"
        defrag = _DEFRAG.search(read_text(f"{mm}/transparent_hugepage/defrag") or "")
        kib = _MEMINFO.parse(read_text(f"{self._fs.proc}/meminfo"))
        sizes = {name: count * 1024 % 2**64 for name, count in kib.items()}
        return HostMemory(
            ksm_saved_bytes=in_bytes(read_number(f"{mm}/ksm/pages_sharing")),
            ksm_run=read_number(f"{mm}/ksm/run"),
            numa_balancing=read_number(f"{self._fs.proc}/sys/kernel/numa_balancing"),
            thp_defrag=defrag[1] if defrag else None,
            hugetlb_bytes=sizes.get("Hugetlb"),
            shmem_bytes=sizes.get("Shmem"),
        )
