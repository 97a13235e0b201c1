"""Fields of individual trace events."""

from vmtop.fields.field import Field, Table
from vmtop.fields.units import INTEGER, TEXT
from vmtop.model.tracing.lines import LineRow


def _write_clock(row: LineRow) -> str:
    return f"{row.clock_us // 10**6}.{row.clock_us % 10**6:06}"


# fmt: off
TRACE = Table("trace", "Trace", "One row for each event of KVM, the block layer and QEMU, while the trace view is open or with `--trace`. Each interval has at most 200 KVM events and 200 others. The data that guests read and write is omitted.", sort="", fields=(
    Field("clock_us", "CLOCK", INTEGER, 0, "The trace clock, which counts from boot.", write=_write_clock),
    Field("cpu", "CPU", INTEGER, 4, "The host CPU on which the event occurred."),
    Field("vm", "VM", TEXT, 1, "The VM that the thread or request belongs to.", width=12, key_id="vm_key"),
    Field("task", "TASK", TEXT, 5, "The thread that was running.", width=16),
    Field("tid", "TID", INTEGER, 6, "The thread's id."),
    Field("event", "EVENT", TEXT, 0, "The tracepoint's name. Events from QEMU's ftrace backend appear as `tracing_mark_write`.", width=18),
    Field("text", "DETAIL", TEXT, 0, "The event's details, as the kernel prints them.", width=28),
))
# fmt: on
