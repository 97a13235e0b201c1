"""When a QEMU whose threads sleep is polled."""

import dataclasses

import pytest
from msgspec.structs import replace

from vmtop.collectors.monitors.poll import PollResult
from vmtop.collectors.monitors.schedule import PollSchedule
from vmtop.collectors.vms.facts import ThreadFacts
from vmtop.collectors.vms.guest import Guests
from vmtop.sample.core import OK
from vmtop.sample.monitor import Monitor


@pytest.fixture
def sleeper(host, monkeypatch):
    """A guest, and a function that gives the second and the request of each of its polls."""
    host.qemu(100, "db", "-drive", "file=/a.img")
    guest, guests = host.finder(monkeypatch)()["db"], Guests()
    host.write("proc/100/task/100/schedstat", "5000 0 1\n")
    guests.threads.claim().publish(guest.key, ThreadFacts(emulator_ns=5000))
    schedule, monitor = PollSchedule(guests), Monitor(OK)

    def polls(guest, seconds, **facts):
        found = {}
        for second in seconds:
            if request := schedule.due(guest, monitor, second * 10**9, exits=False):
                result = PollResult(monitor, second * 10**9, **facts)
                schedule.record(guest, request, result, did_io=False)
                found[second] = request
        return found

    return guest, polls


async def test_a_new_image_is_followed_by_two_polls_and_no_more(sleeper):
    """The disk may be plugged in during the first, whose CPU time hides that of the command."""
    guest, polls = sleeper
    assert [each.details for each in polls(guest, range(1000, 1060)).values()] == [True]
    changed = dataclasses.replace(guest, vm=replace(guest.vm, buffered_images=("/b.img",)))
    assert [each.details for each in polls(changed, range(1060, 1120)).values()] == [True, True]


async def test_a_guest_whose_io_stops_is_checked_once_for_its_balloon_report(sleeper):
    guest, polls = sleeper
    assert list(polls(guest, range(1000, 1060), report_overdue_in_s=4.5)) == [1000, 1005]
