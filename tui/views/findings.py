"""The Findings view with its evidence, and the headline that every other view shows."""

from textual.app import ComposeResult

from vmtop.diagnosis.caveats import explain, red_cells
from vmtop.fields.commands import pasteable
from vmtop.fields.findings import FINDINGS
from vmtop.fields.text import printable
from vmtop.fields.vms import VMS
from vmtop.formatting import format_duration
from vmtop.model.events import CRITICAL, INFO, WARNING
from vmtop.model.findings import FindingRow
from vmtop.themes.glyphs import CURSOR
from vmtop.tui.drawing.context import DrawContext, named_after
from vmtop.tui.drawing.lines import Block, fill, fit, paragraph, split
from vmtop.tui.drawing.table import Listing, Pane
from vmtop.tui.views.vms import CHARTS
from vmtop.tui.widgets.picture import Picture
from vmtop.tui.widgets.table import TablePane
from vmtop.tui.widgets.text import Framed, TextPane

MIN_CHART_HEIGHT = 5
PANE = Pane(
    "findings",
    "Findings",
    "accent",
    FINDINGS,
    without=(
        "severity",
        "evidence",
        "advice",
        "command",
        "all_victims",
        "all_culprits",
        "period_s",
        "undo",
    ),
)
_DISK_CHARTS = "await_ms", "ios_per_s"
_CHARTED_FIRST = {  # By a kind, or by its first word.
    "cpu-bound": _DISK_CHARTS,
    **dict.fromkeys(("cpu", "memory", "swapping"), ("steal_pct", "cpu_pct")),
    **dict.fromkeys(("guest", "unresponsive", "migration"), ("cpu_pct",)),
    **dict.fromkeys(("net", "mac", "fdb", "mtu"), ("net_bytes_per_s",)),
    "exit": ("exits_per_s",),
}


_MARKS = {CRITICAL: ("! ", "critical"), WARNING: ("~ ", "warning"), INFO: ("i ", "accent")}


def _role(row: FindingRow) -> str:
    return _MARKS[row.severity][1]


def headline(context: DrawContext, width: int, max_lines: int, has_cursor: bool) -> Block:
    """The worst finding, and the next ones if they fit."""
    rows = [row for row in context.frame.findings if row.is_trouble]
    block: Block = []
    for index, row in enumerate(rows):
        chosen = has_cursor and not index
        hidden = len(rows) - index - 1
        lines = paragraph(
            printable(row.summary), width - 9, "" if index else f"{_role(row)} bold", indent=0
        )
        if index and len(block) + len(lines) > max_lines:
            break
        lines = (
            [[span for line in lines for span in (*line, (" ", ""))]]
            if len(lines) > max_lines
            else lines
        )
        signs = [
            (CURSOR if chosen else " ", "accent"),
            (_MARKS[row.severity][0], f"{_role(row)} bold"),
        ]
        for number, line in enumerate(lines):
            last = number == len(lines) - 1 and hidden and len(block) + 1 >= max_lines
            tail = f"+{hidden}" if last else "" if number else format_duration(row.duration_s)
            block.append(
                [
                    *fit([*(signs if not number else [("   ", "")]), *line], width - 7),
                    (f"{tail:>6} ", "dim"),
                ]
            )
    return block


def _evidence(context: DrawContext, width: int) -> Framed | None:
    if (row := context.selected(PANE)) is None:
        return None
    lines = paragraph(printable(row.summary), width, f"{_role(row)} bold")
    everyone = [f"Victims: {row.all_victims}"] if len(row.victims) > 2 else []
    for fact in (*row.facts, *everyone):
        first, *rest = paragraph(printable(fact), width, "", indent=3) or [[("", "")]]
        lines += [[(" · ", "dim"), (first[0][0].lstrip(), "")], *rest]
    return Framed([("Evidence", "accent bold")], lines, "Enter opens the victim · x mutes", row.key)


def _next_step(context: DrawContext, width: int, height: int | None = None) -> Block:
    """The advice and its command. It has no border, so that a wrapped command can be copied.
    On a low screen, the command that undoes it gives way to the evidence."""
    if (row := context.selected(PANE)) is None:
        return []
    lines = paragraph(printable(f"Next: {row.advice} vmtop does not run this:"), width)
    lines += _wrapped(row.command, width, "accent bold")
    if row.undo:
        undo = [*paragraph("To undo it:", width), *_wrapped(row.undo, width, "accent")]
        fits = height is None or len(lines) + len(undo) <= height
        lines += undo if fits else [[(" Y copies the finding, with the way to undo this.", "dim")]]
    return [fit(line, width) for line in lines]


def _wrapped(command: str, width: int, style: str) -> Block:
    text = pasteable(command)
    return [[(text[at : at + width], style)] for at in range(0, len(text), max(width, 1))]


def _histories(context: DrawContext, width: int, height: int) -> Block:
    """Charts of the victim, above those of the culprit."""
    if (row := context.selected(PANE)) is None:
        return []
    parties = filter(None, map(context.frame.vm_of, (row.victim, row.culprit)))
    vms = list({vm.key: vm for vm in parties}.values())[: height // MIN_CHART_HEIGHT]
    layer = _CHARTED_FIRST.get(row.kind) or _CHARTED_FIRST.get(row.kind.split("-")[0], _DISK_CHARTS)
    wanted = sorted(CHARTS, key=lambda chart: (*layer, chart[1]).index(chart[1]))
    block: Block = []
    for vm, part in zip(vms, split(height, len(vms)), strict=True) if vms else ():
        block += context.charts(VMS, vm, named_after(VMS, vm, wanted), width, part)
    return fill(block, width, height)


def _unchecked(context: DrawContext, width: int) -> Framed:
    lines: Block = []
    if muted := context.frame.muted:
        lines += paragraph(f"Muted findings: {muted}. X shows them again.", width, "dim")
    for doubt in context.verdict.doubts:
        lines += paragraph(printable(f"Not known: {doubt}"), width, "warning", indent=0)
    for row in context.frame.unchecked:
        fix = f"; try {row.fix}" if row.fix else ""
        vms = f" of {row.vms}" if row.vms else ""
        lines += paragraph(printable(row.kinds + vms), width, "bold") + paragraph(
            printable(row.lacks + fix), width, indent=3
        )
    return Framed(
        [("Not checked", "dim bold")], lines or paragraph("Every check could be made.", width)
    )


def _why_no_findings(context: DrawContext) -> str:
    if context.verdict.doubts:
        return "Measuring…" if context.verdict.needs_time else "Cannot tell: see below."
    red = explain(red_cells(context.frame), limit=3)
    return printable(f"No trouble found; {red}.") if red else "No trouble found."


def compose() -> ComposeResult:
    yield TablePane(PANE, lambda c: Listing(c.rows(PANE), [_why_no_findings(c)]), "fit")
    yield TextPane(_evidence, "evidence")
    yield Picture(
        _next_step,
        lambda c, width: len(_next_step(c, width)),
        "next-step",
        "fit",
        least=lambda c, width: len(_next_step(c, width, 0)),
    )
    yield Picture(_histories, lambda c, _: None if c.selected(PANE) else 0, classes="charts spare")
    yield TextPane(_unchecked, "unchecked", "fit spare")


def as_text(row: FindingRow) -> str:
    """For a ticket or a chat."""
    lines = [row.summary, *(f"- {fact}" for fact in row.facts), f"Next: {row.advice}"]
    undo = ["To undo it:", pasteable(row.undo)] if row.undo else []
    return "\n".join([*map(printable, lines), pasteable(row.command), *undo])
