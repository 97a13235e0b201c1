"""The NUMA nodes of a VM's memory and vCPUs, and its use of huge and merged pages."""

import os
import re
from collections import Counter

from vmtop.collectors.system.hostfs import HostFs, cpu_list, list_dir, read_text
from vmtop.collectors.vms.cgroups import Cgroup
from vmtop.collectors.vms.guest import Guest
from vmtop.sample.vms import Process

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
# numa_maps and smaps_rollup walk the page tables, and hold the VM's memory map locked meanwhile.
MAX_WALK_BYTES = 2 << 30


def node_by_cpu(fs: HostFs) -> dict[int, int]:
    top = f"{fs.sys}/devices/system/node"
    nodes = [int(name[4:]) for name in list_dir(top) if re.fullmatch(r"node\d+", name)]
    return {cpu: n for n in nodes for cpu in cpu_list(read_text(f"{top}/node{n}/cpulist") or "")}


def own_cgroup(guest: Guest, cgroup: Cgroup | None) -> Cgroup | None:
    """Returns the cgroup if the VM is its only process, so that its figures are the VM's."""
    if cgroup is None or cgroup.path == "/":
        return None
    if cgroup.is_v2 and cgroup.path.endswith("/emulator"):  # libvirt's, for non-vCPU threads.
        cgroup = cgroup._replace(path=os.path.dirname(cgroup.path))
    return cgroup if cgroup.read("cgroup.procs").split() == [str(guest.vm.pid)] else None


def _may_walk(process: Process | None) -> bool:
    return process is not None and (process.rss_bytes or 0) <= MAX_WALK_BYTES


def memory_nodes(
    guest: Guest, process: Process | None, cgroup: Cgroup | None, nodes: set[int]
) -> dict[int, int] | None:
    sizes = Counter[int]()
    if process is None or process.rss_bytes is None:
        return None
    if len(nodes) == 1:
        return {min(nodes): process.rss_bytes + (process.hugetlb_bytes or 0)}
    if _may_walk(process):
        for line in (read_text(f"{guest.directory}/numa_maps") or "").split("\n"):
            if page := re.search(r" kernelpagesize_kB=(\d+)$", line):
                for node, pages in re.findall(r" N(\d+)=(\d+)", line):
                    sizes[int(node)] += int(pages) * int(page[1]) * 1024
    elif cgroup:
        for line in re.findall(r"(?m)^(?:anon|shmem)[ =].*", cgroup.read("memory.numa_stat")):
            for node, amount in re.findall(r" N(\d+)=(\d+)", line):
                sizes[int(node)] += int(amount) * (1 if cgroup.is_v2 else PAGE_BYTES)
    return dict(sizes) or None


def thp_bytes(guest: Guest, process: Process | None, cgroup: Cgroup | None) -> int | None:
    if cgroup and (stats := cgroup.stats("memory.stat")):
        return stats.get("anon_thp" if cgroup.is_v2 else "rss_huge")
    text = read_text(f"{guest.directory}/smaps_rollup") if _may_walk(process) else None
    match = re.search(r"AnonHugePages:\s*(\d+)", text or "")
    return int(match[1]) * 1024 if match else None


def ksm_bytes(guest: Guest) -> int | None:
    """Needs Linux 5.19."""
    pages = read_text(f"{guest.directory}/ksm_merging_pages") or ""
    return int(pages) * PAGE_BYTES if pages.isdecimal() else None
