"""The report as Markdown, for a ticket."""

import re
from collections.abc import Iterable, Iterator, Sequence

from vmtop.export.report.report_data import CHARTED, STORE_TROUBLE_TITLES, ReportData
from vmtop.fields.commands import pasteable
from vmtop.fields.profile import SYMBOLS
from vmtop.fields.tables import TABLES
from vmtop.fields.text import printable

MAX_FINDINGS, TOP_ROWS = 50, 10
_MARKUP = re.compile(r"[\\`*_\[\]<>|#&~@!$]")


def _text(words: object) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(str(words)))


def _table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(_text, row))} |" for row in (titles, *rows)]
    return "\n".join([lines[0], "|---" * len(titles) + "|", *lines[1:]])


def _peaks(data: ReportData, table: str) -> Iterator[str]:
    fields, series = [TABLES[table][name] for name in CHARTED[table]], data.series
    weights = {
        name: max(values.values())
        for field in reversed(fields)
        for name, values in series[table, field.id].items()
    }
    rows = [
        [
            name,
            *(
                f.unit.show(max(series[table, f.id].get(name, {}).values(), default=None))
                for f in fields
            ),
        ]
        for name in data.top_names(weights, TOP_ROWS)
    ]
    if rows:
        yield from (
            f"## {TABLES[table].title}, at their highest",
            _table(["", *(f.title for f in fields)], rows),
        )


def _blocks(data: ReportData) -> Iterator[str]:
    yield from (
        f"# vmtop report on {_text(data.last.sample.host)}",
        _text(data.extent),
        "## Findings",
    )
    episodes = data.episodes.worst_first()
    for episode in episodes[:MAX_FINDINGS]:
        row = episode.row
        yield from (
            f"### {row.kind} ({row.severity}), {data.when(episode)}",
            f"**{_text(row.summary)}**",
        )
        yield "\n".join(f"- {_text(fact)}" for fact in row.facts)
        yield from (f"Next: {_text(row.advice)}", f"    {pasteable(row.command)}")
        if row.undo:
            yield from ("To undo it:", f"    {pasteable(row.undo)}")
    if not any(episode.row.is_trouble for episode in episodes):
        yield _text(data.conclusion())
    yield from map(_text, data.notes())
    if data.timed_marks:
        yield from (
            "## Timeline",
            _table(
                ("Time", "What"),
                ((data.format_time(p.time_us), p.mark.text) for p in data.timed_marks),
            ),
        )
    if troubles := data.store_troubles():
        yield from ("## Stores that were not healthy", _table(STORE_TROUBLE_TITLES, troubles))
    yield from (*_peaks(data, "vms"), *_peaks(data, "stores"), *_peaks(data, "disks"))
    for title, frame in data.profiles.values():
        fields = [SYMBOLS[name] for name in ("symbol", "share_pct", "cumulative_pct", "owner")]
        rows = ([field.show(row) for field in fields] for row in frame.symbols[:TOP_ROWS])
        yield from ("## Profile", _text(title), _table([field.title for field in fields], rows))


def write_report(data: ReportData) -> str:
    return "\n\n".join(_blocks(data)) + "\n"
