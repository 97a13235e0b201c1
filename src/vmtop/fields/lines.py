from vmtop.fields.field import Field, Table
from vmtop.fields.units import INTEGER, TEXT
from vmtop.model.tracing.lines import LineRow


def _write_clock(row: LineRow) -> str:
    return f"{row.clock_us // 10**6}.{row.clock_us % 10**6:06}"


# fmt: off
TRACE = Table("trace", "Trace", "One row for each event of KVM, the block layer and QEMU, while the trace view is open or with `--trace`. At most 200 of KVM and 200 others in an interval, and without the data of guests.", sort="", fields=(
    Field("clock_us", "CLOCK", INTEGER, 0, "The trace's clock, which counts from boot.", write=_write_clock),
    Field("cpu", "CPU", INTEGER, 4, "The host's CPU."),
    Field("vm", "VM", TEXT, 1, "The VM whose thread or request it is.", width=12, key_id="vm_key"),
    Field("task", "TASK", TEXT, 5, "The thread that was running.", width=16),
    Field("tid", "TID", INTEGER, 6, "Its id."),
    Field("event", "EVENT", TEXT, 0, "The tracepoint; `tracing_mark_write` for QEMU's ftrace backend.", width=18),
    Field("text", "DETAIL", TEXT, 0, "As the kernel prints it.", width=28),
))
# fmt: on
