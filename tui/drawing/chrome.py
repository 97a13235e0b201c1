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
from vmtop.tui.drawing import timeline
from vmtop.tui.drawing.charts import LEVEL_ROLES, meter
from vmtop.tui.drawing.context import DrawContext
from vmtop.tui.drawing.lines import Block, Line, fit, joined, shorten, spread, width_of
from vmtop.tui.keys import TAB_KEYS
from vmtop.tui.state import ViewState
from vmtop.tui.status import Status
from vmtop.tui.tabs import HOME, TABS, siblings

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
    count = len(frame.vms)
    working = sum(row.status in (core.OK, core.UNUSED) for row in frame.sources)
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
        [("sources ", "dim"), (f"{working}/{len(frame.sources)}  ", "bold")],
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


def notice_line(context: DrawContext, tables: Iterable[str], width: int) -> Line:
    """The verdict line of a host without findings. Its caveats cover the tables on screen."""
    if alarm := context.status.alarm:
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
        if caveats := caveats_of(frame, tables):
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


def _tabs(state: ViewState, width: int) -> list[list[tuple[str, str, str]]]:
    """Lines of spans, each with the tab's key or the view that it leads to."""
    gap = " " if sum(len(title) + 4 for title in TABS) < width else ""
    titled = sum(len(title) + 2 for title in TABS) < width
    tabs, views = [], []
    for key, (title, names) in zip(TAB_KEYS, TABS.items(), strict=True):
        if state.view in names:
            tabs += [(" " * (not gap), "", key), (f"{gap}{key}{gap}{title}{gap}", _CHOSEN, key)]
        else:
            tabs += [(f" {key}", "accent", key), (f"{gap}{title}{gap}" * titled, "dim", key)]
    if len(choices := siblings(state.screen)) > 1:
        views = [(" v ", "accent", "v")]
        views += [
            (f" {title} ", _CHOSEN if name == state.screen else "dim", name)
            for name, title in choices.items()
        ]
    if sum(len(text) for text, _, _ in tabs + views) + 4 <= width or not views:
        return [[*tabs, ("   ", "", ""), *views] if views else tabs]
    return [tabs] if state.screen == HOME else [tabs, views]  # The overview has no line to spare.


def _filter(state: ViewState) -> Line:
    return [("/", "accent"), (printable(state.filter) + " ", "warning")] if state.filter else []


def tab_lines(state: ViewState, width: int) -> Block:
    """The tabs, and the current tab's views, on the same line if there is room."""
    first, *rest = (
        [span[:2] for span in line] for line in _tabs(state, width - width_of(_filter(state)))
    )
    return [spread(first, _filter(state), width), *rest]


def tab_at(state: ViewState, width: int, x: int, y: int) -> str:
    """The key or the view that a click there stands for."""
    for line in _tabs(state, width - width_of(_filter(state)))[y : y + 1]:
        for text, _, target in line:
            if (x := x - len(text)) < 0:
                return target
    return ""


def message_line(state: ViewState) -> Line:
    return [(f" {printable(state.message)}", "warning")] if state.message else []


def pressed_keys(status: Status) -> Line:
    keys = [(f" {printable(status.pressed)} ", "warning inverse bold"), (" ", "")]
    return keys if status.pressed else []


def recent_event(context: DrawContext) -> Line:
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
