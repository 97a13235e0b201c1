"""A recording on disk: one file, or a directory of them."""

import contextlib
import errno
import os
import stat
import weakref

from vmtop.errors import VmtopError
from vmtop.recording.clock_scan import ClockScan, clocks_of_key
from vmtop.recording.clocks import Clocks
from vmtop.recording.fleets import is_fleet
from vmtop.recording.format import FILE_HEAD, KEY, MAGIC, SUFFIX, Record, check_file_head
from vmtop.recording.recording import Recording
from vmtop.recording.segment import Segment
from vmtop.recording.timeline import Timeline, in_order

SCAN_ALL_BYTES = 32 << 20  # A larger recording is scanned only where its clocks disagree.


class FileSegment(Segment):
    """One file. A directory's files are reopened for each read, to stay within the fd limit."""

    def __init__(self, path: str, keep_open: bool) -> None:
        super().__init__(os.path.basename(path))
        self.path = path
        self._fd: int | None = None
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise VmtopError(f"{path} is not a regular file; save the recording to one first")
        with open(path, "rb") as file:
            head = file.peek(len(FILE_HEAD))[: len(FILE_HEAD)]
            self.is_compressed = not MAGIC.startswith(head[: len(MAGIC)])
            if self.is_compressed:  # Or it is not a recording, in which case unpack raises.
                from vmtop.recording.unpacking import unpack

                self._fd, self.damage = unpack(path, file, may_use_memory=keep_open)
            else:
                check_file_head(path, head)
                self._fd = os.dup(file.fileno()) if keep_open else None
        if self._fd is not None:
            weakref.finalize(self, os.close, self._fd)

    def size(self) -> int:
        try:
            return os.stat(self.path if self._fd is None else self._fd).st_size
        except OSError:  # The recorder has deleted it.
            return 0

    def read(self, offset: int, count: int) -> bytes:
        try:
            if self._fd is not None:
                return os.pread(self._fd, count, offset)
            with open(self.path, "rb", buffering=0) as file:
                return os.pread(file.fileno(), count, offset)
        except OSError:  # A bad sector is treated like any other damage.
            return b""


class FileRecording(Recording):
    def __init__(self, path: str) -> None:
        super().__init__()
        self.path, self._is_directory = path, os.path.isdir(path)
        self.skipped: dict[str, str] = {}  # The reason for each skipped file.
        self._not_recordings: set[str] = set()
        self._files: dict[str, tuple[FileSegment, ClockScan]] = {}
        try:
            self._load()
        except OSError as error:
            raise VmtopError(f"cannot read {path}: {error.strerror}") from error
        if not self.segments and is_fleet(path):
            raise VmtopError(f"{path} holds a fleet; name one of its hosts' directories")
        if not self.segments:
            raise VmtopError(next(iter(self.skipped.values()), f"{path} holds no whole sample"))

    def refresh(self) -> None:
        with contextlib.suppress(OSError):
            self._load()

    def _load(self) -> None:
        paths = [self.path]
        if self._is_directory:
            paths = [os.path.join(self.path, name) for name in sorted(os.listdir(self.path))]
        for path in paths:
            if not (path in self._files or path in self.skipped or path in self._not_recordings):
                self._open(path)
        self._files = {path: self._files[path] for path in paths if path in self._files}
        by_start: dict[Clocks, tuple[Segment, ClockScan]] = {}  # Keeps the longest copy.
        for file, scan in self._files.values():
            start = scan.first._replace(stored_us=0)
            if start not in by_start or file.size() > by_start[start][0].size():
                by_start[start] = file, scan
        if by_start:
            self._arrange(dict(by_start.values()))

    def _arrange(self, scans: dict[Segment, ClockScan]) -> None:
        files = tuple(in_order(scans))
        thorough = sum(file.size() for file in files) <= SCAN_ALL_BYTES
        following = [*(scans[file].first for file in files[1:]), None]
        grown = [
            scans[f].update(after, thorough) for f, after in zip(files, following, strict=True)
        ]
        if files == self.segments and not any(grown):
            return
        timeline = Timeline((file, scans[file]) for file in files)
        if placed := next((file for file in reversed(self.segments) if file in scans), None):
            move_us = placed.first_us - timeline.first_us(placed)  # Cursors stay valid.
        elif self._is_directory:  # Aligns the hosts of a fleet once their clocks agree.
            move_us = max(timeline.last_offset_us, 1 - timeline.first_us(files[0]))
        else:
            move_us = 0
        self.clock, self.segments = timeline.apply(move_us), files

    def _open(self, path: str) -> None:
        try:
            file = FileSegment(path, keep_open=not self._is_directory)
        except (OSError, VmtopError) as error:
            if not self._is_directory:
                raise
            self._not_recordings.add(path)
            if SUFFIX in os.path.basename(path).lower()[1:]:  # Other files are ignored silently.
                reason = (
                    f"cannot read {path}: {error.strerror}" if isinstance(error, OSError) else ""
                )
                self.skipped[path] = reason or str(error)
            return
        keys = (p.record for p in file.walk(file.start, file.size()) if p.record.kind == KEY)
        if first := next(filter(None, map(clocks_of_key, keys)), None):
            self._files[path] = file, ClockScan(file, first)
        elif file.is_compressed:  # It will not grow.
            self.skipped[path] = file.damage or f"{path} holds no whole sample"

    def append(self, record: Record) -> None:
        """Append to the file that covers its time, in one write: a recorder may be appending."""
        file = self.segments[self.segment_index_at(record.time_us)]
        assert isinstance(file, FileSegment)
        if file.is_compressed:
            raise OSError(errno.EROFS, f"{file.name} is compressed")
        with open(os.open(file.path, os.O_WRONLY | os.O_APPEND), "wb") as output:
            output.write(record._replace(time_us=file.shifts.to_stored(record.time_us)).pack())
