"""Estimates where a large VM's memory is, from a bounded sample of its pages.

A walk of the page tables holds mmap_lock from start to end, and a thread of QEMU that maps memory
meanwhile waits for it, as then does every page fault. move_pages takes that lock for 16 pages at a
time and pagemap for one. Neither faults a page in, nor moves one.
"""

import contextlib
import ctypes
import os
import random
import re
import struct
from collections import Counter

from vmtop.collectors.system import syscalls
from vmtop.collectors.system.hostfs import open_file, read_text

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
# With this many resident pages in the sample, a share is within 3 points in 19 cases out of 20.
WANTED_PAGES = 1024
MIN_PAGES, MAX_ADDRESSES = 100, 16_384
_MOVE_PAGES = {"x86_64": 279, "aarch64": 239, "riscv64": 239, "ppc64le": 301, "s390x": 310}
# Writable mappings, except those of devices, such as the BARs that VFIO maps.
_MAPPING = re.compile(
    r"(?m)^([0-9a-f]+)-([0-9a-f]+) rw\S+ \S+ \S+ \d+\b"
    r"(?! +(?:anon_inode:|/dev/(?!shm/|zero|hugepages)))"
)
_PRESENT, _FRAME = 1 << 63, (1 << 55) - 1  # In an entry of pagemap.
_SWAP_BACKED, _HUGETLB, _THP, _ZERO_PAGE = 1 << 14, 1 << 17, 1 << 22, 1 << 24  # In kpageflags.


def choose_addresses(process_dir: str, resident_bytes: int) -> list[int]:
    """One random page from each of equal slices of the VM's mappings."""
    found = _MAPPING.findall(read_text(f"{process_dir}/maps") or "")
    spans = [(int(start, 16), int(end, 16)) for start, end in found]
    size = sum(end - start for start, end in spans)
    if size <= 0:
        return []
    count = min(WANTED_PAGES * max(size, resident_bytes) // max(resident_bytes, 1), MAX_ADDRESSES)
    offsets = [int((slot + random.random()) * size / count) for slot in reversed(range(count))]
    addresses, passed = [], 0
    for start, end in spans:
        while offsets and offsets[-1] < passed + end - start:
            addresses.append((start + offsets.pop() - passed) // PAGE_BYTES * PAGE_BYTES)
        passed += end - start
    return addresses


def node_shares(pid: int, addresses: list[int]) -> dict[int, float] | None:
    """The share of each NUMA node in the resident pages. Without targets, move_pages only asks."""
    if (number := _MOVE_PAGES.get(os.uname().machine)) is None:
        return None
    count = len(addresses)
    pages, nodes = (ctypes.c_ulong * count)(*addresses), (ctypes.c_int * count)()
    try:
        syscalls.call(number, pid, count, pages, None, nodes, 0)
    except OSError:
        return None
    counts = Counter(node for node in nodes if node >= 0)  # The rest are errors: no page is there.
    total = counts.total()
    return {node: n / total for node, n in counts.items()} if total >= MIN_PAGES else None


def thp_share(proc: str, process_dir: str, addresses: list[int]) -> float | None:
    """The share of transparent huge pages in the resident pages outside hugetlbfs. Needs root."""
    try:
        entries = _read_words(f"{process_dir}/pagemap", [a // PAGE_BYTES for a in addresses])
        frames = [entry & _FRAME for entry in entries if entry & _PRESENT and entry & _FRAME]
        flags = _read_words(f"{proc}/kpageflags", frames)
    except OSError:
        return None
    pages = [each for each in flags if not each & (_HUGETLB | _ZERO_PAGE)]
    huge = sum(each & (_THP | _SWAP_BACKED) == _THP | _SWAP_BACKED for each in pages)
    return huge / len(pages) if len(pages) >= MIN_PAGES else None


def _read_words(path: str, indices: list[int]) -> list[int]:
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, fd := open_file(path))
        words = (os.pread(fd, 8, 8 * index) for index in indices)
        return [struct.unpack("=Q", word)[0] for word in words if len(word) == 8]
