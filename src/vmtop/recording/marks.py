"""Marks: the entries on the timeline. All but notes can also be derived from the samples."""

from collections.abc import Sequence
from typing import Annotated

import msgspec

from vmtop.recording import codec
from vmtop.recording.format import MARKS, Record

NOTE, GAP, REBOOT, LOST = "note", "gap", "reboot", "lost"
MAX_TEXT = 500
MAX_RECORD_BYTES = 1 << 20

_Text = Annotated[str, msgspec.Meta(max_length=MAX_TEXT)]


class Mark(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: _Text
    text: _Text
    severity: _Text = "info"
    vm: _Text | None = None
    # How long before its record it happened, if that was before the agent started.
    age_s: Annotated[float, msgspec.Meta(ge=0, le=2**32)] | None = None


_DECODER = msgspec.msgpack.Decoder(list[Mark])


def make_mark(
    kind: str, text: str, severity: str = "info", vm: str | None = None, age_s: float | None = None
) -> Mark:
    return Mark(kind, text[:MAX_TEXT], severity, vm and str(vm)[:MAX_TEXT], age_s)


def encode_marks(time_us: int, marks: Sequence[Mark]) -> Record:
    return Record(MARKS, 0, time_us, 0, 0, 0, codec.compress(msgspec.msgpack.encode(marks)))


def decode_marks(record: Record) -> list[Mark]:
    try:
        return _DECODER.decode(codec.decompress(record.payload, limit=MAX_RECORD_BYTES))
    except (codec.Unreadable, ValueError, RecursionError):
        return [Mark(LOST, "An unreadable mark", "warning")]
