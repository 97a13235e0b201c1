"""The pictures of a report, as inline SVG. Their colours are classes of page.css."""

import html
import itertools
import math
from collections.abc import Iterator

from vmtop.export.report.report_data import BAND_BUCKETS, Heatmap, ReportData, Series
from vmtop.fields.field import Field
from vmtop.fields.text import printable
from vmtop.fields.units import MILLISECONDS, PERCENT
from vmtop.model.tracing.profile import Flame
from vmtop.sample.trace import BUCKETS_PER_OCTAVE

WIDE, NARROW, HEIGHT, LEFT, BOTTOM = 1080, 520, 150, 46, 18
ROW = 17
MAX_RINGS = 9


def text(words: object) -> str:
    return html.escape(printable(str(words)))


def _svg(width: float, height: float, label: str, parts: list[str]) -> str:
    return f'<svg viewBox="0 0 {width:g} {height:g}" role="img" aria-label="{text(label)}">{"".join(parts)}</svg>'


def _label(x: float, y: float, words: str, anchor: str = "start", style: str = "axis") -> str:
    return (
        f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" class="{style}">{text(words)}</text>'
    )


def _box(
    x: float, y: float, width: float, height: float, style: str, tip: str = "", more: str = ""
) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.2f}" height="{height:.2f}"'
    return f'<rect {place} class="{style}"{more}>{tip and f"<title>{text(tip)}</title>"}</rect>'


def _time_axis(data: ReportData, left: float, width: float, y: float) -> Iterator[str]:
    for share, anchor in ((0, "start"), (0.5, "middle"), (1, "end")):
        time_us = round(data.first_us + share * (data.last_us - data.first_us))
        yield _label(left + share * (width - left), y, data.format_time(time_us), anchor)


def timeline(data: ReportData) -> str:
    episodes = data.episodes.worst_first()[:20]
    parts, y = [], 4.0
    for episode in episodes:
        start, end = (WIDE * data.share_at(us) for us in (episode.began_us, episode.seen_us))
        row = episode.row
        parts += [
            _box(0, y + 16, WIDE, 8, "track"),
            _box(start, y + 16, max(end - start, 3), 8, row.severity, row.summary),
        ]
        parts.append(
            _label(
                min(start, WIDE - 280), y + 11, f"{row.kind}: {row.victim or row.key}", style="name"
            )
        )
        y += 32
    parts.append(_box(0, y + 8, WIDE, 1, "rule"))
    for timed in data.timed_marks:
        x = min(max(WIDE * data.share_at(timed.time_us), 5), WIDE - 5)
        style = "note" if timed.mark.kind == "note" else timed.mark.severity
        parts.append(
            f'<circle cx="{x:.1f}" cy="{y + 8.5}" r="4.5" class="{text(style)}"><title>{text(timed.mark.text)}</title></circle>'
        )
    return _svg(WIDE, y + 34, "Timeline", [*parts, *_time_axis(data, 0, WIDE, y + 30)])


def chart(data: ReportData, field: Field, lines: dict[int, Series]) -> str:
    """`lines` is keyed by colour number. Where a figure is unknown, its line has a gap."""
    top = max(
        [
            100 if field.unit is PERCENT else 1e-3,
            *(max(series.values()) for series in lines.values()),
        ]
    )
    room, floor = NARROW - LEFT, HEIGHT - BOTTOM
    parts = []
    for episode in data.episodes.all[:50]:
        start, end = (LEFT + room * data.share_at(us) for us in (episode.began_us, episode.seen_us))
        parts.append(_box(start, 6, end - start, floor - 6, f"{episode.row.severity} wash"))
    for share in (0, 0.5, 1):
        y = floor - share * (floor - 6)
        parts += [
            _box(LEFT, y, room, 1, "rule"),
            _label(LEFT - 6, y + 4, field.unit.show(top * share), "end"),
        ]
    for colour, series in reversed(lines.items()):
        steps = (
            f"{'L' if column - 1 in series else 'M'}{LEFT + room * column / max(data.columns - 1, 1):.1f} {floor - value / top * (floor - 6):.1f}h0"
            for column, value in sorted(series.items())
        )
        parts.append(f'<path d="{"".join(steps)}" class="line c{colour}"/>')
    return _svg(NARROW, HEIGHT, field.help, [*parts, *_time_axis(data, LEFT, NARROW, HEIGHT - 3)])


