"""The framing of a recording.

A file is MAGIC, a version, and records. Each record is written in one call and has checksums, so
wherever a file is truncated or damaged, all its other records remain readable.
"""

import struct
import zlib
from typing import NamedTuple

from vmtop.errors import VmtopError

MAGIC = b"\x89vmtop\r\n"
VERSION = 1
FILE_HEAD = MAGIC + struct.pack("<I", VERSION)
SUFFIX = ".vmtop"
SYNC = b"\xf5vmr"

KEY, DELTA, MARKS = 1, 2, 3
LEAD_IN = 1  # A flag: the sample is only the baseline for the rates of later samples.
CLOCK_STEP = 2  # A flag: the wall clock stepped since the sample before.
CHECKPOINT = 4  # A flag: the sample holds the state of the diagnosis.

MAX_RECORD_BYTES = 32 << 20  # Compressed or not.
MAX_TIME_US = 2**32 * 10**6  # The year 2106.

_FIELDS = struct.Struct("<4sBBQIIIII")
HEADER_BYTES = _FIELDS.size + 4


class Record(NamedTuple):
    kind: int
    flags: int
    time_us: int  # Starts at the wall clock, and does not follow its steps.
    interval_ms: int
    boot: int  # A checksum of the boot id.
    parent: int  # For a delta, the checksum of the record that it changes.
    payload: bytes

    @property
    def is_sample(self) -> bool:
        return self.kind in (KEY, DELTA)

    def _header(self) -> bytes:
        return _FIELDS.pack(SYNC, *self[:-1], len(self.payload), zlib.crc32(self.payload))

    def checksum(self) -> int:
        return zlib.crc32(self._header())

    def pack(self) -> bytes:
        fields = self._header()
        return fields + struct.pack("<I", zlib.crc32(fields)) + self.payload


class Header(NamedTuple):
    record: Record  # Without its payload.
    size: int
    payload_crc: int
    checksum: int


def parse_header(data: bytes) -> Header | None:
    if len(data) < HEADER_BYTES or not data.startswith(SYNC):
        return None
    _, kind, flags, time_us, interval_ms, boot, parent, size, crc = _FIELDS.unpack_from(data)
    checksum = int.from_bytes(data[_FIELDS.size : HEADER_BYTES], "little")
    if zlib.crc32(data[: _FIELDS.size]) != checksum:
        return None
    if size > MAX_RECORD_BYTES or time_us > MAX_TIME_US:
        return None
    record = Record(kind, flags, time_us, interval_ms, boot, parent, b"")
    return Header(record, size, crc, checksum)


def check_file_head(name: str, head: bytes) -> None:
    """A truncated head is accepted, because the file may have just been created."""
    if not MAGIC.startswith(head[: len(MAGIC)]):
        raise VmtopError(f"{name} is not a vmtop recording")
    if not FILE_HEAD.startswith(head):
        version = int.from_bytes(head[len(MAGIC) :], "little")
        if version < VERSION:
            raise VmtopError(f"{name} is not a vmtop recording")
        raise VmtopError(
            f"{name} has format {version}, and this vmtop reads up to {VERSION}: upgrade vmtop"
        )
