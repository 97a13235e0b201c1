"""The individual trace events that are new in a frame."""

from collections.abc import Callable

from msgspec import Struct

from vmtop.model.spans import Span
from vmtop.sample.lines import TraceLines
from vmtop.sample.vms import Vm


class LineRow(Struct, gc=False):
    key: tuple[int, int]
    clock_us: int
    cpu: int
    tid: int
    task: str
    vm: str | None
    event: str
    text: str


def derive_lines(
    span: Span[TraceLines] | None, vms: dict[str, Vm], shows_vm: Callable[[str | None], bool]
) -> list[LineRow]:
    if span is None or span.held_ms:
        return []
    rows = []
    for number, line in enumerate(span.after.lines):
        name = vms[line.vm].name if line.vm and line.vm in vms else None
        if shows_vm(name):
            place = (line.time_us, line.cpu, line.tid, line.task)
            rows.append(LineRow((span.time_ns, number), *place, name, line.event, line.text))
    return rows
