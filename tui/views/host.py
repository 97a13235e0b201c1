"""The Host view: the host's charts and meters, and the status of each source."""

from textual.app import ComposeResult

from vmtop.fields.host import SYSTEM
from vmtop.fields.sources import SOURCES
from vmtop.fields.text import printable
from vmtop.model.counters import per
from vmtop.model.host.system import HostRow
from vmtop.sample.core import UNUSED
from vmtop.tui.drawing.box import box
from vmtop.tui.drawing.charts import LEVEL_ROLES, meter
from vmtop.tui.drawing.context import DrawContext
from vmtop.tui.drawing.lines import Block, Line, beside, fill, fit, joined, paragraph
from vmtop.tui.drawing.table import Listing, Pane
from vmtop.tui.widgets.picture import Picture
from vmtop.tui.widgets.table import TablePane
from vmtop.tui.widgets.text import Framed, TextPane

PANE = Pane("sources", "Sources", "accent", SOURCES, without=("fix",))
_CPU = ("Host CPU%", "cpu_pct", "cpu")
_PRESSURE = (
    ("CPU pressure", "cpu_pressure_pct", "cpu"),
    ("I/O pressure", "io_pressure_pct", "disk"),
    ("Memory pressure", "memory_pressure_pct", "memory"),
)
_METERS_WIDTH = 34


def compose() -> ComposeResult:
    yield Picture(strip, id="host-charts")
    yield Picture(_pressure, classes="charts spare")
    yield Picture(
        lambda context, width, _: _arc(context.frame.system[0], width),
        lambda context, width: len(_arc(context.frame.system[0], width)),
        classes="fit",
    )
    yield TablePane(PANE, _sources, "main fit", least_rows=4)
    yield TextPane(_detail)


def _pressure(context: DrawContext, width: int, height: int) -> Block:
    return context.charts(SYSTEM, context.frame.system[0], _PRESSURE, width, height)


def _sources(context: DrawContext) -> Listing:
    """Those that this host has no use for come last."""
    rows = context.frame.sources
    used = tuple(row.key for row in SOURCES.sorted(rows) if row.status != UNUSED)
    return Listing(context.ordered(PANE, rows, first=used))


def _detail(context: DrawContext, width: int) -> Framed | None:
    if (source := context.selected(PANE)) is None:
        return None
    lines = paragraph(printable(source.detail or ""), width, "")
    if source.fix:
        lines = lines[:1] + paragraph(printable(f"Fix: {source.fix}"), width, "accent")
    return Framed([(printable(source.name), "bold")], fill(lines, width, 2))


def _arc(host: HostRow, width: int) -> Block:
    """One line about ZFS's cache, with a meter of its size against its limit."""
    if host.arc_bytes is None:
        return []

    def figure(label: str, name: str, unit: str = "") -> Line:
        return [(f"{label} ", "dim"), (SYSTEM[name].show(host) + unit, "bold")]

    size: Line = [
        (" ZFS ARC ", "memory bold"),
        *meter(per(host.arc_bytes, host.arc_max_bytes) or 0, max(width // 8, 4), "memory"),
        *figure("", "arc_bytes"),
        (f"/{SYSTEM['arc_max_bytes'].show(host)}", "dim"),
    ]
    parts = [
        size,
        figure("target", "arc_target_bytes"),
        figure("hits", "arc_hit_pct", "%" * (host.arc_hit_pct is not None)),
        figure("reclaimable", "arc_reclaimable_bytes"),
        figure("reads", "arc_reads_per_s", "/s" * (host.arc_reads_per_s is not None)),
    ]
    return [fit(joined(parts, width), width)]


def strip(context: DrawContext, width: int, height: int) -> Block:
    host = context.frame.system[0]
    blocks = []
    if width >= 3 * _METERS_WIDTH + 20:
        part = (width - _METERS_WIDTH) // 3
        blocks.append(
            context.chart(SYSTEM, host, ("Host IOPS", "disk_ios_per_s", "disk"), part, height)
        )
        width -= part
    if width < 2 * _METERS_WIDTH:
        return context.chart(SYSTEM, host, _CPU, width, height)
    cpu = context.chart(SYSTEM, host, _CPU, width - _METERS_WIDTH, height)
    return beside(cpu, _meters(context, height), *blocks)


def _meters(context: DrawContext, height: int) -> Block:
    host = context.frame.system[0]

    def row(label: str, name: str, whole: float | None, role: str) -> Line:
        field, value = SYSTEM[name], getattr(host, name)
        return [
            (f" {label:<7}", "dim"),
            *meter(value / whole if value and whole else 0, _METERS_WIDTH - 17, role),
            (f"{field.show(host):>6}", LEVEL_ROLES[field.level(host)]),
        ]

    lines = [
        row("guest", "guest_pct", 100, "cpu"),
        row("user", "user_pct", 100, "cpu"),
        row("system", "system_pct", 100, "cpu"),
        row("iowait", "iowait_pct", 100, "disk"),
        row("swap", "swap_used_bytes", host.swap_bytes, "memory"),
        row("memory", "memory_used_bytes", host.memory_bytes, "memory"),
        *([row("ARC", "arc_bytes", host.memory_bytes, "memory")] if host.arc_bytes else []),
        row("stolen", "steal_pct", 100, "cpu"),
    ]
    title = [(f"{SYSTEM['cpus'].show(host)} CPUs", "cpu bold")]
    return box(lines, _METERS_WIDTH, height, title, f"load {SYSTEM['load'].show(host)}")
