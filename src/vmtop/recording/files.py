"""A recording on disk: one file, or a directory of them."""

import contextlib
import os
import stat
import weakref

from vmtop.errors import VmtopError
from vmtop.recording.fleets import is_fleet
from vmtop.recording.format import FILE_HEAD, SUFFIX, Record, check_file_head
from vmtop.recording.segment import Segment
from vmtop.recording.tape import Tape


class FileSegment(Segment):
    """A directory may hold more files than we may keep open, so its files are opened each time."""

    def __init__(self, path: str, keep_open: bool) -> None:
        super().__init__(os.path.basename(path))
        self.path, self._fd = path, None
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise VmtopError(f"{path} is not a regular file; save the recording to one first")
        with open(path, "rb") as file:
            check_file_head(path, file.read(len(FILE_HEAD)))
            if keep_open:
                self._fd = os.dup(file.fileno())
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
        except OSError:  # A bad sector is damage like any other.
            return b""


class FileTape(Tape):
    def __init__(self, path: str) -> None:
        super().__init__()
        self.path, self._is_directory = path, os.path.isdir(path)
        self.skipped: dict[str, str] = {}  # Why, by file.
        self._files: dict[str, FileSegment] = {}
        try:
            self._load()
        except OSError as error:
            raise VmtopError(f"cannot read {path}: {error.strerror}") from error
        if not self.segments and is_fleet(path):
            raise VmtopError(f"{path} holds a fleet; name one of its hosts' directories")
        if not self.segments:
            raise VmtopError(next(iter(self.skipped.values()), f"{path} holds no whole sample"))

    def refresh(self) -> None:
        if self._is_directory:
            with contextlib.suppress(OSError):
                self._load()

    def _load(self) -> None:
        paths = [self.path]
        if self._is_directory:
            paths = [os.path.join(self.path, name) for name in sorted(os.listdir(self.path))]
        for path in paths:
            if path not in self._files and path not in self.skipped:
                self._open(path)
        self._files = {path: self._files[path] for path in paths if path in self._files}
        by_time: dict[int, FileSegment] = {}  # Of copies, the longest.
        for file in self._files.values():
            if file.first_us not in by_time or file.size() > by_time[file.first_us].size():
                by_time[file.first_us] = file
        self.segments = tuple(by_time[time_us] for time_us in sorted(by_time)) or self.segments

    def _open(self, path: str) -> None:
        try:
            file = FileSegment(path, keep_open=not self._is_directory)
        except (OSError, VmtopError) as error:
            if not self._is_directory:
                raise
            if path.lower().endswith(SUFFIX):  # Other files are none of our business.
                reason = (
                    f"cannot read {path}: {error.strerror}" if isinstance(error, OSError) else ""
                )
                self.skipped[path] = reason or str(error)
            return
        if key := file.first_key(file.start, file.size()):
            file.first_us, self._files[path] = key.record.time_us, file

    def append(self, record: Record) -> None:
        """To the file that holds its time. One write is safe beside a recorder that appends too."""
        file = self.segments[self.place_of(record.time_us)]
        assert isinstance(file, FileSegment)
        with open(os.open(file.path, os.O_WRONLY | os.O_APPEND), "wb") as output:
            output.write(record.pack())
