"""Finds a VM's vCPUs, sockets and taps from its open file descriptors."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType

from vmtop.collectors.system.hostfs import HostFs, as_text, list_dir, read_link, read_text

KVM_VM = "anon_inode:kvm-vm"
MAX_FDS = 16_384
_MACVTAP = re.compile(r"/dev/tap(\d+)")

Fds = Mapping[str, str]


@dataclass(frozen=True)
class Tap:
    name: str
    fd: str
    macvtap: bool = False


def read_fds(process_dir: str) -> Fds | None:
    """Returns the target of each fd, or None if the fds cannot be read."""
    numbers = list_dir(f"{process_dir}/fd")[:MAX_FDS]
    fds = {fd: target for fd in numbers if (target := read_link(f"{process_dir}/fd/{fd}"))}
    readable = fds or (not numbers and os.access(f"{process_dir}/fd", os.R_OK))
    return MappingProxyType(fds) if readable else None


def socket_inodes(fds: Fds | None) -> frozenset[int]:
    return frozenset(int(to[8:-1]) for to in (fds or {}).values() if to.startswith("socket:["))


def count_vcpus(fds: Fds) -> int:
    return sum(re.fullmatch(r"anon_inode:kvm-vcpu(:\d+)?", to) is not None for to in fds.values())


def keeps_stats_fds(fds: Fds) -> bool:
    """Whether the process has a statistics fd open for each vCPU."""
    count = sum(target.startswith("anon_inode:kvm-vcpu-stats") for target in fds.values())
    return count >= max(count_vcpus(fds), 1)


def find_taps(fs: HostFs, process_dir: str, fds: Fds) -> list[Tap]:
    taps = []
    for fd, target in fds.items():
        if target.endswith("/net/tun"):
            if name := read_fdinfo(process_dir, fd).get("iff"):
                taps.append(Tap(name, fd))
        elif (match := _MACVTAP.fullmatch(target)) and (name := _link_name(fs, match[1])):
            taps.append(Tap(name, fd, macvtap=True))
    return taps


def _link_name(fs: HostFs, index: str) -> str | None:
    links = f"{fs.sys}/class/net"
    found = (name for name in list_dir(links) if read_text(f"{links}/{name}/ifindex") == index)
    return next(map(as_text, found), None)


def read_fdinfo(process_dir: str, fd: str) -> dict[str, str]:
    lines = (read_text(f"{process_dir}/fdinfo/{fd}") or "").split("\n")
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
