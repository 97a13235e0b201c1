"""The Kernel log view: the kernel's messages, newest first, and the selected one in full."""

from textual.app import ComposeResult

from vmtop.fields.field import Field, Table
from vmtop.fields.kernel_log import KERNEL_LOG
from vmtop.fields.text import printable
from vmtop.fields.units import BYTES, TEXT
from vmtop.model.host.kernel_log import KernelRow
from vmtop.sample.kernel_log import KMSG, LogEntry
from vmtop.tui.drawing.context import DrawContext
from vmtop.tui.drawing.lines import Block, paragraph
from vmtop.tui.drawing.table import Pane
from vmtop.tui.views.parts import table_of
from vmtop.tui.widgets.text import Framed, TextPane

_SUBJECT = Field("subject", "CONCERNS", TEXT, 2, "Its VM, store, link or device.", width=16)
_FIELDS = (
    *(KERNEL_LOG[name] for name in ("kind", "logged", "age_s", "severity", "count")),
    _SUBJECT,
)
LOG = Table(KERNEL_LOG.id, KERNEL_LOG.title, KERNEL_LOG.help, (*_FIELDS, KERNEL_LOG["text"]), "")
PANE = Pane("kernel-log", "Kernel log", "accent", LOG, without=("severity",))


def compose() -> ComposeResult:
    yield table_of(PANE, KMSG.name, "The kernel has logged no trouble.")
    yield TextPane(_selected)


def _selected(context: DrawContext, width: int) -> Framed | None:
    if (row := context.selected(PANE)) is None:
        return None
    lines = _details(row, context.frame.kernel_messages.entries[row.key], width)
    return Framed([(_title(row), "accent bold")], lines)


def _title(row: KernelRow) -> str:
    times = f", {row.count:,} times" if row.count > 1 else ""
    return printable(f"{row.kind} at {KERNEL_LOG['logged'].show(row)}{times}")


def _details(row: KernelRow, entry: LogEntry, width: int) -> Block:
    named = {"VM": row.vm, "Store": row.store, "Device": row.device, "Link": row.link}
    facts = ["   ".join(f"{what}: {name}" for what, name in named.items() if name)]
    if oom := entry.oom:
        limit = f" at its limit of {BYTES.show(oom.limit_bytes)}" if oom.limit_bytes else ""
        held = (f"{each.vm_name or each.name} {BYTES.show(each.rss_bytes)}" for each in oom.holders)
        facts += [f"Largest: {', '.join(held)}"] if oom.holders else []
        facts += [f"Cgroup: {oom.cgroup}{limit}"] if oom.cgroup else []
    lines = paragraph(printable(row.text), width, "bold")
    return lines + [line for fact in facts for line in paragraph(printable(fact), width)]
