"""The Host view: the host's charts and meters, and the status of each source."""

from vmtop.fields.host import SYSTEM
from vmtop.fields.sources import SOURCES
from vmtop.fields.text import printable
from vmtop.model.counters import per
from vmtop.model.host.system import HostRow
from vmtop.tui.screens.draw_context import DrawContext
from vmtop.tui.widgets.box import box
from vmtop.tui.widgets.charts import LEVEL_ROLES, meter
from vmtop.tui.widgets.lines import Block, Line, allocate, beside, fit, joined, paragraph
from vmtop.tui.widgets.table import CHROME, Pane

STRIP_HEIGHT = 7
PANE = Pane("sources", "Sources", "accent", SOURCES, without=("fix",))
_CPU = ("Host CPU%", "cpu_pct", "cpu")
_PRESSURE = (
    ("CPU pressure", "cpu_pressure_pct", "cpu"),
    ("I/O pressure", "io_pressure_pct", "disk"),
    ("Memory pressure", "memory_pressure_pct", "memory"),
)
_METERS_WIDTH = 34
_DETAIL_HEIGHT = 4
_LEAST_SOURCES = 18  # More are shown only if the charts have room too.


def draw(context: DrawContext, width: int, height: int) -> Block:
    rows, host = context.rows(PANE), context.frame.system[0]
    selected = context.selected(PANE, rows)
    arc = _arc(host, width) if height > CHROME + _DETAIL_HEIGHT + 4 else []
    height -= len(arc)
    table, detail, top, pressure = allocate(
        height,
        [
            CHROME + min(len(rows), _LEAST_SOURCES, max(height - 7, 1)),
            _DETAIL_HEIGHT,
            STRIP_HEIGHT,
            6,
        ],
        [CHROME + len(rows), _DETAIL_HEIGHT, 12, 12],
    )
    if not top and height + len(arc) >= 19:  # Show fewer sources, to make room for one chart.
        table, top = table - STRIP_HEIGHT, STRIP_HEIGHT
    block = [
        *strip(context, width, top),
        *context.charts(SYSTEM, host, _PRESSURE, width, pressure),
        *arc,
        *context.table(PANE, rows, width, table, ()),
    ]
    if selected and detail:
        lines = paragraph(printable(selected.detail or ""), width - 2, "")
        if selected.fix:
            lines = lines[:1] + paragraph(printable(f"Fix: {selected.fix}"), width - 2, "accent")
        block += box(lines, width, detail, [(printable(selected.name), "bold")])
    return block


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
    if not height:
        return []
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
