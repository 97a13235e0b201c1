"""Trouble that comes in bursts, drifts, or lasts for a long time."""

import pytest

from tests.support.loads import Work, diagnosed, host_samples, troubles, verdicts

CALM = {"db": (100, 0.5), "backup": (0, 0)}
FROZEN = {"db": (50, 20), "backup": (0, 0)}  # One request waited for a second.
FLOODED = {"db": (30, 30), "backup": (600, 40, 65536)}


def run(seconds, store="ceph"):
    return diagnosed(host_samples(seconds, store))


def events(frames):
    return [event.kind for frame in frames for event in frame.finding_events]


@pytest.mark.parametrize("period_s", [4, 7, 30])
def test_a_freeze_that_recurs_is_one_finding_from_its_third_burst(period_s):
    frames = run([CALM] * 8 + ([FROZEN] + [CALM] * (period_s - 1)) * 6)
    third = 8 + 2 * period_s
    assert [bool(frame.findings) for frame in frames] == [n >= third for n in range(len(frames))]
    (finding,) = frames[-1].findings
    assert (finding.period_s, finding.duration_s) == (period_s, 6 * period_s)
    assert finding.summary.endswith(f"It recurs every {period_s}s.")
    assert events(frames) == ["finding"]


@pytest.mark.parametrize("store", ["sda", "ceph"])
def test_a_job_that_comes_in_bursts_keeps_its_culprit_between_them(store):
    frames = run([CALM] * 8 + ([FLOODED] * 2 + [CALM] * 10) * 5, store)
    assert all(verdicts(frame) == [("disk-neighbour", "db", "backup")] for frame in frames[32:])


def test_a_period_may_be_minutes_long():
    frames = run([CALM] * 8 + ([FLOODED] * 15 + [CALM] * 285) * 3)
    assert frames[-1].findings[0].period_s == 300


def test_a_recurrence_ends_when_a_burst_is_overdue():
    frames = run([CALM] * 8 + ([FROZEN] + [CALM] * 9) * 4 + [CALM] * 10)
    assert (bool(frames[47].findings), frames[-1].findings) == (True, [])
    assert events(frames) == ["finding", "finding-ended"]


def test_rare_blips_are_no_recurrence():
    assert not troubles(run([CALM] * 8 + ([FROZEN] + [CALM] * 99) * 4))


def test_a_slow_drift_does_not_become_the_usual():
    ramp = [{"db": (100, 0.5 * 1.005**second)} for second in range(600)]
    frames = run([{"db": (100, 0.5)}] * 10 + ramp)
    assert verdicts(frames[-1]) == [("disk-slow", "db", None)]
    assert events(frames) == ["finding"]


def test_a_long_incident_does_not_end_by_itself_and_knows_its_duration():
    mild = {"db": (100, 4), "backup": (600, 5, 65536)}
    frames = run([CALM] * 8 + [mild] * 700)
    (finding,) = frames[-1].findings
    assert (finding.culprit, finding.duration_s) == ("backup", 700)
    assert finding.since_us == frames[8].sample.wall_ns // 1000
    assert "(usually 500us)" in finding.summary
    assert events(frames) == ["finding"]


@pytest.mark.parametrize(("steal", "expected"), [(0.2, [("cpu-starved", "db", None)]), (0.08, [])])
def test_a_steady_fifth_of_steal_matters(steal, expected):
    assert verdicts(run([{"db": Work(0, 0, steal=steal)}] * 10)[-1]) == expected


def test_vms_that_start_and_stop_raise_nothing():
    seconds = []
    for number in range(8):
        starting = {"db": Work(100, 0.5, steal=0.5), f"job-{number}": (300, 0.5)}
        seconds += [starting] * 2 + [starting | {"db": (100, 0.5)}] * 4 + [{"db": (100, 0.5)}] * 2
    assert not troubles(run([{"db": (100, 0.5)}] * 8 + seconds))
