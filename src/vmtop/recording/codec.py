"""Encodes samples as records, and decodes them.

A key holds a whole sample. A delta holds a patch against the sample before it, and is compressed
with that record's content as its dictionary, so only new values take space.
"""

import zlib
from collections.abc import Sequence
from typing import Any

import msgspec
import zstandard

from vmtop.recording.clocks import Clocks, elapsed_us, is_steady
from vmtop.recording.format import CLOCK_STEP, DELTA, KEY, MAX_RECORD_BYTES, MAX_TIME_US, Record
from vmtop.sample.core import ERROR
from vmtop.sample.wire import patch
from vmtop.sample.wire.protocol import Received
from vmtop.sample.wire.tree import Tree

KEY_EVERY = 30  # A seek decodes this many samples at most, and damage loses at most as many.
KEY_AFTER_BYTES = 48 << 10  # Of deltas. A busy host reaches this before KEY_EVERY.
KEY_SHARE_BYTES = 4096  # A huge key (a large fdb) is delayed until it costs this per sample.

# A chunk is a key and its deltas. These limits bound what an untrusted file expands to.
MAX_CHUNK_SAMPLES = 600
MAX_CHUNK_BYTES = MAX_RECORD_BYTES
MAX_CHUNK_CONTAINERS = 2_000_000  # One byte of MessagePack can make a dict of 64.

_NO_CONTAINER = bytes(b for b in range(256) if not (0x80 <= b <= 0x9F or 0xDC <= b <= 0xDF))


class Unreadable(Exception):
    """A record cannot be decoded."""


class _Budget:
    """Counts a chunk's content against the MAX_CHUNK limits."""

    def __init__(self) -> None:
        self.samples = self._bytes = self._containers = 0

    def spend(self, raw: bytes) -> bool:
        self.samples += 1
        self._bytes += len(raw)
        self._containers += len(raw.translate(None, _NO_CONTAINER))
        return (
            self.samples <= MAX_CHUNK_SAMPLES
            and self._bytes <= MAX_CHUNK_BYTES
            and self._containers <= MAX_CHUNK_CONTAINERS
        )


def _dictionary(raw: bytes) -> zstandard.ZstdCompressionDict | None:
    kind = zstandard.DICT_TYPE_RAWCONTENT
    return zstandard.ZstdCompressionDict(raw, dict_type=kind) if raw else None


def compress(raw: bytes, before: bytes = b"") -> bytes:
    return zstandard.ZstdCompressor(level=3, dict_data=_dictionary(before)).compress(raw)


def decompress(payload: bytes, before: bytes = b"", limit: int = MAX_RECORD_BYTES) -> bytes:
    try:
        if not 0 <= zstandard.frame_content_size(payload) <= limit:
            raise Unreadable("a record expands beyond the limit")
        return zstandard.ZstdDecompressor(dict_data=_dictionary(before)).decompress(payload)
    except zstandard.ZstdError as error:
        raise Unreadable("a record cannot be decompressed") from error


def _patch_between(before: Tree, tree: Tree) -> bytes:
    if isinstance(tree, Received) and (raw := tree.patch_against(before)):
        return raw
    return msgspec.msgpack.encode(patch.diff(dict(before), dict(tree)))


