"""The title, host summary, notice, tabs and footer around every view."""

import bisect
from collections.abc import Iterable

from vmtop.diagnosis.caveats import caveats_of
from vmtop.diagnosis.findings import FINDING
from vmtop.fields.host import SYSTEM
from vmtop.fields.text import printable
from vmtop.fields.units import RATE
from vmtop.model.frame import Frame
from vmtop.model.sources import SourceRow
from vmtop.model.verdict import PENDING, describe_unknown
from vmtop.sample import core
from vmtop.sample.exits import DEBUGFS
from vmtop.sample.layers import LAYERS
from vmtop.sample.lines import LINES
from vmtop.sample.profile import PROFILE
from vmtop.sample.vms import VMS
from vmtop.tui.keys import LIVE_HINTS, REPLAY_HINTS, TAB_KEYS, VIEW_HINTS
from vmtop.tui.screens import timeline
from vmtop.tui.screens.draw_context import DrawContext
from vmtop.tui.state import ViewState
from vmtop.tui.status import Status
from vmtop.tui.views import HOME, TABS, siblings
from vmtop.tui.widgets.charts import LEVEL_ROLES, meter
from vmtop.tui.widgets.lines import Block, Line, fit, joined, shorten, spread, width_of

_PROBLEMS = (
    core.ERROR,
    core.STALE,
    core.DENIED,
    core.MISSING,
    core.PARTIAL,
)  # Worst first.
_RECENT_US = 4_500_000
_CHOSEN = "accent bold selected"
_OPTIONAL = (DEBUGFS.name, LAYERS.name, PROFILE.name, LINES.name)


def _required_sources(frame: Frame) -> list[SourceRow]:
    """The sources that count in the status. debugfs does not, because exits have their own row
    and other sources. On-demand probes report their status in their own views."""
    return [row for row in frame.sources if row.status != core.UNUSED and row.name not in _OPTIONAL]


