"""The processes that write much through the page cache, searched for only during heavy writeback.

Kernel threads write those pages, so block tracing does not name who dirtied them. /proc/PID/io
counts a page when it is dirtied, and takes no lock but the one that execve holds.
"""

import contextlib
import math
import os
import re
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import psutil
from msgspec.structs import replace

from vmtop.collectors.base import RUN_AS_ROOT, BlockingCollector, Result
from vmtop.collectors.memory.counters import Counters, in_bytes
from vmtop.collectors.memory.written_files import WrittenFile, devices_of, written_files
from vmtop.collectors.storage.diskstats import parse_line
from vmtop.collectors.system.hostfs import (
    HostFs,
    as_text,
    list_dir,
    read_bytes,
    read_text,
    to_number,
)
from vmtop.collectors.system.process_walk import ProcessWalk
from vmtop.collectors.vms.guest import Guests
from vmtop.collectors.vms.stat import TICK_NS, parse_stat
from vmtop.sample.core import PARTIAL
from vmtop.sample.memory import WRITERS, Writer, Writers
from vmtop.sample.vms import THREADS

HEAVY_BYTES = 1 << 20  # Under writeback, or dirtied in a second: by the host, and by a writer.
# The share of a core that searches may use, and that after a search that found nobody.
SEARCH_SHARE, FRUITLESS_SHARE = 0.01, 0.002
SURGE = 4  # So many times more writeback than at the last search is searched at once.
YOUNG_S = 60  # What a younger process has dirtied may still be pending when it is first seen.
QUIET_S = 30  # A writer with nothing pending is dropped after this time without writes.
LONGEST_S = 300  # And any other after this.
COUNT = 8
_VMSTAT = Counters("nr_dirty", "nr_writeback", "nr_dirtied")
_IO = Counters("write_bytes", "cancelled_write_bytes")


@dataclass(slots=True)
class _Followed:
    writer: Writer
    wrote_s: float
    files: Mapping[str, WrittenFile] = field(default_factory=dict)


