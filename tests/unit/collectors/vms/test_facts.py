"""What collectors publish for each other is immutable, and has one writer."""

import dataclasses
import operator

import pytest

from tests.support.fake_host import stat_line
from vmtop.collectors.base import Unavailable
from vmtop.collectors.kvm.debugfs import DebugfsCollector
from vmtop.collectors.monitors.poll import PollRequest, PollResult
from vmtop.collectors.monitors.polled_vm import PolledVm
from vmtop.collectors.registry import later_collectors
from vmtop.collectors.vms import discovery, threads
from vmtop.collectors.vms.changes import Changes
from vmtop.collectors.vms.facts import FactTable, Roles, TraceCoverage
from vmtop.collectors.vms.guest import Guests
from vmtop.sample.core import OK, STALE
from vmtop.sample.monitor import Monitor
from vmtop.sample.vms import Drive
from vmtop.sample.wire.protocol import Settings


@pytest.fixture
def tick(host, monkeypatch):
    monkeypatch.setattr(discovery, "ROUND_S", 1e12)  # No periodic examination.
    host.qemu(10, "db")
    return host.finder(monkeypatch)


def tables_of(guests):
    return [value for value in vars(guests).values() if isinstance(value, FactTable)]


def test_published_facts_cannot_be_changed(tick):
    guest, guests = tick()["db"], tick.guests
    facts = guests.threads[guest.key]
    others = (guests.monitor(guest), guests.space[guest.key])
    for value in (guest, guest.config, facts, facts.roles, *others):
        for field in dataclasses.fields(value):
            assert not isinstance(getattr(value, field.name), dict | list | set), field.name
            with pytest.raises(dataclasses.FrozenInstanceError):
                setattr(value, field.name, None)
    for mapping in (guest.fds, guest.config.tap_macs, facts.roles.vcpus, *tables_of(guests)):
        with pytest.raises(TypeError):
            operator.setitem(mapping, "key", None)


def test_roles_do_not_follow_the_dict_that_they_were_made_from():
    roles = Roles(vcpus := {0: 12})
    vcpus[1] = 13
    assert roles.vcpus == {0: 12}


def test_each_table_has_exactly_one_writer(host, tick):
    later_collectors(Settings(), host.fs, tick.guests)
    tables = tables_of(tick.guests)
    assert tables
    for table in tables:
        with pytest.raises(RuntimeError, match="already has a writer"):
            table.claim()


def test_a_change_is_published_as_a_new_guest(host, tick):
    before = tick()["db"]
    listed = tick.guests.all
    tick()
    assert tick.guests.all is listed
    host.qemu(20, "db")
    tick()
    after = tick.guests.find(before.key)
    assert before.label == "db" != after.label
    assert after.vm is before.vm


def test_the_facts_of_a_vm_are_dropped_when_it_exits(host, tick):
    host.write("sys/kernel/debug/kvm/10-11/exits", "5\n")
    key, guests = tick()["db"].key, tick.guests
    debugfs = DebugfsCollector(host.fs, guests)
    debugfs.read()
    assert guests.threads[key].tids == {10, 11, 12}
    assert guests.debugfs_has_exits[key]
    host.end(10)
    tick()
    with pytest.raises(Unavailable):
        debugfs.read()
    assert [table[key] for table in tables_of(guests)] == [t["none"] for t in tables_of(guests)]


async def test_a_new_image_makes_discovery_read_the_fds_once(host, tick):
    vm = PolledVm(tick()["db"], tick.guests, tick.guests.qmp.claim())
    for time_ns, file in enumerate(("/a.img", "/b.img"), 1):
        monitor = Monitor(OK, "", "running", {"vda": Drive(file)})
        vm.succeed(PollRequest(exits=False, details=False), PollResult(monitor, time_ns))
    (host.root / "proc/10/fd/20").symlink_to("/b.img")
    assert tick()["db"].fds["20"] == "/b.img"
    (host.root / "proc/10/fd/21").symlink_to("/c.img")
    assert "21" not in tick()["db"].fds


def test_a_stale_monitor_triggers_one_scan_for_blocked_threads(host, tick, monkeypatch):
    monkeypatch.setattr(threads, "SCANNED_THREADS", 0)
    vm = PolledVm(tick()["db"], tick.guests, tick.guests.qmp.claim())
    host.write("proc/10/task/11/stat", stat_line(11, "call_rcu", "D"))
    assert not tick.threads("db").process.blocked
    vm.fail(STALE, "no answer")
    assert list(tick.threads("db").process.blocked) == [11]
    host.write("proc/10/task/12/stat", stat_line(12, "CPU 0/KVM", "D"))
    assert list(tick.threads("db").process.blocked) == [11]


def test_a_sampled_trace_does_not_replace_an_exact_count_of_exits(tick):
    guest, guests = tick()["db"], tick.guests

    def needs():
        return guests.needs_monitor_exits(guest), guests.needs_perf_exits(guest)

    assert needs() == (True, False)
    guests.ftrace_exits.claim().publish(guest.key, TraceCoverage.SAMPLED)
    assert needs() == (True, True)
    guests.bpf_exits.claim().publish(guest.key, TraceCoverage.COMPLETE)
    assert needs() == (False, False)


def test_changes_has_the_vms_with_new_facts_and_at_times_all(host, monkeypatch):
    for pid, name in ((10, "a"), (20, "b"), (30, "c")):
        host.qemu(pid, name)
    guests, table = Guests(), FactTable(0)
    guests.all = a, b, c = tuple(host.finder(monkeypatch)().values())
    changes, publisher = Changes(guests, table), table.claim()
    assert (changes.take(0), changes.take(1)) == ((a, b, c), ())
    publisher.publish(b.key, object())
    changes.look_again([c.key])
    assert (changes.take(2), changes.take(3), changes.take(5)) == ((b, c), (), (a, b, c))
    guests.all = a, c
    assert changes.has_all(changes.take(6))
