"""Tells a VM's images from its other open files, and matches them to the names of its disks.

Everything comes from /proc, /sys and the links that `PathResolver` may read. No image is opened.
"""

import contextlib
import functools
import os
import re
import stat
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from vmtop.collectors.storage import mounts
from vmtop.collectors.system.hostfs import HostFs, as_text, read_text
from vmtop.collectors.vms.cmdline.config import Config
from vmtop.collectors.vms.fds import Fds, read_fdinfo
from vmtop.collectors.vms.paths import IN_MEMORY, PathResolver
from vmtop.sample.vms import Image, is_on_the_network, namesakes

_NO_FILES = ("/memfd:", "/proc/", "/sys/")
_NO_IMAGE = re.compile(
    r"^/(etc|usr|var/log|var/lib/sss|var/lib/libvirt/swtpm)/|/nvram/|/image_metadata/"
    r"|(\.(log|pid|fd|nvram|json|conf|fifo|lock|permall|rom|mem|snap)|/vmlinu[xz][^/]*|/initr[ad][^/]*"
    r"|/qemu_back_mem\.[^/]*)( \(deleted\))?$"
)
_NO_IMAGE_FLAGS = os.O_APPEND | os.O_DIRECTORY | os.O_PATH
_OWN_FD = re.compile(r"/(?:dev|proc/self)/fd/(\d+)")
# QEMU's block layer locks byte 100 of an image for reading, and byte 201 against other writers.
_IMAGE_LOCK = re.compile(r"OFDLCK .* (10|20)\d (10|20)\d$")
_STAT_FROM_MEMORY = (*IN_MEMORY, "ext2", "ext3", "ext4", "xfs", "btrfs")


class OpenFile(NamedTuple):
    image: Image
    writable: bool
    direct: bool  # With O_DIRECT.
    locked: bool
    inherited: bool  # The VMM has not opened it.


