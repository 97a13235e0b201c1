"""The probes keep to their budget, and patch the kernel's code only when gating costs too much."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vmtop.collectors.tracing.bpf import probes
from vmtop.collectors.tracing.bpf.block import BlockProbes
from vmtop.collectors.tracing.bpf.module import Links
from vmtop.collectors.tracing.bpf.probes import Demand, plan_windows
from vmtop.collectors.tracing.bpf.tallies import Kind, Tally, grouped
from vmtop.collectors.tracing.totals.owners import Owners
from vmtop.collectors.vms.guest import Guests

BUDGET, SWITCH_S, MIN_WINDOW_S = 0.0075, 0.0005, 0.01
SDA, SDB = 8 << 20, 8 << 20 | 16


@given(st.floats(0.008, 1.5), st.floats(0, 0.02), st.floats(0.1, 0.7))
def test_a_plan_costs_no_more_than_the_budget(counting, reading, gated_share):
    demand = Demand(counting, reading, counting * gated_share)
    plan = plan_windows(demand, BUDGET, SWITCH_S, MIN_WINDOW_S)
    between = demand.gated if plan.is_gated else SWITCH_S / plan.period_s
    assert plan.share * demand.whole + between <= BUDGET * 1.0001
    assert plan.share * plan.period_s >= MIN_WINDOW_S * 0.9999


@pytest.mark.parametrize(("gated", "expected"), [(0.004, (1.0, True)), (0.04, (2.0, False))])
def test_programs_are_detached_only_if_gating_does_not_fit(gated, expected):
    assert plan_windows(Demand(gated * 3, 0, gated), BUDGET, SWITCH_S, MIN_WINDOW_S)[1:] == expected


class Flights:
    def __init__(self):
        self.devices = []

    def items(self, remove=False):
        found = [((n,), (0, device, 0, 0, 1)) for n, device in enumerate(self.devices)]
        self.devices = [] if remove else self.devices
        return found


class Enough(Exception):
    pass


class Module:
    """Events come at a fixed rate while the gate is open. The fourth window ends the test."""

    def __init__(self, events_per_s=0):
        self.attachments = self._windows = self._events = self._opened_ns = 0
        self.flights, self._rate = Flights(), events_per_s

    def attach(self):
        self.attachments += 1
        return Links()

    def set(self, _, opened_ns):
        self._events, self._opened_ns = self.count(_), opened_ns
        self._windows += bool(opened_ns)
        if self._windows == 4:
            raise Enough

    def count(self, _):
        open_ns = probes.time.monotonic_ns() - self._opened_ns if self._opened_ns else 0
        return self._events + open_ns * self._rate // 10**9

    def map(self, name, *_):
        return self.flights if name == "flights" else Flights()

    def take(self):
        return []


@pytest.mark.parametrize(("iops", "attachments"), [(4_400, 1), (1_000_000, 4)])
async def test_a_million_requests_a_second_are_sampled_detached(
    monkeypatch, host, iops, attachments
):
    for name in ("PERIOD_S", "DETACHED_PERIOD_S", "MAX_PERIOD_S"):
        monkeypatch.setattr(probes, name, 0.1)
    block = BlockProbes(module := Module(iops), BUDGET, Owners(host.fs, Guests()))
    with pytest.raises(Enough):
        await asyncio.wait_for(block.run(), 60)
    assert (module.attachments, block.plan.share < 1) == (attachments, True)
    assert block.sampling().startswith("sampling block requests")


async def test_a_window_is_scaled_up_unless_its_slowest_requests_were_missed(host):
    block = BlockProbes(module := Module(), BUDGET, Owners(host.fs, Guests()))
    module.flights.devices = [SDB]
    await block.before_detaching(0)
    tallies = [Tally(Kind.DEVICE, 0, each, 80, 5, 5000, 1000, 0, b"") for each in (SDA, SDB)]
    block.account(tallies, open_ns=10**8, covered_ns=10**9)
    trace = block.snapshot()
    assert (list(trace.devices), trace.covered_ns) == (["8:0"], 10**9)
    assert (trace.devices["8:0"].buckets, trace.devices["8:0"].sampled) == ({80: 50}, True)


def test_the_buckets_of_one_histogram_are_grouped():
    rows = (7, 30, 2, 100, 60, b""), (8, 30, 1, 9, 9, b"b"), (7, 20, 1, 5, 5, b"a")
    tallies = [
        Tally(Kind.HOST, who, SDA, b, n, ns, most, n, comm) for who, b, n, ns, most, comm in rows
    ]
    assert [group[1:] for group in grouped(tallies)] == [
        (7, SDA, ((20, 30), (1, 2), 105, 60), 3, b"a"),
        (8, SDA, ((30,), (1,), 9, 9), 1, b"b"),
    ]
