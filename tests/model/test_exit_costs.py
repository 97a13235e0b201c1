"""The share of a vCPU's time that its exits take."""

import pytest

from tests.samples import SECOND, last_frame, process, sample
from vmtop.sample.exits import KvmCounters
from vmtop.sample.trace import ExitTimes, ExitTrace, Trace, VmExits
from vmtop.sample.vms import Processes, Vm, Vms

MS = 10**6


def frame_of(reasons, traced_ms=1000, counted=None, lost=0):
    """`reasons` has the count, the timed exits and their time, of one vCPU in one second."""

    def host(tick):
        times = {why: ExitTimes(*(tick * n for n in each)) for why, each in reasons.items()}
        exits = VmExits({why: each.count for why, each in times.items()}, threads={2: times})
        trace = ExitTrace(tick * SECOND, tick * traced_ms * MS, tick, tick * lost, {"k": exits})
        return sample(
            tick,
            vms=Vms({"k": Vm(1, "arm", "kvm", 1)}),
            threads=Processes({"k": process(tick * 0.9)}),
            ftrace=Trace(trace, None),
            debugfs=KvmCounters({"k": {"exits": tick * counted}} if counted else {}),
        )

    return last_frame(host(1), host(2))


def costs(frame):
    by_vm, by_vcpu = (
        {r.reason: r.cost_pct for r in rows} for rows in (frame.exits, frame.vcpu_exits)
    )
    assert by_vm == by_vcpu
    return by_vm


def test_exits_that_tracing_slows_are_not_multiplied_by_the_untraced_rate():
    """In 20 ms of windows, 80 exits took 160 µs each. Between windows they come much faster."""
    frame = frame_of({"DABT_LOW": (4000, 80, 80 * 160_000)}, traced_ms=20, counted=13_875)
    assert frame.exits[0].per_s == 13_875
    assert costs(frame) == {"DABT_LOW": pytest.approx(64)}


def test_an_exit_that_a_window_cuts_off_is_not_charged_in_full():
    frame = frame_of({"DABT_LOW": (1000, 10, 18 * MS)}, traced_ms=20)
    assert costs(frame) == {"DABT_LOW": pytest.approx(90)}


def test_the_time_that_a_vcpu_was_powered_off_is_no_cost_of_this_interval():
    frame = frame_of({"HVC64": (1, 1, 2220 * MS), "DABT_LOW": (1000, 1000, 50 * MS)})
    assert costs(frame) == {"HVC64": None, "DABT_LOW": pytest.approx(5)}


def test_a_long_halt_does_not_hide_the_cost_of_other_exits():
    frame = frame_of({"WFx": (1, 1, 9000 * MS), "DABT_LOW": (1000, 1000, 50 * MS)})
    assert costs(frame) == {"WFx": None, "DABT_LOW": pytest.approx(5)}


def test_exits_that_were_lost_cost_as_much_as_those_that_were_timed():
    frame = frame_of({"io": (10_000, 1000, 30 * MS)}, lost=9000)
    assert costs(frame) == {"io": pytest.approx(30)}
