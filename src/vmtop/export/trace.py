"""`vmtop trace`: a saved trace as a summary, as one timeline, or as JSON for Perfetto."""

import json
from collections.abc import Iterable, Iterator
from types import SimpleNamespace

from vmtop.errors import VmtopError
from vmtop.export.dump import aligned
from vmtop.fields.field import Field
from vmtop.fields.text import printable
from vmtop.fields.units import INTEGER, MICROSECONDS, MILLISECONDS, PERCENT, RATE, TEXT, Unit
from vmtop.tracefile import pairs
from vmtop.tracefile.reader import GUEST, HOST, Event
from vmtop.tracefile.summary import Clock, Row, why_untimed

MAX_EVENT_ROWS = 20
_PROCESSES = {HOST: 1, GUEST: 2}


def _fields(*columns: tuple[str, str, Unit]) -> list[Field]:
    return [Field(name, title, unit, 0, "") for name, title, unit in columns]


_COUNT = ("count", "COUNT", INTEGER)
_SHARES = (
    ("reason", "REASON", TEXT),
    _COUNT,
    ("share_pct", "SHARE%", PERCENT),
    ("per_s", "EXIT/s", RATE),
)
_TIMES = [
    (f"{name}_ms", name, MILLISECONDS) for name in ("min", "mean", "p50", "p90", "p99", "max")
]
_TABLES = {
    "exits": (
        "Exits",
        _fields(*_SHARES, ("mean_us", "EACH", MICROSECONDS), ("halt_us", "HALTED", MICROSECONDS)),
    ),
    "user_exits": ("Exits to QEMU", _fields(*_SHARES)),
    "disks": (
        "Block latency",
        _fields(("side", "SIDE", TEXT), ("device", "DEVICE", TEXT), _COUNT, *_TIMES),
    ),
    "events": ("Events", _fields(("event", "EVENT", TEXT), _COUNT)),
}


def summary_text(summary: Row) -> str:
    count, seconds = sum(row["count"] for row in summary["events"]), summary["duration_s"]
    head = f"{count:,} events" + ("" if seconds is None else f" in {seconds:.6g} s")
    head += f", {summary['lost_events']:,} lost" if summary["lost_events"] else ""
    head += (
        f"; lines not understood: {summary['skipped_lines']:,}" if summary["skipped_lines"] else ""
    )
    blocks = ["\n".join((head, *map(printable, summary["notes"])))]
    for name, (title, fields) in _TABLES.items():
        rows = summary[name][: MAX_EVENT_ROWS if name == "events" else None]
        if rows:
            blocks.append(f"{title}\n{aligned(fields, [SimpleNamespace(**row) for row in rows])}")
    return "\n\n".join(blocks) + "\n"


def timeline_text(events: Iterable[Event]) -> Iterator[str]:
    for event in events:
        time, side, line = event.time, event.side, event.line
        stamp = "-" if time is None else f"{time:.6f}" if isinstance(time, float) else time
        cpu = line.tracer if line.cpu is None else f"{line.cpu:03}"
        task = f"{line.task}-{line.tid}"
        yield printable(f"{stamp} {side:<5} {task:>24} [{cpu}] {line.event}: {line.text}") + "\n"


def chrome_json(events: Iterable[Event], clock: Clock) -> Iterator[str]:
    """The Trace Event Format. Exits are slices of their thread, and each request has a track."""
    separator = '{"displayTimeUnit":"ns","traceEvents":[\n'
    for record in _chrome_records(events, clock):
        yield separator + json.dumps(record, separators=(",", ":"))
        separator = ",\n"
    yield "\n]}\n"


def _chrome_records(events: Iterable[Event], clock: Clock) -> Iterator[Row]:
    pairer, named, origin = pairs.Pairer(), set[tuple[int, int | None]](), None

    def us(start: Event, end: Event) -> float:
        if end.time is None:
            raise VmtopError(why_untimed(end.line.tracer))
        if (found := clock.microseconds(pairs.elapsed(start, end))) is None:
            raise VmtopError("this trace counts in ticks; give their frequency with --tsc-khz")
        return found

    for number, event in enumerate(events):
        line, pid = event.line, _PROCESSES[event.side]
        origin = origin or event
        now_us, ids = us(origin, event), {"pid": pid, "tid": line.tid}
        for tid, what, name in ((None, "process", event.side), (line.tid, "thread", line.task)):
            if (pid, tid) not in named:
                named.add((pid, tid))
                yield ids | {"ph": "M", "name": f"{what}_name", "args": {"name": name}}
        name, text = pairs.qemu_event(line) or (line.event, line.text)
        yield ids | {"ph": "i", "s": "t", "ts": now_us, "name": name, "args": {"text": text}}
        if pair := pairer.take(event):
            began = ids | {
                "cat": pair.kind,
                "name": pair.name,
                "ts": us(origin, pair.start),
            }
            if pair.kind == pairs.EXIT:
                yield began | {"ph": "X", "dur": us(pair.start, event)}
            else:
                yield began | {"ph": "b", "id": number, "args": {"text": pair.start.line.text}}
                yield began | {"ph": "e", "id": number, "ts": now_us}