class OpenFiles:
    """A VM's open files and block devices, by the paths that /proc shows for them."""

    def __init__(
        self,
        fs: HostFs,
        process_dir: str,
        fds: Fds,
        config: Config,
        known: Mapping[str, str] | None = None,
    ) -> None:
        """`known` has the open paths of names that may not lead there, such as those of fdsets."""
        self._fs, self._process_dir, self._fds, self._config = fs, process_dir, fds, config
        self._known = known or {}
        self._uncertain: set[str] = set()  # Names whose links could not all be read.
        self.files: dict[str, OpenFile] = {}
        for fd, target in fds.items():
            if int(fd) > 2 and target.startswith("/") and not target.startswith(_NO_FILES):
                self._add(fd, target)

    @functools.cached_property
    def _mounts(self) -> dict[str, mounts.Mount]:
        return mounts.read_mounts(self._process_dir)

    @functools.cached_property
    def _host_mounts(self) -> dict[str, mounts.Mount]:
        return mounts.read_mounts(self._fs.mounts)

    @functools.cached_property
    def _resolver(self) -> PathResolver:
        return PathResolver(self._fs, self._process_dir, self._mounts)

    @functools.cached_property
    def has_true_flags(self) -> bool:
        """Whether fdinfo shows O_CLOEXEC, which KVM sets on its fds. If not, the VM's open files
        are unreadable or come from a partial copy of /proc, and a missing one proves nothing."""
        return self._has_cloexec("anon_inode:") is True

    @functools.cached_property
    def _sets_cloexec(self) -> bool:
        """QEMU and Rust programs set it on all that they open. kvmtool does not."""
        return self.has_true_flags and self._has_cloexec("/dev/kvm") is not False

    def _has_cloexec(self, target: str) -> bool | None:
        fd = next((fd for fd, to in self._fds.items() if to.startswith(target)), None)
        return bool(_flags(read_fdinfo(self._process_dir, fd)) & os.O_CLOEXEC) if fd else None

    def _add(self, fd: str, target: str) -> None:
        is_device = target.startswith("/dev/") and not target.startswith(
            ("/dev/shm/", "/dev/hugepages")
        )
        if is_device and (image := self._device(fd, target)) is None:
            return
        info, path = read_fdinfo(self._process_dir, fd), as_text(target)
        flags = _flags(info)
        if flags & os.O_ACCMODE == os.O_WRONLY or flags & _NO_IMAGE_FLAGS:
            return
        if flags & os.O_NONBLOCK and not is_device:  # Firecracker's log or metrics.
            return
        if (image := image if is_device else self._file(fd, info)) is None:
            return
        writable, was = flags & os.O_ACCMODE == os.O_RDWR, self.files.get(path)
        file = OpenFile(
            image,
            writable,
            bool(flags & os.O_DIRECT),
            bool(_IMAGE_LOCK.search(info.get("lock", ""))),
            not flags & os.O_CLOEXEC and self._sets_cloexec,
        )
        # Of several fds for one file, the block layer uses the one with the most access.
        self.files[path] = max(was or file, file, key=lambda f: (not f.inherited, *f[1:4]))

    def _device(self, fd: str, target: str) -> Image | None:
        # In a copy of /proc, the fd is an ordinary link, which would lead to our own /dev.
        if self._fs.root and (number := mounts.device_node(target, self._fs)):
            return Image(number)
        try:
            return _device_of(os.stat(f"{self._process_dir}/fd/{fd}"))
        except OSError:
            return None

    def _file(self, fd: str, info: dict[str, str]) -> Image | None:
        # A file that a manager has passed to the VM is on a mount in the manager's namespace.
        mount_id = info.get("mnt_id", "")
        if (mount := self._mounts.get(mount_id) or self._host_mounts.get(mount_id)) is None:
            return None
        if mount.kind in _STAT_FROM_MEMORY:  # A pod or a jail has device nodes outside /dev.
            with contextlib.suppress(OSError):
                if not stat.S_ISREG((node := os.stat(f"{self._process_dir}/fd/{fd}")).st_mode):
                    return _device_of(node)
        return Image(mounts.device_of(mount, self._fs), mount.point, mount.kind, mount.number)

    def match(self, names: Iterable[str | None]) -> dict[str, str]:
        """Returns the open path of each name for which that is known. Flash is matched too, so
        that no disk is given its file."""
        local = [n for n in (*names, *self._config.flash_files) if n and not is_on_the_network(n)]
        found = {name: path for name in local if (path := self._follow(name))}
        if len(found) == len(set(local)):
            return found
        # A link to a directory leaves the end of the path as it is.
        free = self.files.keys() - found.values() - self.memory_files
        guesses = {}
        for name in (name for name in local if name not in found):
            paths = namesakes(self._resolver.resolve(name).path, free)
            paths = [path for path in paths if self.files[path].writable] or paths
            if len(paths) == 1:
                guesses[name] = paths[0]
        taken = list(guesses.values())
        return found | {name: path for name, path in guesses.items() if taken.count(path) == 1}

    def _follow(self, name: str) -> str | None:
        if name in self.files:
            return name
        if own_fd := _OWN_FD.fullmatch(name):
            path = as_text(self._fds.get(own_fd[1], ""))
            return path if path in self.files else None
        path, is_certain = self._resolver.resolve(name)
        if not (is_certain and self.has_true_flags) or name.startswith("/dev/fdset/"):
            self._uncertain.add(name)
        paths = (path, f"{path} (deleted)", self._by_mapper_name.get(name), self._known.get(name))
        return next((each for each in paths if each in self.files), None)

    @functools.cached_property
    def _by_mapper_name(self) -> dict[str, str]:
        """The names that udev gives the open device-mapper devices, for a host without /dev."""
        paths: dict[str, str] = {}
        for path in (path for path in self.files if path.startswith("/dev/dm-")):
            if name := read_text(f"{self._fs.sys}/block/{os.path.basename(path)}/dm/name"):
                volume = re.sub("--?", lambda dashes: "/" if dashes[0] == "-" else "-", name)
                paths |= {f"/dev/mapper/{name}": path, f"/dev/{volume}": path}
        return paths

    def may_be_a_link(self, name: str | None) -> bool:
        """Whether a name that `match` has failed on could still lead to an open file."""
        return name in self._uncertain

    @functools.cached_property
    def memory_files(self) -> set[str]:
        """The files that back the guest's memory. Given a directory, QEMU creates a file in it."""
        given = self._config.memory_paths
        paths = {*given, *(self._resolver.resolve(path).path for path in given)}
        return {
            path
            for path, file in self.files.items()
            if file.image.filesystem == "hugetlbfs"
            or path.removesuffix(" (deleted)") in paths
            or ("/qemu_back_mem." in path and os.path.dirname(path) in paths)
        }

    def memory_is_in_ram(self) -> bool:
        """False if the guest's memory may be backed by a file on a disk."""
        kinds = [self.files[path].image.filesystem for path in self.memory_files]
        return len(kinds) >= len(set(self._config.memory_paths)) and set(kinds) <= set(IN_MEMORY)

    def unnamed_images(self, matched: Mapping[str, str]) -> list[str]:
        """The images besides `matched`: backing files, and those that were attached later."""
        shares = (each.path for each in self._config.services if each.kind == "9p" and each.path)
        shared = tuple(self._resolver.resolve(path).path.rstrip("/") + "/" for path in shares)
        flash = {matched.get(name) for name in self._config.flash_files}
        # If QEMU locks its images, as it does by default, a file without a lock is something else.
        locks = any(file.locked for path, file in self.files.items() if path not in flash)

        def is_image(path: str, file: OpenFile) -> bool:
            if file.inherited or path in self.memory_files:
                return False
            if file.locked or file.image.mount is None:
                return True
            return (file.direct or not locks) and not (
                _NO_IMAGE.search(path) or path.startswith(shared)
            )

        taken = set(matched.values())
        return [p for p, file in self.files.items() if p not in taken and is_image(p, file)]


def _flags(info: dict[str, str]) -> int:
    return int(flags, 8) if re.fullmatch("[0-7]+", flags := info.get("flags", "")) else 0


def _device_of(node: os.stat_result) -> Image | None:
    is_block = stat.S_ISBLK(node.st_mode)
    return Image(f"{os.major(node.st_rdev)}:{os.minor(node.st_rdev)}") if is_block else None