class Encoder:
    def __init__(self) -> None:
        self._tree: Tree | None = None
        self._raw = b""
        self._budget = _Budget()
        self._clocks: Clocks | None = None
        self._checksum = self._key_bytes = self._delta_bytes = 0
        self._too_large: set[str] = set()

    def time_of(self, tree: Tree) -> int:
        """The stored time that `tree` would get as the next record."""
        return self._clocks_of(tree).stored_us

    def _clocks_of(self, tree: Tree) -> Clocks:
        wall_us, monotonic_us = int(tree["wall_ns"]) // 1000, int(tree["time_ns"]) // 1000
        interval_ms, boot = round(tree["interval_s"] * 1000), zlib.crc32(tree["boot_id"].encode())
        clocks, last = Clocks(0, wall_us, monotonic_us, boot, interval_ms), self._clocks
        time_us = last.stored_us + elapsed_us(last, clocks) if last else max(wall_us, 1)
        return clocks._replace(stored_us=min(time_us, MAX_TIME_US))

    def encode(self, tree: Tree, *, key: bool = False, flags: int = 0) -> Record:
        tree = self._without_too_large(tree)
        kind, raw, clocks = DELTA, b"", self._clocks_of(tree)
        if self._clocks and not is_steady(self._clocks, clocks):
            key, flags = True, flags | CLOCK_STEP  # A key's clocks can be read on their own.
        if self._tree is not None and not (key or self._key_is_due()):
            raw = _patch_between(self._tree, tree)
        if not (raw and self._budget.spend(raw)):
            kind, self._budget, raw = KEY, _Budget(), msgspec.msgpack.encode(tree)
            if not self._budget.spend(raw) and self._leave_out_largest(tree):
                return self.encode(tree, key=True, flags=flags)
        payload = compress(raw, self._raw if kind == DELTA else b"")
        self._clocks, parent = clocks, self._checksum if kind == DELTA else 0
        record = Record(
            kind, flags, clocks.stored_us, clocks.interval_ms, clocks.boot, parent, payload
        )
        self._tree, self._raw, self._checksum = tree, raw, record.checksum()
        if kind == KEY:
            self._key_bytes, self._delta_bytes = len(payload), 0
        else:
            self._delta_bytes += len(payload)
        return record

    def _key_is_due(self) -> bool:
        samples = self._budget.samples
        affordable = self._key_bytes <= max(samples * KEY_SHARE_BYTES, self._delta_bytes)
        long = samples >= KEY_EVERY or self._delta_bytes >= max(KEY_AFTER_BYTES, self._key_bytes)
        return long and affordable

    def _leave_out_largest(self, tree: Tree) -> bool:
        sources = {n: r for n, r in tree["sources"].items() if n not in self._too_large}
        if sources:
            self._too_large.add(max(sources, key=lambda n: len(msgspec.msgpack.encode(sources[n]))))
        return bool(sources)

    def _without_too_large(self, tree: Tree) -> Tree:
        if not self._too_large:
            return tree
        refusal = {"status": ERROR, "detail": "too large to record"}
        return tree | {"sources": tree["sources"] | dict.fromkeys(self._too_large, refusal)}


class Decoder:
    """Decodes a key, and then its deltas in order."""

    def __init__(self) -> None:
        self._tree: Any = None
        self._raw = b""
        self._budget = _Budget()

    def decode(
        self, record: Record, in_place: patch.Parts = False, skipped: Sequence[patch.Path] = ()
    ) -> Tree:
        """The `in_place` parts are patched without copying, which alters earlier trees too.
        The `skipped` dicts are wrong from then on, until the next key."""
        before, self._tree = self._tree, None
        if record.kind == KEY:
            self._raw, self._budget = b"", _Budget()
        elif before is None:
            raise Unreadable("the sample before it is unreadable")
        self._raw = decompress(record.payload, self._raw)
        if not self._budget.spend(self._raw):
            raise Unreadable("a chunk expands beyond the limits")
        try:
            content = msgspec.msgpack.decode(self._raw)
            for path in skipped:
                patch.empty(content, path)
            tree = content if record.kind == KEY else patch.apply(before, content, in_place)
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            raise Unreadable("a record does not hold a sample") from error
        self._tree = tree
        return tree  # type: ignore[no-any-return]  # The caller validates it against the schema.


class _Times(msgspec.Struct):
    """A key's values, or a delta's patches of them."""

    wall_ns: int | tuple[int] = 0
    time_ns: int | tuple[int] = 0
    utc_offset_s: int | tuple[int] = 0


_TIMES = msgspec.msgpack.Decoder(_Times)


class ClockDecoder:
    """Like Decoder, but it reads only the clocks, which is many times faster."""

    def __init__(self) -> None:
        self._parent: int | None = None
        self._raw, self._wall_ns, self._time_ns = b"", 0, 0
        self.utc_offset_s = 0  # Of the last sample.

    def decode(self, record: Record) -> Clocks:
        parent, self._parent = self._parent, None
        if record.kind == KEY:
            self._raw, self._wall_ns, self._time_ns, self.utc_offset_s = b"", 0, 0, 0
        elif record.parent != parent:
            raise Unreadable("the sample before it is unreadable")
        self._raw = decompress(record.payload, self._raw)
        try:
            times = _TIMES.decode(self._raw)
        except (ValueError, RecursionError) as error:
            raise Unreadable("a record does not hold a sample") from error
        self._wall_ns = _patched(self._wall_ns, times.wall_ns)
        self._time_ns = _patched(self._time_ns, times.time_ns)
        self.utc_offset_s = _patched(self.utc_offset_s, times.utc_offset_s)
        wall_us, monotonic_us = self._wall_ns // 1000, self._time_ns // 1000
        is_valid = self._wall_ns > 0 and wall_us <= MAX_TIME_US and 0 <= monotonic_us < MAX_TIME_US
        if not (is_valid and abs(self.utc_offset_s) < 24 * 3600):
            raise Unreadable("a sample's clocks are out of range")
        self._parent = record.checksum()
        return Clocks(record.time_us, wall_us, monotonic_us, record.boot, record.interval_ms)


def _patched(value: int, change: int | tuple[int]) -> int:
    return value + change if isinstance(change, int) else change[0]
