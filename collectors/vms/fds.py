"""Finds a VM's vCPUs, sockets, taps and images from its open file descriptors."""

import os
import re
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

from vmtop.collectors.storage import mounts
from vmtop.collectors.system.hostfs import HostFs, as_text, list_dir, read_link, read_text
from vmtop.sample.vms import Image

KVM_VM = "anon_inode:kvm-vm"
MAX_FDS = 16_384
_NO_IMAGES = ("/memfd:", "/proc/", "/sys/")
NO_DISK = re.compile(r"(\.(log|pid|fd|nvram|json|conf|fifo)|/vmlinu[xz][^/]*)$")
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
            if name := _fdinfo(process_dir, fd).get("iff"):
                taps.append(Tap(name, fd))
        elif (match := _MACVTAP.fullmatch(target)) and (name := _link_name(fs, match[1])):
            taps.append(Tap(name, fd, macvtap=True))
    return taps


def _link_name(fs: HostFs, index: str) -> str | None:
    links = f"{fs.sys}/class/net"
    found = (name for name in list_dir(links) if read_text(f"{links}/{name}/ifindex") == index)
    return next(map(as_text, found), None)


def find_images(fs: HostFs, process_dir: str, fds: Fds) -> dict[str, Image]:
    """Returns the files that may be the VM's images. They are never stat()ed, which may hang."""
    images, table = {}, None
    for fd, target in fds.items():
        if int(fd) <= 2 or not target.startswith("/") or target.startswith(_NO_IMAGES):
            continue
        if _is_device(target):
            if device := _block_device(fs, f"{process_dir}/fd/{fd}", target):
                images[as_text(target)] = Image(device)
            continue
        info = _fdinfo(process_dir, fd)
        if _access_mode(info) != os.O_WRONLY:  # A write-only file is a log or a pid file.
            table = table or mounts.read_mounts(process_dir)
            if mount := table.get(info.get("mnt_id", "")):
                images[as_text(target)] = Image(
                    mounts.device_of(mount, fs), mount.point, mount.kind, mount.number
                )
    return images


def open_images(process_dir: str, memory_paths: tuple[str, ...]) -> dict[str, bool] | None:
    """The files and devices that may be disks now, and whether each is open for writing."""
    if (fds := read_fds(process_dir)) is None:
        return None
    files: dict[str, bool] = {}
    for fd, target in fds.items():
        is_file = target.startswith("/") and not target.startswith((*_NO_IMAGES, *memory_paths))
        if int(fd) <= 2 or not is_file or NO_DISK.search(target):
            continue
        if _is_device(target) and not Path(f"{process_dir}/fd/{fd}").is_block_device():
            continue
        if (mode := _access_mode(_fdinfo(process_dir, fd))) != os.O_WRONLY:
            path = as_text(target)
            files[path] = files.get(path, False) or mode == os.O_RDWR
    return files


def _is_device(target: str) -> bool:
    return target.startswith("/dev/") and not target.startswith("/dev/shm/")


def _access_mode(info: dict[str, str]) -> int:
    return int(info.get("flags", "0"), 8) & os.O_ACCMODE


def _block_device(fs: HostFs, fd_path: str, target: str) -> str | None:
    try:
        node = os.stat(fd_path)
    except OSError:
        return mounts.device_node(target, fs)
    is_block = stat.S_ISBLK(node.st_mode)
    return f"{os.major(node.st_rdev)}:{os.minor(node.st_rdev)}" if is_block else None


def _fdinfo(process_dir: str, fd: str) -> dict[str, str]:
    lines = (read_text(f"{process_dir}/fdinfo/{fd}") or "").split("\n")
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
