"""Individual trace events, which are read only on request."""

from msgspec import Struct

from vmtop.sample.core import Source
from vmtop.sample.names import Plain, ProgramName, Text, VmKey


class TraceLine(Struct, frozen=True):
    time_us: int  # On the trace's own clock.
    cpu: int
    tid: int
    task: ProgramName
    vm: VmKey | None
    event: Plain
    text: Text


class TraceLines(Struct, frozen=True):
    """The events since the previous reading."""

    lines: tuple[TraceLine, ...]
    sampled: bool
    lost: int  # A running total.


LINES = Source("trace", TraceLines)
