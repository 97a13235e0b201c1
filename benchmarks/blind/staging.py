"""Stages a draw under a recording vmtop, and notes what was done and how the guests' work went."""

import statistics
import time
from pathlib import Path

import msgspec

from benchmarks.blind import draws
from benchmarks.blind.draws import Draw, Staged
from tests.support import guests
from tests.support.core import Lab, end

CALM_S = 8  # Of work before the fault, from which the guests' usual speed is taken.
RAMP_S, BEFORE_S, BURSTS = 16, 4, 4
RAMP_STEPS = 8
STEADY_S = 15  # More calm, after which vmtop takes a steady load for one.


class Truth(msgspec.Struct):
    """Times are in seconds since 1970, by the staged host's clock."""

    onset_s: float
    due_s: float  # When the fault should have been named.
    end_s: float
    culprits: list[str]
    speeds: dict[str, float]  # Each working guest's speed in the incident, relative to before.
    part: str = ""


def stage(draw: Draw, directory: Path, crowd: int = 0) -> None:
    """Among a `crowd` of other busy guests, vmtop queries the draw's own less often."""
    with Lab() as lab:
        for number in range(crowd):
            guests.disk_guest(lab, f"other{number}", guests.boot_disk(lab, "read", hz=19))
        host = draw.case.stage(lab, draw)
        tenants = host.workers

        def speeds_during(work) -> list[float]:
            began_s, before = time.monotonic(), [tenant.rounds() for tenant in tenants]
            work()
            done = (tenant.rounds() - was for tenant, was in zip(tenants, before, strict=True))
            return [rounds / (time.monotonic() - began_s) for rounds in done]

        file = directory / f"{draw.seed}.vmtop"
        recorder = None if draw.shape == draws.BEFORE else host.record(lab, file)
        if crowd and recorder:
            time.sleep(STEADY_S)
        # A host that has run for long has mostly healthy requests in its lifetime counters.
        calm = [
            speeds_during(lambda: time.sleep(1)) for _ in range(CALM_S * (1 if recorder else 3))
        ]
        # The median leaves out the seconds in which programs still start.
        usual = map(statistics.median, zip(*calm, strict=True))
        if recorder is None:
            host.turn(1)
            time.sleep(BEFORE_S)
            recorder = host.record(lab, file)
        onset_s, due_s = recorder.began_s if draw.shape == draws.BEFORE else host.now_s(), 10.0
        if draw.shape == draws.BURSTS:
            due_s = 2 * draw.period_s + draw.burst_s + 2
            speeds = speeds_during(lambda: _bursts(host, draw))
        else:
            for step in range(RAMP_STEPS if draw.shape == draws.RAMP else 0):
                host.turn((step + 1) / RAMP_STEPS)
                time.sleep(RAMP_S / RAMP_STEPS)
                due_s += RAMP_S / RAMP_STEPS
            if draw.shape == draws.STEP:
                host.turn(1)
            speeds = speeds_during(lambda: time.sleep(host.incident_s))
        end_s = host.now_s()
        end(recorder.process)
        host.turn(0)
    ratios = {t.name: now / was for t, now, was in zip(tenants, speeds, usual, strict=True)}
    truth = Truth(onset_s, onset_s + due_s, end_s, host.culprits(), ratios, host.part)
    (directory / f"{draw.seed}.json").write_bytes(msgspec.json.encode(truth))


def _bursts(host: Staged, draw: Draw) -> None:
    for _ in range(BURSTS):
        host.turn(1)
        time.sleep(draw.burst_s)
        host.turn(0)
        time.sleep(draw.period_s - draw.burst_s)
