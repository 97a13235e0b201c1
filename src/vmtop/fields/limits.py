"""Highlight thresholds. Findings do not use them."""

from collections.abc import Callable

from vmtop.fields.field import Level, Limits
from vmtop.model.events import CRITICAL, WARNING
from vmtop.model.net import verdicts
from vmtop.model.vms.states import DEAD_STATES
from vmtop.sample.core import ERROR, STALE

STEAL = Limits(10, 30)  # Guests notice when they lose a tenth of their CPU time.
LATENCY = Limits(20, 100)  # Slower than one seek of a spinning disk.
TAIL_LATENCY = Limits(100, 1000)
UTILISATION = Limits(90)  # Never critical: a parallel device may have spare capacity at 100%.
PRESSURE = Limits(10, 40)
EXITS = Limits(20_000, 200_000)  # An idle guest makes hundreds a second.
LOSS = Limits(1, 100)
FAILURES = Limits(0.1, 1)  # One failed write can make a guest's filesystem read-only.
THROTTLED = Limits(10, 50)
AT_LIMIT = Limits(90)
REMOTE_MEMORY = Limits(25)
SWAPPED = Limits(1 << 20)


def judge_state(state: str) -> Level:
    if state == "running":
        return Level.NORMAL
    return Level.CRITICAL if state in DEAD_STATES else Level.WARNING


def judge_status(status: str) -> Level:
    return Level.WARNING if status in (STALE, ERROR) else Level.NORMAL


def judge_severity(severity: str) -> Level:
    return {CRITICAL: Level.CRITICAL, WARNING: Level.WARNING}.get(severity, Level.NORMAL)


def judge_hop(verdict: str) -> Level:
    levels = {
        verdicts.CUT: Level.CRITICAL,
        verdicts.LOSSY: Level.WARNING,
        verdicts.DEGRADED: Level.WARNING,
    }
    return levels.get(verdict, Level.NORMAL)


def warn_of(*values: object) -> Callable[[object], Level]:
    return lambda value: Level.WARNING if value in values else Level.NORMAL


def judge_io_status(status: str) -> Level:
    return Level.NORMAL if status == "ok" else Level.CRITICAL


def judge_free(free_pct: float) -> Level:
    return Limits(90, 98)(100 - free_pct)
