"""Parses one line of a trace, by its format rather than by the version of the tracer."""

import re
from datetime import UTC, datetime
from typing import NamedTuple

MAX_LINE = 4096
MARK = "tracing_mark_write"
QEMU_LOG = None  # The `cpu` of a line from QEMU's log.

_FTRACE = re.compile(
    r"(?:[\w./-]{1,64}:\s)??\s*(?P<task>\S.{0,63}?|)-(?P<tid>\d{1,10})\s+"
    r"(?:\(\s*[\d-]+\)\s+)?\[(?P<cpu>\d{1,5})\]\s*(?:[\w.]{4,6}\s+)?"
    r"(?P<time>\d{1,20}(?:\.\d{1,9})?):\s+(?P<event>\w+):\s*(?P<text>.*)"
)
_QEMU = re.compile(
    r"(?:(?P<tid>\d{1,10})@(?P<time>\d{1,12}\.\d{1,9}):|(?P<iso>\d{4}-\d\d-\d\dT[\d:.]{8,18})Z )"
    r"(?P<event>[a-z]\w*_\w+)(?: (?P<text>.*))?"
)
_LOST = re.compile(r"CPU:\s*\d+ \[(?:LOST )?(?:(\d{1,18}) )?EVENTS(?: DROPPED)?\]")
_EXIT = re.compile(
    r"(?:vcpu \d+ )?reason (.+?)(?: rip |$)|(?:TRAP: )?HSR_EC: \w+ \((\w+)\)|(\w+): HSR_EC"
)
_USER_EXIT = re.compile(r"reason (?:KVM_EXIT_)?(\w+)")
BLOCK_REQUEST = re.compile(
    r"(?P<device>\d+,\d+) (?P<flags>\w+) (?:\d+ (?=\())?(?:\([^)]*\) )?"
    r"(?P<sector>\d{1,20}) \+ (?P<sectors>\d{1,10})"
)


class Line(NamedTuple):
    time: float | int  # Seconds; or an integer of ticks, from a clock such as x86-tsc.
    cpu: int | None
    tid: int
    task: str
    event: str
    text: str


def parse_line(text: str) -> Line | None:
    text = text[:MAX_LINE].rstrip()
    if match := _FTRACE.fullmatch(text):
        task, tid, cpu, time, event, rest = match.groups()
        if event == "print" and rest.startswith(f"{MARK}:"):  # As trace-cmd writes it.
            event, rest = MARK, rest[len(MARK) + 1 :].lstrip()
        return Line(
            float(time) if "." in time else int(time), int(cpu), int(tid), task, event, rest
        )
    if match := _QEMU.fullmatch(text):
        try:
            iso = match["iso"] and datetime.fromisoformat(match["iso"]).replace(tzinfo=UTC)
        except ValueError:
            return None
        seconds, tid = iso.timestamp() if iso else float(match["time"]), int(match["tid"] or 0)
        return Line(seconds, QEMU_LOG, tid, "qemu", match["event"], match["text"] or "")
    return None


def lost_in(text: str) -> int:
    match = _LOST.match(text)
    return int(match[1] or 1) if match else 0


def exit_reason(line: Line) -> str:
    if line.event == "kvm_userspace_exit":
        match = _USER_EXIT.match(line.text)
        return match[1].lower() if match else "unknown"
    match = _EXIT.match(line.text)
    return next(filter(None, match.groups())) if match else "unknown"
