"""On a host with many busy VMs, those whose load is light and steady are polled in turn."""

import asyncio
from collections import Counter

import pytest

from vmtop.collectors.monitors import collector
from vmtop.collectors.monitors.poll import PollResult
from vmtop.collectors.vms.facts import ThreadFacts
from vmtop.collectors.vms.guest import Guests
from vmtop.sample.core import OK
from vmtop.sample.monitor import DriveCounters, Monitor
from vmtop.sample.vms import Process
from vmtop.sample.wire.protocol import Request

MS = 10**6
USUAL = {"requests": 20, "wait_ms": 20, "cpu_ms": 20}  # In each second.


class Polls(collector.MonitorCollector):
    def __init__(self, host, monkeypatch, count):
        for number in range(count):
            host.qemu(100 + 10 * number, f"vm{number}")
        self.by_name, guests = host.finder(monkeypatch)(), Guests()
        super().__init__(host.fs, guests, guests.qmp.claim(), False, concurrency=8)
        self._host, self._now_ns = host, 1000 * 10**9
        self._threads, self._checked = guests.threads.claim(), guests.threads_checked_ns.claim()
        self._totals, self._polled = {name: Counter() for name in self.by_name}, set()
        monkeypatch.setattr(collector.time, "monotonic_ns", lambda: self._now_ns)

    async def query(self, guest, _):
        self._polled.add(guest.vm.name)
        totals = self._totals[guest.vm.name]
        values = dict.fromkeys(DriveCounters.__struct_fields__, 0)
        values |= {"reads": totals["requests"], "read_ns": totals["wait_ms"] * MS}
        monitor = Monitor(OK, state="running", io={"vda": DriveCounters(**values)})
        return PollResult(monitor, self._now_ns)

    async def ticks(self, count, **unusual):
        """How often each VM is polled. `unusual` has what vm0 does differently."""
        polls = Counter()
        for _ in range(count):
            self._now_ns, self._polled = self._now_ns + 10**9, set()
            for name, guest in self.by_name.items():
                self._totals[name].update(USUAL | (unusual if name == "vm0" else {}))
                run_ns, pid = round(self._totals[name]["cpu_ms"] * MS), guest.vm.pid
                self._host.write(f"proc/{pid}/task/{pid}/schedstat", f"{run_ns} 0 1\n")
                self._threads.publish(guest.key, ThreadFacts(Process("S", 0), emulator_ns=run_ns))
                self._checked.publish(guest.key, self._now_ns)
            await self.poll(list(self.by_name.values()))
            await asyncio.gather(*(vm.call for vm in self._vms.values() if vm.call))
            polls.update(self._polled)
        return polls


@pytest.fixture
async def busy(host, monkeypatch):
    await (polls := Polls(host, monkeypatch, 18)).ticks(4)
    return polls


async def test_a_few_busy_vms_are_polled_in_every_tick(host, monkeypatch):
    assert set((await Polls(host, monkeypatch, 6).ticks(8)).values()) == {8}


async def test_many_steady_vms_are_each_polled_every_five_seconds(host, monkeypatch):
    await (polls := Polls(host, monkeypatch, 20)).ticks(4)
    assert list((await polls.ticks(10)).values()) == [2] * 20


async def test_what_seldom_changes_is_read_less_often_only_while_a_vm_takes_turns(busy):
    def interval(name):
        return busy._guests.monitor(busy.by_name[name]).stretched(4)

    assert (interval("vm0"), interval("vm1")) == (16, 16)
    await busy.ticks(6, wait_ms=800)
    assert (interval("vm0"), interval("vm1")) == (4, 16)


@pytest.mark.parametrize("change", [{"wait_ms": 800}, {"requests": 200}])
async def test_a_vm_whose_load_has_changed_is_polled_in_every_tick(busy, change):
    await busy.ticks(5, **change)
    assert (await busy.ticks(6, **change))["vm0"] == 6


async def test_a_vm_without_requests_does_not_wait_when_it_is_due(busy):
    await busy.ticks(20, requests=0, wait_ms=0)
    assert not busy._vms[busy.by_name["vm0"].key].schedule.is_steady(busy.by_name["vm0"])


async def test_a_burst_of_qemus_cpu_time_is_followed_by_a_poll_at_once(busy):
    while not (await busy.ticks(1))["vm0"]:
        pass
    assert (await busy.ticks(1, cpu_ms=200))["vm0"] == 1


@pytest.mark.parametrize("why", ["focus", "suspects"])
async def test_a_vm_that_someone_looks_at_is_polled_in_every_tick(busy, why):
    key = busy.by_name["vm0"].key
    busy.handle_request(Request(**{why: key if why == "focus" else (key,)}))
    assert (await busy.ticks(6))["vm0"] == 6


async def test_a_freeze_of_a_light_vm_is_followed_closely(host, monkeypatch):
    monkeypatch.setitem(USUAL, "cpu_ms", 2)
    await (busy := Polls(host, monkeypatch, 18)).ticks(4)
    while not (await busy.ticks(1))["vm0"]:
        pass
    assert (await busy.ticks(1))["vm0"] == 0
    assert (await busy.ticks(2, requests=0, wait_ms=0, cpu_ms=0.3))["vm0"] == 2
    assert (await busy.ticks(3, cpu_ms=1))["vm0"] == 3