def heatmap(data: ReportData, counts: Heatmap) -> str:
    low, high = min(band for _, band in counts), max(band for _, band in counts)
    width, height = (NARROW - LEFT) / data.columns, (HEIGHT - BOTTOM - 6) / (high - low + 1)
    peaks: dict[int, int] = {}
    for (column, _), count in counts.items():
        peaks[column] = max(peaks.get(column, 1), count)
    parts = [_box(LEFT, 6, NARROW - LEFT, HEIGHT - BOTTOM - 6, "track")]
    for (column, band), count in counts.items():
        opacity = f' opacity="{0.2 + 0.8 * math.sqrt(count / peaks[column]):.2f}"'
        parts.append(
            _box(
                LEFT + column * width,
                6 + (high - band) * height,
                width,
                height,
                "cell",
                more=opacity,
            )
        )
    for band in range(low, high + 1, max((high - low) // 4, 1)):
        from_ms = math.pow(2, band * BAND_BUCKETS / BUCKETS_PER_OCTAVE) / 1000
        parts.append(
            _label(LEFT - 6, 6 + (high - band + 1) * height, MILLISECONDS.show(from_ms), "end")
        )
    return _svg(
        NARROW,
        HEIGHT,
        "Latency heatmap",
        [*parts, *_time_axis(data, LEFT, NARROW, HEIGHT - 3)],
    )


def _frames(root: Flame) -> Iterator[tuple[Flame, int, float, float]]:
    """Yields each node that is wide enough to see, its depth, and its start and end from 0 to 1."""
    pending = [(root, 0, 0.0)]
    while pending:
        node, depth, start = pending.pop()
        if node.samples / root.samples >= 0.002:
            yield node, depth, start, start + node.samples / root.samples
            offsets = itertools.accumulate(
                (child.samples for child in node.children.values()), initial=0
            )
            pending += [
                (c, depth + 1, start + n / root.samples)
                for c, n in zip(node.children.values(), offsets, strict=False)
            ]


def _styles(node: Flame, depth: int, share: float) -> tuple[str, str]:
    return (
        "kernel" if node.kernel else "owner" if depth < 2 else "user",
        f"{node.name}: {share:.1%}",
    )


def flame_graph(root: Flame) -> str:
    frames, parts = list(_frames(root)), []
    height = ROW * (max(depth for _, depth, _, _ in frames) + 1)
    for node, depth, start, end in frames:
        y, letters = height - ROW * (depth + 1), int((end - start) * WIDE / 6.8) - 1
        parts.append(
            _box(start * WIDE, y, (end - start) * WIDE, ROW, *_styles(node, depth, end - start))
        )
        if letters >= 3:
            parts.append(_label(start * WIDE + 3, y + 12.5, node.name[:letters], style="frame"))
    return _svg(WIDE, height, "Flame graph", parts)


def sunburst(root: Flame) -> str:
    frames = [frame for frame in _frames(root) if 0 < frame[1] <= MAX_RINGS]
    centre = NARROW / 2
    ring = centre / (max((depth for _, depth, _, _ in frames), default=0) + 2)

    def at(radius: float, share: float) -> str:
        return f"{centre + radius * math.sin(share * math.tau):.1f} {centre - radius * math.cos(share * math.tau):.1f}"

    parts, names = [], []
    for node, depth, start, end in frames:
        inner, outer, end = ring * (depth + 1), ring * (depth + 2), min(end, start + 0.9999)
        large, (style, tip) = int(end - start > 0.5), _styles(node, depth, end - start)
        path = f"M{at(outer, start)}A{outer:.1f} {outer:.1f} 0 {large} 1 {at(outer, end)}L{at(inner, end)}A{inner:.1f} {inner:.1f} 0 {large} 0 {at(inner, start)}z"
        parts.append(f'<path d="{path}" class="{style}"><title>{text(tip)}</title></path>')
        if depth == 1 and end - start > 0.1:
            x, y = map(float, at(ring * 1.3, (start + end) / 2).split())
            names.append(_label(x, y + 4, node.name[:10], "middle", "name"))
    return _svg(NARROW, NARROW, "Sunburst", parts + names)
