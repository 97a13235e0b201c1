"""Free space on the filesystems that hold images, and how much of it each image takes."""

import contextlib
import os
import subprocess
import time

from vmtop.collectors.base import BlockingCollector, Result, Unavailable
from vmtop.collectors.system.hostfs import HostFs, as_text, read_text
from vmtop.collectors.vms.facts import StorageFacts
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.formatting import name_some
from vmtop.sample.core import STALE, UNUSED
from vmtop.sample.resources import SPACE, FileSize, Space, Volumes
from vmtop.sample.vms import VMS, Image, Vm

REMOTE_EVERY_S, HUNG_AFTER_S = 3.0, 2.0
FILES_EVERY_S = 10.0
_LOCAL = ("ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "tmpfs", "zfs")


class _RemoteFilesystem:
    """Runs statfs in a child process: a thread that hangs on FUSE could stop the agent exiting."""

    def __init__(self) -> None:
        self.space: Space | None = None
        self.child: subprocess.Popen[bytes] | None = None
        self._started_s = -REMOTE_EVERY_S

    @property
    def hangs(self) -> bool:
        return self.child is not None and time.monotonic() - self._started_s > HUNG_AFTER_S

    def poll(self, path: str) -> None:
        if self.child and self.child.poll() is not None:
            words = self.child.communicate()[0].split()
            size, free, unit = map(int, words) if len(words) == 3 else (0, 0, 0)
            self.space, self.child = Space(size * unit, free * unit) if size else None, None
        if self.child is None and time.monotonic() - self._started_s >= REMOTE_EVERY_S:
            self._started_s, devnull = time.monotonic(), subprocess.DEVNULL
            command = ["stat", "-f", "-c", "%b %a %S", path]
            self.child = subprocess.Popen(
                command, stdin=devnull, stdout=subprocess.PIPE, stderr=devnull
            )


class SpaceCollector(BlockingCollector[Volumes]):
    source = SPACE
    after = (VMS,)

    def __init__(self, fs: HostFs, guests: Guests) -> None:
        self._fs, self._guests = fs, guests
        self._facts = guests.space.claim()
        self._remotes: dict[str, _RemoteFilesystem] = {}
        self._guests_seen: tuple[Guest, ...] = ()
        self._users: dict[str, tuple[Guest, str, Image]] = {}  # One image on each volume.
        self._outcome: object = None
        self._files: dict[str, dict[str, FileSize]] = {}
        self._sized_at: dict[str, tuple[Vm, int | None]] = {}  # With each VM's CPU time.
        self._files_due_s = 0.0

    def read(self) -> Result[Volumes]:
        guests, spaces = self._guests.all, {}
        if guests is not self._guests_seen:
            if [guest.vm for guest in guests] != [guest.vm for guest in self._guests_seen]:
                self._files_due_s = 0
            self._guests_seen, self._outcome = guests, None
            images = ((guest, *each) for guest in guests for each in guest.vm.images.items())
            self._users = {each[2].volume: each for each in images if each[2].volume}
        users = self._users
        for volume in [v for v, r in self._remotes.items() if v not in users and not r.child]:
            del self._remotes[volume]
        for volume, (guest, file, image) in users.items():
            if space := self._measure(volume, self._path(guest, file), image):
                spaces[volume] = space
        hung = tuple(v for v, remote in self._remotes.items() if remote.hangs and v in users)
        full = {volume for volume, space in spaces.items() if space.is_full}
        if self._outcome != (outcome := (full, hung)):
            self._outcome = outcome
            self._facts.replace_all({guest.key: _facts_of(guest, hung, full) for guest in guests})
        if time.monotonic() >= self._files_due_s:
            self._files_due_s = time.monotonic() + FILES_EVERY_S
            self._size_files(guests)
        if not (users or any(self._files.values())):
            raise Unavailable(UNUSED, "no VM has an image on a filesystem")
        answering = {volume: space for volume, space in spaces.items() if volume not in hung}
        volumes = Volumes(answering, hung, self._files)
        if hung:
            mounts = [users[volume][2].mount or volume for volume in hung]
            return Result(volumes, STALE, f"no answer from {name_some(mounts)}")
        return Result(volumes, detail=f"filesystems: {len(users)}")

    def _size_files(self, guests: tuple[Guest, ...]) -> None:
        files, sized_at = {}, {}
        for guest in guests:
            process = self._guests.threads[guest.key].process
            sized_at[guest.key] = guest.vm, process.cpu_ns if process else None
            if sized_at[guest.key] == self._sized_at.get(guest.key):  # The VM has not run.
                files[guest.key] = self._files[guest.key]
                continue
            sizes = {file: self._size(guest, file) for file in guest.vm.images}
            files[guest.key] = {file: size for file, size in sizes.items() if size}
        self._files, self._sized_at = files, sized_at

    def _size(self, guest: Guest, file: str) -> FileSize | None:
        image = guest.vm.images[file]
        if image.mount is None:
            sectors = read_text(f"{self._fs.sys}/dev/block/{image.device}/size") or ""
            return FileSize(int(sectors) * 512) if sectors.isdecimal() else None
        # A local filesystem answers from memory. NFS would write back the image's pages first.
        with contextlib.suppress(OSError):
            if image.filesystem in _LOCAL:
                found = os.stat(self._path(guest, file))
                return FileSize(found.st_size, found.st_blocks * 512)
        return None

    def _path(self, guest: Guest, file: str) -> str:
        """Returns a path through the VM's own fd, which is valid in any mount namespace."""
        fd = next((fd for fd, target in (guest.fds or {}).items() if as_text(target) == file), None)
        return f"{guest.directory}/fd/{fd}" if self._fs.shares_pids else self._fs.root + file

    def _measure(self, volume: str, path: str, image: Image) -> Space | None:
        if image.filesystem not in _LOCAL:
            remote = self._remotes.setdefault(volume, _RemoteFilesystem())
            remote.poll(path)
            return remote.space
        try:
            found = os.statvfs(path)
        except OSError:
            return None
        return Space(found.f_blocks * found.f_frsize, found.f_bavail * found.f_frsize)

    def close(self) -> None:
        for remote in self._remotes.values():
            if remote.child:
                remote.child.kill()


def _facts_of(guest: Guest, hung: tuple[str, ...], full: set[str]) -> StorageFacts:
    images = guest.vm.images
    return StorageFacts(
        hangs=any(image.volume in hung for image in images.values()),
        full_images=frozenset(file for file, image in images.items() if image.volume in full),
    )