class WritersCollector(BlockingCollector[Writers]):
    source = WRITERS
    after = (THREADS,)

    def __init__(self, fs: HostFs, guests: Guests) -> None:
        self._fs, self._guests = fs, guests
        self._walk = self.walk = ProcessWalk()
        self._followed: dict[int, _Followed] = {}
        self._searched: dict[int, int] = {}  # What each process had dirtied at `_searched_s`.
        self._written: dict[str, int] = {}  # By device.
        self._host_dirtied, self._searched_level = 0, 0.0
        self._read_s = self._searched_s = self._due_s = -math.inf
        self._is_denied = False

    def read(self) -> Result[Writers]:
        now_s = (time_ns := time.monotonic_ns()) / 1e9
        pages = _VMSTAT.parse(read_text(f"{self._fs.proc}/vmstat"))
        dirty, writeback, dirtied = (
            in_bytes(pages.get(name)) for name in ("nr_dirty", "nr_writeback", "nr_dirtied")
        )
        host_pending = math.inf if dirty is None else dirty + (writeback or 0)
        dirtied_per_s = ((dirtied or 0) - self._host_dirtied) / max(now_s - self._read_s, 1e-3)
        level = HEAVY_BYTES if dirtied is None else max(writeback or 0, dirtied_per_s)
        self._host_dirtied, self._read_s = dirtied or 0, now_s
        self._follow(now_s)
        is_due = now_s >= self._due_s or level >= SURGE * self._searched_level
        if level >= HEAVY_BYTES and is_due and any(g.vm.devices for g in self._guests.all):
            self._searched_level = level
            self._search(now_s)
        self._drain(host_pending, now_s)
        writers = Writers({pid: each.writer for pid, each in self._followed.items()})
        if self._is_denied:
            detail = "the I/O of other users' processes is hidden"
            return Result(writers, PARTIAL, detail, RUN_AS_ROOT, time_ns)
        return Result(writers, detail="who dirties the page cache", time_ns=time_ns)

    def _dirtied_by(self, pid: int) -> int | None:
        try:
            counts = _IO.parse(as_text(read_bytes(f"{self._fs.proc}/{pid}/io")))
        except OSError as error:
            self._is_denied |= isinstance(error, PermissionError) and os.geteuid() != 0
            return None
        return max(counts.get("write_bytes", 0) - counts.get("cancelled_write_bytes", 0), 0)

    def _identify(self, pid: int, dirtied_bytes: int) -> Writer | None:
        with contextlib.suppress(OSError, ValueError):
            stat = parse_stat(read_bytes(f"{self._fs.proc}/{pid}/stat"))
            if not stat.kernel_thread and not stat.has_exited:
                started_ms = stat.start_ticks * TICK_NS // 10**6
                return Writer(as_text(stat.comm), started_ms, dirtied_bytes, (), 0)
        return None

    def _follow(self, now_s: float) -> None:
        living = [pid for pid, each in self._followed.items() if not each.writer.has_exited]
        for pid in self._walk.over(living):
            followed, dirtied = self._followed[pid], self._dirtied_by(pid)
            now = None if dirtied is None else self._identify(pid, dirtied)
            if now is None or now.started_ms != followed.writer.started_ms:
                followed.writer = replace(followed.writer, has_exited=True)
            elif grown := now.dirtied_bytes - followed.writer.dirtied_bytes:
                self._add_writes(pid, followed, grown)
                followed.wrote_s = now_s

    def _add_writes(self, pid: int, followed: _Followed, grown: int) -> None:
        """A parent is credited with the I/O of each child that it reaps, but has no such file."""
        old, files = followed.writer, written_files(self._fs, f"{self._fs.proc}/{pid}")
        devices = devices_of(followed.files, files, grown)
        if devices is None and list_dir(f"{self._fs.proc}/{pid}/fd"):
            devices = old.devices or ()
        followed.files = files
        followed.writer = replace(
            old,
            dirtied_bytes=old.dirtied_bytes + grown,
            devices=devices,
            pending_bytes=max(old.pending_bytes + grown, 0) if devices else 0,
        )

    def _search(self, now_s: float) -> None:
        began_s, seconds = time.thread_time(), now_s - self._searched_s
        old = self._searched if seconds < QUIET_S else {}
        skipped = {guest.vm.pid for guest in self._guests.all}
        pids = self._walk.over([pid for pid in psutil.pids() if pid not in skipped])
        self._searched = {pid: size for pid in pids if (size := self._dirtied_by(pid)) is not None}
        self._searched_s = now_s
        uptime_s = to_number(re.split(r"\D", read_text(f"{self._fs.proc}/uptime") or "")[0])
        grown = {pid: size - old.get(pid, 0) for pid, size in self._searched.items()}
        least = HEAVY_BYTES * (seconds if old else 1)
        new = [pid for pid in grown if grown[pid] >= least and pid not in self._followed]
        for pid in self._walk.over(sorted(new, key=lambda pid: -grown[pid])):
            writer = self._identify(pid, self._searched[pid] - grown[pid])
            if writer and (
                pid in old or (uptime_s or math.inf) - writer.started_ms / 1000 < YOUNG_S
            ):
                self._add_writes(pid, followed := _Followed(writer, now_s), grown[pid])
                if followed.writer.devices != ():
                    self._followed[pid] = followed
            if len(self._followed) >= 2 * COUNT:
                break
        # A rate needs two searches, so the second one is not delayed.
        share = SEARCH_SHARE if self._followed else FRUITLESS_SHARE
        pause_s = (time.thread_time() - began_s) / share * bool(old)
        self._due_s = now_s + min(pause_s, QUIET_S / 2)

    def _drain(self, host_pending: float, now_s: float) -> None:
        """Takes what each device has written off its writers' pending bytes, in proportion."""
        before, self._written = self._written, self._read_written() if self._followed else {}
        pending = Counter[str]()
        for each in self._followed.values():
            pending.update(dict.fromkeys(each.writer.devices or (), each.writer.pending_bytes))
        drained = {
            device: max(self._written[device] - before[device], 0) / size
            for device, size in pending.items()
            if size and device in before and device in self._written
        }
        for each in self._followed.values():
            left = 1 - min(sum(drained.get(device, 0) for device in each.writer.devices or ()), 1)
            size = round(min(each.writer.pending_bytes * left, host_pending))
            each.writer = replace(each.writer, pending_bytes=size)
        kept = [
            (pid, each)
            for pid, each in self._followed.items()
            if each.writer.pending_bytes >= HEAVY_BYTES or now_s - each.wrote_s < QUIET_S
            if each.writer.pending_bytes or not each.writer.has_exited
            if now_s - each.wrote_s < LONGEST_S
        ]
        kept.sort(key=lambda each: (-each[1].writer.pending_bytes, -each[1].wrote_s))
        self._followed = dict(kept[:COUNT])

    def _read_written(self) -> dict[str, int]:
        written = {}
        for line in (read_text(f"{self._fs.proc}/diskstats") or "").split("\n"):
            with contextlib.suppress(ValueError):
                _, number, counters = parse_line(line)
                written[number] = counters.write_sectors * 512
        return written
