"""`vmtop check`: the verdict on a host or a fleet, in the format of a Nagios plugin."""

import json
from collections.abc import Iterator, Mapping

from vmtop.diagnosis.blind_spots import unchecked_vms
from vmtop.diagnosis.caveats import caveats_of, red_cells
from vmtop.export.dump import records
from vmtop.export.notes import notes
from vmtop.export.review import Review
from vmtop.fields.commands import pasteable
from vmtop.fields.findings import FINDINGS, UNCHECKED
from vmtop.fields.tables import TABLES
from vmtop.fields.text import printable
from vmtop.model.events import CRITICAL
from vmtop.sample.labels import name_of

STATUSES = ("OK", "WARNING", "CRITICAL", "UNKNOWN")
OK, UNKNOWN = 0, 3
_WORST_FIRST = (2, 1, UNKNOWN, OK)


class _Result:
    def __init__(self, review: Review) -> None:
        self.last, self.verdict, self.seconds = review.last, review.verdict(), review.seconds
        self.rows = [episode.row for episode in review.episodes.worst_first()]
        self.vms = len(self.last.vms) if self.last else 0
        self.unchecked = unchecked_vms(self.last) if self.last else []
        self.trouble = [row for row in self.rows if row.is_trouble]
        self.red = red_cells(self.last, TABLES) if self.last and not self.trouble else []
        self.muted = self.last.muted if self.last else 0
        if self.trouble:
            self.code = 2 if any(row.severity == CRITICAL for row in self.rows) else 1
        else:
            self.code = UNKNOWN if self.verdict.doubts else OK

    def summary(self) -> str:
        if self.trouble:
            return self.rows[0].summary
        if self.verdict.doubts:
            return str(self.verdict.doubts[0])
        caveats = caveats_of(self.last, TABLES) if self.last else ""
        counts = (("info", len(self.rows)), ("muted", self.muted))
        others = (f"{name}: {count}" for name, count in counts if count)
        parts = ("no trouble found", f"VMs: {self.vms}", *others, caveats)
        return "; ".join(filter(None, parts))

    def details(self) -> Iterator[str]:
        for row in self.rows:
            yield from ("", f"{row.severity} {row.kind}: {row.summary}")
            yield from (f"  {fact}" for fact in (*row.facts, f"Next: {row.advice}"))
            yield f"  {pasteable(row.command, banned='|')}"
            if row.undo:
                yield from ("  To undo it:", f"  {pasteable(row.undo, banned='|')}")
        if self.last or len(self.verdict.doubts) > 1:
            yield from notes(self.verdict, self.last)

    def as_json(self) -> dict[str, object]:
        record: dict[str, object] = {"status": STATUSES[self.code].lower()}
        if self.code == UNKNOWN:
            record["error"] = self.summary()
        record["reasons"] = [doubt._asdict() for doubt in self.verdict.doubts]
        if (last := self.last) is None:
            return record | {"findings": None}
        return record | {
            "host": last.sample.host,
            "seconds": round(self.seconds, 3),
            "findings": records(FINDINGS, self.rows),
            "unchecked": records(UNCHECKED, last.unchecked),
            "unchecked_vms": [
                {
                    "name": name_of(vm.name),
                    "key": vm.key,
                    "pid": vm.pid,
                    "kinds": row.kinds,
                    "lacks": row.lacks,
                }
                for row in last.unchecked
                for keys in [set(row.vm_keys)]
                for vm in self.unchecked
                if vm.key in keys
            ],
            "red_cells": self.red,
            "muted": self.muted,
        }


def _escape(text: str) -> str:
    """Nagios reads anything after a | on any line as performance data."""
    return printable(text).replace("|", "¦")


def _json(record: Mapping[str, object]) -> str:
    return json.dumps(record).replace("|", "\\u007c") + "\n"


def _text(code: int, summary: str, results: list[_Result], details: Iterator[str]) -> str:
    head = _escape(f"VMTOP {STATUSES[code]} - {summary}")
    findings, vms = sum(len(each.trouble) for each in results), sum(each.vms for each in results)
    if code != UNKNOWN:  # A graph must not show 0 findings when the number is unknown.
        head += f" | findings={findings} vms={vms}"
    return "".join(f"{line}\n" for line in (head, *map(_escape, details)))


def of_host(review: Review, as_json: bool) -> tuple[int, str]:
    """Returns the exit status and the output."""
    result = _Result(review)
    if as_json:
        return result.code, _json(result.as_json())
    return result.code, _text(result.code, result.summary(), [result], result.details())


def of_fleet(reviews: Mapping[str, Review], as_json: bool) -> tuple[int, str]:
    """Returns the exit status of the worst host, and the output."""
    unsorted = ((host, _Result(review)) for host, review in reviews.items())
    results = dict(sorted(unsorted, key=lambda each: _WORST_FIRST.index(each[1].code)))
    name, worst = next(iter(results.items()))
    if as_json:
        found = [
            {"host": host} | record
            for host, result in results.items()
            for record in records(FINDINGS, result.rows)
        ]
        hosts = {host: result.as_json() for host, result in results.items()}
        status = STATUSES[worst.code].lower()
        return worst.code, _json({"status": status, "findings": found, "hosts": hosts})

    def details() -> Iterator[str]:
        for host, result in results.items():
            yield from ("", f"{host}: {STATUSES[result.code]} - {result.summary()}")
            yield from result.details()

    summary = f"no trouble found; hosts: {len(results)}"
    summary = summary if worst.code == OK else f"{name}: {worst.summary()}"
    return worst.code, _text(worst.code, summary, list(results.values()), details())
