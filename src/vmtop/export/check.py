"""`vmtop check`: the findings of some frames, as a Nagios plugin gives them."""

import json
from collections.abc import Iterable

from vmtop.errors import VmtopError
from vmtop.export.dump import records
from vmtop.export.episodes import Episodes
from vmtop.fields.findings import FINDINGS, UNCHECKED
from vmtop.fields.text import printable
from vmtop.model.events import CRITICAL
from vmtop.model.frame import Frame
from vmtop.sample.vms import VMS

STATUSES = ("OK", "WARNING", "CRITICAL", "UNKNOWN")
UNKNOWN = 3


def _line(text: str) -> str:
    """Nagios takes what follows a | for performance data."""
    return printable(text).replace("|", "¦") + "\n"


def check(frames: Iterable[Frame], as_json: bool) -> tuple[int, str]:
    """The exit status and the output."""
    episodes, last = Episodes(), None
    for frame in frames:
        episodes.take(frame.sample.wall_ns // 1000, last := frame)
    if last is None:
        raise VmtopError("there is no full interval to check")
    if (reading := last.sample.reading(VMS)).data is None:
        raise VmtopError(f"the VMs are not known: {reading.detail or reading.status}")
    rows = [episode.row for episode in episodes.worst_first()]
    code = 2 if any(row.severity == CRITICAL for row in rows) else 1 if rows else 0
    if as_json:
        found = {
            "findings": records(FINDINGS, rows),
            "unchecked": records(UNCHECKED, last.unchecked),
        }
        return code, json.dumps(
            {"status": STATUSES[code].lower(), "host": last.sample.host} | found
        ) + "\n"
    head = rows[0].summary if rows else f"no trouble found; VMs: {len(last.vms)}"
    text = (
        _line(f"VMTOP {STATUSES[code]} - {head}")[:-1]
        + f" | findings={len(rows)} vms={len(last.vms)}\n"
    )
    for row in rows:
        text += "\n" + _line(f"{row.severity} {row.kind}: {row.summary}")
        text += "".join(_line(f"  {fact}") for fact in (*row.facts, f"Next: {row.advice}"))
        text += f"  {printable(row.command)}\n"
    return code, text + "".join(
        _line(f"Not checked: {row.kinds} ({row.lacks})") for row in last.unchecked
    )


def failure(error: VmtopError, as_json: bool) -> tuple[int, str]:
    if as_json:
        return UNKNOWN, json.dumps(
            {"status": "unknown", "error": str(error), "findings": None}
        ) + "\n"
    return UNKNOWN, _line(f"VMTOP {STATUSES[UNKNOWN]} - {error}")
