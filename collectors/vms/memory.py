"""The NUMA nodes of a VM's memory and vCPUs, and its use of huge and merged pages."""

import functools
import re
from collections import Counter

from vmtop.collectors.system.hostfs import HostFs, cpu_list, list_dir, read_text
from vmtop.collectors.vms import page_sample
from vmtop.collectors.vms.cgroups import Cgroup
from vmtop.collectors.vms.guest import Guest
from vmtop.collectors.vms.own_cgroup import own_cgroup
from vmtop.collectors.vms.page_sample import PAGE_BYTES
from vmtop.sample.resources import FROM_CGROUP, FROM_PROC, FROM_SAMPLE
from vmtop.sample.vms import Process

# numa_maps and smaps_rollup walk the page tables, and hold the VM's memory map locked meanwhile.
MAX_WALK_BYTES = 2 << 30
_PAGES_PER_HUGE_PAGE = 512
# A cgroup lacks the pages that a VM had before it was moved there, and those that KSM shares.
MAX_CGROUP_ERROR, PROGRAM_BYTES = 0.1, 128 << 20


def node_by_cpu(fs: HostFs) -> dict[int, int]:
    top = f"{fs.sys}/devices/system/node"
    nodes = [int(name[4:]) for name in list_dir(top) if re.fullmatch(r"node\d+", name)]
    return {cpu: n for n in nodes for cpu in cpu_list(read_text(f"{top}/node{n}/cpulist") or "")}


class MemoryReader:
    """Each figure comes with its source: the first of those that can tell without a long lock."""

    def __init__(self, guest: Guest, process: Process, cgroup: Cgroup | None) -> None:
        self._guest, self._directory = guest, guest.directory
        self._cgroup = own_cgroup(guest, cgroup, "memory.stat", "memory.numa_stat")
        self._rss_bytes, self._hugetlb_bytes = process.rss_bytes or 0, process.hugetlb_bytes or 0
        self._resident_bytes = self._rss_bytes + self._hugetlb_bytes
        walked_bytes = self._rss_bytes + self._hugetlb_bytes // _PAGES_PER_HUGE_PAGE
        self._may_walk = walked_bytes <= MAX_WALK_BYTES

    @functools.cached_property
    def _addresses(self) -> list[int]:
        return page_sample.choose_addresses(self._directory, self._resident_bytes)

    def nodes(self, online: set[int]) -> tuple[dict[int, int] | None, str | None]:
        if len(online) == 1:
            return {min(online): self._resident_bytes}, FROM_PROC
        if self._may_walk and (sizes := self._walk_nodes()):
            return sizes, FROM_PROC
        sizes = self._cgroup_nodes(self._cgroup) if self._cgroup else {}
        if sizes and _agree(sum(sizes.values()), self._resident_bytes):
            return sizes, FROM_CGROUP
        if self._guest.fs.shares_pids and (
            shares := page_sample.node_shares(self._guest.vm.pid, self._addresses)
        ):
            return {
                n: round(share * self._resident_bytes) for n, share in shares.items()
            }, FROM_SAMPLE
        return None, None

    def _walk_nodes(self) -> dict[int, int]:
        sizes = Counter[int]()
        for line in (read_text(f"{self._directory}/numa_maps") or "").split("\n"):
            if page := re.search(r" kernelpagesize_kB=(\d+)$", line):
                sizes += _by_node(line, int(page[1]) * 1024)
        return dict(sizes)

    def _cgroup_nodes(self, cgroup: Cgroup) -> dict[int, int]:
        sizes = Counter[int]()
        # Version 1 counts pages, and by list: its anon has shmem too, and neither has locked pages.
        pattern = r"(?m)^(?:anon|shmem) .*" if cgroup.is_v2 else r"(?m)^(?:anon|unevictable)=.*"
        for line in re.findall(pattern, cgroup.read("memory.numa_stat")):
            sizes += _by_node(line, 1 if cgroup.is_v2 else PAGE_BYTES)
        for name in list_dir(cgroup.top + cgroup.path) if self._hugetlb_bytes else ():
            if re.fullmatch(r"hugetlb\.\w+\.numa_stat", name):
                sizes += _by_node(cgroup.read(name).partition("\n")[0], 1)
        return dict(sizes)

    def thp_bytes(self) -> tuple[int | None, str | None]:
        """Includes shared memory, which backs Incus's VMs and those with vhost-user devices."""
        stats = self._cgroup.stats("memory.stat") if self._cgroup else {}
        huge = [stats[key] for key in ("anon_thp", "shmem_thp", "rss_huge") if key in stats]
        # Version 1 has no count of huge shared memory.
        keys = ("rss",) if "rss_huge" in stats else ("anon", "shmem")
        if huge and _agree(sum(stats.get(key, 0) for key in keys), self._rss_bytes):
            return sum(huge), FROM_CGROUP
        text = read_text(f"{self._directory}/smaps_rollup") if self._may_walk else None
        if sizes := re.findall(r"(?:AnonHugePages|ShmemPmdMapped):\s*(\d+)", text or ""):
            return sum(map(int, sizes)) * 1024, FROM_PROC
        share = page_sample.thp_share(self._guest.fs.proc, self._directory, self._addresses)
        return (None, None) if share is None else (round(share * self._rss_bytes), FROM_SAMPLE)


def _by_node(line: str, unit_bytes: int) -> Counter[int]:
    return Counter(
        {int(n): int(count) * unit_bytes for n, count in re.findall(r" N(\d+)=(\d+)", line)}
    )


def _agree(charged_bytes: int, resident_bytes: int) -> bool:
    return abs(charged_bytes - resident_bytes) <= resident_bytes * MAX_CGROUP_ERROR + PROGRAM_BYTES


def ksm_bytes(guest: Guest) -> int | None:
    """Needs Linux 5.19."""
    pages = read_text(f"{guest.directory}/ksm_merging_pages") or ""
    return int(pages) * PAGE_BYTES if pages.isdecimal() else None
