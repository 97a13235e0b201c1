"""The share of a vCPU's time that its exits take."""

import pytest

from tests.support.samples import SECOND, last_frame, process, sample
from vmtop.sample.exits import KvmCounters
from vmtop.sample.trace import ExitTimes, ExitTrace, Trace, VmExits
from vmtop.sample.vms import Processes, Vm, Vms

MS = 10**6


def frame_of(reasons, traced_ms=1000, counted=None, lost=0):
    """`reasons` has the count, the timed exits and their time, of one vCPU in one second.

    That vCPU spends 30% of it in the guest, 60% in the host, and 5% waiting for a CPU.
    """

    def host(tick):
        times = {why: ExitTimes(*(tick * n for n in each)) for why, each in reasons.items()}
        exits = VmExits({why: each.count for why, each in times.items()}, threads={2: times})
        trace = ExitTrace(tick * SECOND, tick * traced_ms * MS, tick, tick * lost, {"k": exits})
        return sample(
            tick,
            vms=Vms({"k": Vm(1, "arm", "kvm", 1)}),
            threads=Processes({"k": process(tick * 0.9, tick * 0.05, tick * 0.3)}),
            ftrace=Trace(trace, None),
            debugfs=KvmCounters({"k": {"exits": tick * counted}} if counted else {}),
        )

    return last_frame(host(1), host(2))


def costs(frame):
    return {row.reason: row.cost_pct for row in frame.exits}


def test_where_tracing_slows_the_exits_the_vcpus_own_clock_gives_their_cost():
    """Inside windows an exit takes 160 µs. At the rate between windows, that would be 222%."""
    frame = frame_of({"DABT_LOW": (4000, 80, 80 * 160_000)}, traced_ms=20, counted=13_875)
    assert frame.exits[0].per_s == 13_875
    assert costs(frame) == {"DABT_LOW": pytest.approx(65)}


def test_reasons_share_that_cost_by_their_traced_times():
    frame = frame_of({"DABT_LOW": (9000, 90, 18 * MS), "SYS64": (9000, 90, 4_500_000)}, 20)
    assert costs(frame) == pytest.approx({"DABT_LOW": 52, "SYS64": 13})
    assert [row.cost_pct for row in frame.vcpu_exits] == pytest.approx([52, 13])


def test_a_window_that_sees_too_few_exits_does_not_lower_their_cost():
    frame = frame_of({"npf": (4000, 80, 80 * 90_000)}, traced_ms=20, counted=7000)
    assert costs(frame) == {"npf": pytest.approx(63)}


def test_one_preempted_exit_does_not_stand_for_all_of_its_reason():
    frame = frame_of({"npf": (7000, 110, 110 * 90_000), "interrupt": (170, 1, 4 * MS)}, 20)
    assert costs(frame) == {"npf": pytest.approx(63), "interrupt": None}


def test_the_time_that_a_vcpu_was_powered_off_is_no_cost_of_this_interval():
    frame = frame_of({"HVC64": (1, 1, 2220 * MS), "DABT_LOW": (1000, 1000, 50 * MS)})
    assert costs(frame) == {"HVC64": None, "DABT_LOW": pytest.approx(5)}


def test_a_long_halt_does_not_hide_the_cost_of_other_exits():
    frame = frame_of({"WFx": (1, 1, 9000 * MS), "DABT_LOW": (1000, 1000, 50 * MS)})
    assert costs(frame) == {"WFx": None, "DABT_LOW": pytest.approx(5)}


def test_exits_that_were_lost_cost_as_much_as_those_that_were_timed():
    frame = frame_of({"io": (10_000, 1000, 30 * MS)}, lost=9000)
    assert costs(frame) == {"io": pytest.approx(30)}