def title_line(frame: Frame, status: Line, width: int) -> Line:
    sources, count = _required_sources(frame), len(frame.vms)
    working = sum(row.status == core.OK for row in sources)
    host = shorten(printable(frame.sample.host), max(width // 4, 8))
    left = [(" vmtop ", "accent inverse bold"), (f" {host}  ", "bold"), *status]
    more = "+" * (frame.sample.reading(VMS).status == core.STARTING)
    system = frame.system[0]
    lost, own_pct, probes_pct = (
        system.lost_events_per_s,
        system.own_cpu_pct,
        system.probes_cpu_pct or 0,
    )
    parts = [
        [(f"{frame.time:%H:%M:%S}", "bold"), (f" {printable(frame.sample.zone)} ", "dim")],
        [(f"{count}{more}", "bold"), (" VM  " if count == 1 else " VMs  ", "dim")],
        [(f"{frame.muted}", "warning bold"), (" muted  ", "dim")] if frame.muted else [],
        [("lost ", "dim"), (f"{RATE.show(lost)}/s  ", "warning bold")] if lost else [],
        [("sources ", "dim"), (f"{working}/{len(sources)}  ", "bold")],
        [("own CPU ", "dim"), (f"{own_pct + probes_pct:.1f}%  ", "bold")] if own_pct else [],
    ]
    right: Line = []
    for part in parts:
        if width_of(left) + width_of(part + right) + 2 <= width:
            right = part + right
    return spread(left, right, width)


def host_line(frame: Frame, width: int) -> Line:
    host = frame.system[0]

    def figure(label: str, name: str, size: int = 4) -> Line:
        field = SYSTEM[name]
        role = f"{LEVEL_ROLES[field.level(host)]} bold"
        return [(label, "dim"), (field.show(host).ljust(size), role)]

    used, size = host.memory_used_bytes, host.memory_bytes
    bar = max(4, min((width - 60) // 2, 40))
    cpu_pct = "-" if host.cpu_pct is None else f"{host.cpu_pct:.0f}%"
    parts = [
        [(" CPU ", "cpu bold"), *meter((host.cpu_pct or 0) / 100, bar), (f" {cpu_pct:>4}", "bold")],
        [
            ("MEM ", "memory bold"),
            *meter(used / size if used and size else 0, bar),
            *figure(" ", "memory_used_bytes", 0),
            (f"/{SYSTEM['memory_bytes'].show(host)}", "dim"),
        ],
        [
            ("PSI", "accent bold"),
            *figure(" cpu ", "cpu_pressure_pct"),
            *figure(" mem ", "memory_pressure_pct", 3),
            *figure(" io ", "io_pressure_pct", 0),
        ],
    ]
    return fit(joined(parts, width), width)


def _with_findings_hint(text: Line, width: int) -> Line:
    if width <= 60:
        return fit(text, width)
    return [*fit(text, width - 12), (" !", "accent"), (" says why ", "dim")]


def notice_line(context: DrawContext, alarm: str, width: int) -> Line:
    """The verdict line of a host without findings. Its caveats cover the tables just drawn."""
    if alarm:
        return fit([(f" ! {printable(alarm)}", "critical bold")], width)
    frame, doubts = context.frame, context.verdict.doubts
    sources = _required_sources(frame)
    troubled = sorted(
        (row for row in sources if row.status in _PROBLEMS),
        key=lambda row: _PROBLEMS.index(row.status),
    )
    failing = bool(troubled) and troubled[0].status in (core.ERROR, core.STALE)
    if doubts:
        why = printable(describe_unknown(context.verdict))
        if not context.verdict.needs_time:
            return _with_findings_hint([(f" ? {why}", "warning bold")], width)
        if doubts[0].reason == PENDING and not failing:
            return fit([(f" {why}", "dim")], width)
        verdict = [(" Measuring…", "dim")]
    else:
        verdict = (
            [(" No trouble found.", "ok")] if frame.vms and not context.verdict.has_findings else []
        )
        if verdict and frame.findings:
            return _with_findings_hint(
                [*verdict, (printable(f" i {frame.findings[0].summary}"), "dim")], width
            )
        if caveats := caveats_of(frame, (drawn.pane.table.id for drawn in context.drawn)):
            verdict.append((printable(f" {caveats[0].upper()}{caveats[1:]}"), ""))
            if not failing:
                return fit(verdict, width)
    if frame.unchecked and frame.vms and not failing:
        kinds = dict.fromkeys(kind for row in frame.unchecked for kind in row.kinds.split(", "))
        return _with_findings_hint([*verdict, (f" Not checked: {', '.join(kinds)}", "dim")], width)
    if not troubled:
        starting = any(row.status == core.STARTING for row in sources)
        return fit([*verdict, ("" if starting else " Every source answers.", "dim")], width)
    worst = troubled[0]
    role = "warning" if failing else "dim"
    more = f" +{len(troubled) - 1} more in view 7 " if len(troubled) > 1 else " see view 7 "
    text = [*verdict, (printable(f" ~ {worst.name} {worst.status}: {worst.detail}"), role)]
    if worst.fix and width_of(text) + len(worst.fix) + 7 < width - len(more):
        text.append((printable(f"  fix: {worst.fix}"), "accent"))
    return [*fit(text, width - len(more)), (more, "dim")] if width > 60 else fit(text, width)


def tab_lines(state: ViewState, width: int) -> Block:
    """The tabs, and the current tab's views, on the same line if there is room."""
    text = [("/", "accent"), (printable(state.filter) + " ", "warning")] if state.filter else []
    room = width - width_of(text)
    gap = " " if sum(len(title) + 4 for title in TABS) < room else ""
    titled = sum(len(title) + 2 for title in TABS) < room
    tabs: Line = []
    views: Line = []
    for key, (title, names) in zip(TAB_KEYS, TABS.items(), strict=True):
        if state.view in names:
            tabs += [(" " * (not gap), ""), (f"{gap}{key}{gap}{title}{gap}", _CHOSEN)]
        else:
            tabs += [(f" {key}", "accent"), (f"{gap}{title}{gap}" if titled else "", "dim")]
    if len(choices := siblings(state.screen)) > 1:
        views = [
            (f" {title} ", _CHOSEN if name == state.screen else "dim")
            for name, title in choices.items()
        ]
        views = [(" v ", "accent"), *views]
    if views and width_of(tabs + views) + 4 > room:
        if state.screen == HOME:  # The overview has no line to spare.
            return [spread(tabs, text, width)]
        return [spread(tabs, text, width), fit(views, width)]
    return [spread([*tabs, ("   ", ""), *views] if views else tabs, text, width)]


def footer_line(context: DrawContext, status: Status, width: int) -> Line:
    keys = [(f" {printable(status.pressed)} ", "warning inverse bold"), (" ", "")]
    keys = keys if status.pressed and width > 2 * width_of(keys) else []
    return [*_footer(context, status, width - width_of(keys)), *keys]


def input_line(state: ViewState, width: int) -> Line:
    """Empty unless there is a prompt or a message."""
    if state.prompt:
        room = max(width - len(state.prompt.label) - 4, 1)
        text = printable(state.prompt.text)[-room:]
        return fit(
            [(f" {state.prompt.label} ", "accent bold"), (text, ""), (" ", "inverse")], width
        )
    return fit([(f" {printable(state.message)}", "warning")], width) if state.message else []


def hint_line(hints: Iterable[str], width: int) -> Line:
    pairs = (hint.split(" ", 1) for hint in hints)
    parts = ([(name, "accent bold"), (f" {what}", "dim")] for name, what in pairs)
    return fit([(" ", ""), *joined(parts, width - 1)], width)


def _footer(context: DrawContext, status: Status, width: int) -> Line:
    state = context.state
    if line := input_line(state, width):
        return line
    if event := _recent_event(context):
        return spread(event, [("? ", "accent bold"), ("help ", "dim")], width)
    common = REPLAY_HINTS if status.timeline else LIVE_HINTS
    wanted = {h.split()[0]: h for h in (*common[:2], *VIEW_HINTS.get(state.screen, ()))}
    if state.in_fleet and state.screen == HOME:
        wanted["Esc"] = "Esc fleet"
    if state.on_finding:
        wanted |= {"Enter": "Enter evidence", "↓": "↓ VMs"}
    wanted |= {hint.split()[0]: hint for hint in common if hint.split()[0] not in wanted}
    return hint_line(wanted.values(), width)


def _recent_event(context: DrawContext) -> Line:
    """The most severe mark of the last few seconds."""
    start, end = (
        bisect.bisect_right(context.timed_marks, time_us, key=lambda timed: timed.time_us)
        for time_us in (context.time_us - _RECENT_US, context.time_us)
    )
    timed = max(
        reversed(context.timed_marks[start:end]), key=lambda timed: timed.rank, default=None
    )
    if (
        timed is None or timed.rank < 0 or timed.mark.kind == FINDING
    ):  # The headline shows findings.
        return []
    sign, role = timeline.sign_of(timed)
    more = f"  +{end - start - 1} more in view 8" if end - start > 1 else ""
    time = f"{context.frame.local_time(timed.time_us):%H:%M:%S} "
    return [(f" {sign} ", role), (time, "dim"), (printable(timed.mark.text), "bold"), (more, "dim")]
