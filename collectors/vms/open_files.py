"""How many files each VM's process has open, and may have."""

import os
import re
import time
from collections import Counter
from typing import NamedTuple

from vmtop.collectors.base import BlockingCollector, Result, Unavailable
from vmtop.collectors.system.hostfs import list_dir, read_text, to_number
from vmtop.collectors.system.process_walk import ProcessWalk
from vmtop.collectors.vms.changes import Changes
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.sample.core import UNUSED
from vmtop.sample.health import OPEN_FILES, FileCounts, OpenFiles
from vmtop.sample.vms import THREADS

# Counting takes about a microsecond for each file. A VM that has not run has opened none, but its
# limit may have been changed.
BUSY_ROUND_S, ASLEEP_ROUND_S = 2.5, 60
SLICE_S = 0.01  # The CPU budget of a tick. VMs that are due beyond it wait for the next tick.
_LIMITS = re.compile(r"^Max open files +(\S+) +(\S+)", re.MULTILINE)
_KINDS = re.compile(r"socket|pipe|eventfd|eventpoll|io_uring|kvm|vhost|vfio|tun")


class _Count(NamedTuple):
    files: OpenFiles | None
    read_s: float
    cpu_ns: int


def _limits(directory: str) -> tuple[int | None, int | None] | None:
    """The kernel takes only the process's signal lock for this file."""
    match = _LIMITS.search(read_text(f"{directory}/limits") or "")
    return (to_number(match[1]), to_number(match[2])) if match else None


def is_out_of_files(guest: Guest) -> bool:
    """Whether it has at most one fd left, which its manager may need. The kernel allocates the
    lowest free fd, so a listing is needed only if the last but one is used."""
    limit, _ = _limits(guest.directory) or (None, None)
    if not limit or not os.path.lexists(f"{guest.directory}/fd/{limit - 2}"):
        return False
    numbers = map(to_number, list_dir(f"{guest.directory}/fd"))
    return sum(fd is not None and fd < limit for fd in numbers) >= limit - 1


class OpenFilesCollector(BlockingCollector[FileCounts]):
    source = OPEN_FILES
    after = (THREADS,)

    def __init__(self, guests: Guests) -> None:
        self._guests = guests
        self._counts: dict[str, _Count] = {}
        self._changes = Changes(guests, guests.threads)
        self._walk = self.walk = ProcessWalk()

    def read(self) -> Result[FileCounts]:
        now_s, known = time.monotonic_ns() / 1e9, self._counts
        if self._changes.has_all(guests := self._changes.take(now_s)):
            self._counts = {g.key: known[g.key] for g in guests if g.key in known}
        if not self._guests.all:
            raise Unavailable(UNUSED, "no VM runs")
        counts, due = self._counts, [guest for guest in guests if self._is_due(guest, now_s)]
        self._changes.look_again(guest.key for guest in due)
        # Those that have the most files come first among the VMs that were never read.
        due.sort(key=lambda g: (known[g.key].read_s if g.key in known else 0, -len(g.fds or ())))
        by_pid, deadline_s = {guest.vm.pid: guest for guest in due}, time.thread_time() + SLICE_S
        for pid in self._walk.over(by_pid):
            guest = by_pid[pid]
            files, old = _read(guest), known.get(guest.key)
            files = old.files if old and old.files == files else files
            counts[guest.key] = _Count(files, now_s, self._cpu_ns(guest))
            if time.thread_time() > deadline_s:
                break
        found = {key: count.files for key, count in counts.items() if count.files}
        return Result(FileCounts(found), detail="each VM's open files, and their limit")

    def _cpu_ns(self, guest: Guest) -> int:
        process = self._guests.threads[guest.key].process
        return process.cpu_ns if process else 0

    def _is_due(self, guest: Guest, now_s: float) -> bool:
        if guest.fds is None or (count := self._counts.get(guest.key)) is None:
            return guest.fds is not None
        if count.files and count.files.kinds:  # It has used half of its limit.
            return True
        age_s = now_s - count.read_s
        return age_s > self._guests.monitor(guest).stretched(BUSY_ROUND_S) and (
            age_s > ASLEEP_ROUND_S or count.cpu_ns != self._cpu_ns(guest)
        )


def _read(guest: Guest) -> OpenFiles | None:
    limits, count = _limits(guest.directory), len(list_dir(f"{guest.directory}/fd"))
    if limits is None or not count:
        return None
    soft_limit, hard_limit = limits
    is_half_used = soft_limit is not None and 2 * count >= soft_limit
    targets = (guest.fds or {}).values() if is_half_used else ()
    return OpenFiles(count, soft_limit, hard_limit, dict(Counter(map(_kind_of, targets))))


def _kind_of(target: str) -> str:
    is_special = target.startswith("/dev/") or not target.startswith("/")
    return match[0] if is_special and (match := _KINDS.search(target)) else "file"
