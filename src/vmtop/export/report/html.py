"""The report as one HTML page, with no scripts and no external resources."""

from collections.abc import Iterable, Iterator, Sequence
from importlib import resources

from vmtop import __version__
from vmtop.export.episodes import Episode
from vmtop.export.report import pictures
from vmtop.export.report.pictures import text
from vmtop.export.report.report_data import CHARTED, STORE_TROUBLE_TITLES, ReportData
from vmtop.fields.commands import pasteable
from vmtop.fields.field import Row, Table
from vmtop.fields.profile import LOCKS, SYMBOLS
from vmtop.fields.tables import TABLES

MAX_FINDINGS, TOP_ROWS = 50, 12
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def _table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ("".join(f"<td>{text(cell)}</td>" for cell in row) for row in rows)
    return f"<table><tr>{''.join(f'<th>{text(title)}</th>' for title in titles)}</tr>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def _top_rows(table: Table, rows: list[Row], names: Sequence[str]) -> str:
    fields = [table[name] for name in names]
    return _table(
        [f.title for f in fields],
        ([f.show(row) for f in fields] for row in table.sorted(rows)[:TOP_ROWS]),
    )


def _finding(data: ReportData, episode: Episode) -> str:
    row = episode.row
    undo = f"<p>To undo it:</p><pre>{text(pasteable(row.undo))}</pre>" if row.undo else ""
    return (
        f'<article class="{row.severity}"><small>{row.severity} · {row.kind} · {text(data.when(episode))}</small>'
        f"<h3>{text(row.summary)}</h3><ul>{''.join(f'<li>{text(fact)}</li>' for fact in row.facts)}</ul>"
        f"<p><b>Next:</b> {text(row.advice)}</p><pre>{text(pasteable(row.command))}</pre>{undo}</article>"
    )


def _charts(data: ReportData, table: str) -> Iterator[str]:
    """A VM or disk has the same colour in every chart."""
    weights = {
        name: sum(series.values()) for name, series in data.series[table, CHARTED[table][1]].items()
    }
    for field in CHARTED[table]:
        weights = {
            name: max(series.values()) / 1e12 for name, series in data.series[table, field].items()
        } | weights
    names = data.top_names(weights)
    for field in CHARTED[table]:
        found = data.series[table, field]
        lines = {colour: found[name] for colour, name in enumerate(names) if name in found}
        if any(any(series.values()) for series in lines.values()):
            legend = "".join(
                f'<span class="c{colour}">━ {text(names[colour])}</span> ' for colour in lines
            )
            caption = f"<b>{text(TABLES[table][field].title)}</b> {legend * (table != 'system')}"
            yield f"<figure><figcaption>{caption}</figcaption>{pictures.chart(data, TABLES[table][field], lines)}</figure>"


def _sections(data: ReportData) -> Iterator[str]:
    yield "<h2>Findings</h2>"
    episodes = data.episodes.worst_first()
    yield from (_finding(data, episode) for episode in episodes[:MAX_FINDINGS])
    yield (
        ""
        if any(each.row.is_trouble for each in episodes)
        else f"<article>{text(data.conclusion())}</article>"
    )
    yield f"<p>And {len(episodes) - MAX_FINDINGS} more.</p>" * (len(episodes) > MAX_FINDINGS)
    yield from (f'<p class="dim">{text(note)}</p>' for note in data.notes())
    yield f"<h2>Timeline</h2><figure>{pictures.timeline(data)}</figure>"
    if data.timed_marks:
        yield _table(
            ("TIME", "KIND", "WHAT"),
            ((data.format_time(p.time_us), p.mark.kind, p.mark.text) for p in data.timed_marks),
        )
    if troubles := data.store_troubles():
        yield "<h2>Stores that were not healthy</h2>"
        yield _table([title.upper() for title in STORE_TROUBLE_TITLES], troubles)
    for table in ("vms", "stores", "disks", "system"):
        if charts := "".join(_charts(data, table)):
            yield f'<h2>{TABLES[table].title} <small>the highest value at each time</small></h2><div class="grid">{charts}</div>'
    if names := data.top_names({name: counts.total() for name, counts in data.heatmaps.items()}):
        maps = (
            f"<figure><figcaption><b>{text(n)}</b></figcaption>{pictures.heatmap(data, data.heatmaps[n])}</figure>"
            for n in names
        )
        yield f'<h2>Latency <small>from issue to completion</small></h2><div class="grid">{"".join(maps)}</div>'
    for title, frame in data.profiles.values():
        yield f"<h2>Profile <small>{text(title)}</small></h2>"
        if frame.flame.samples:
            yield f'<figure>{pictures.flame_graph(frame.flame)}</figure><div class="grid"><figure>{pictures.sunburst(frame.flame)}</figure><div>'
            yield _top_rows(SYMBOLS, frame.symbols, ("share_pct", "cumulative_pct", "symbol"))
            yield (
                _top_rows(LOCKS, frame.locks, ("total_ms", "count", "site")) * bool(frame.locks)
                + "</div></div>"
            )


def write_report(data: ReportData) -> str:
    title = text(f"vmtop report on {data.last.sample.host}")
    style = resources.files(__package__).joinpath("page.css").read_text()
    head = (
        f'<!doctype html><html lang="en"><head><meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f'<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,"><title>{title}</title><style>{style}</style></head>'
        f'<body><h1>{title}</h1><p class="dim">{text(data.extent)} · VMs: {len(data.last.vms)} · vmtop {__version__}</p>'
    )
    return "\n".join([head, *filter(None, _sections(data)), "</body></html>\n"])
