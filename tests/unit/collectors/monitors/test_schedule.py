"""When a QEMU whose threads sleep is polled."""

import dataclasses

from msgspec.structs import replace

from vmtop.collectors.monitors.poll import PollResult
from vmtop.collectors.monitors.schedule import PollSchedule
from vmtop.collectors.vms.facts import ThreadFacts
from vmtop.collectors.vms.guest import Guests
from vmtop.sample.core import OK
from vmtop.sample.monitor import Monitor


async def test_a_new_image_is_followed_by_two_polls_and_no_more(host, monkeypatch):
    """The disk may be plugged in during the first, whose CPU time hides that of the command."""
    host.qemu(100, "db", "-drive", "file=/a.img")
    guest, guests = host.finder(monkeypatch)()["db"], Guests()
    host.write("proc/100/task/100/schedstat", "5000 0 1\n")
    guests.threads.claim().publish(guest.key, ThreadFacts(emulator_ns=5000))
    schedule, monitor = PollSchedule(guests), Monitor(OK)

    def polls(guest, seconds):
        found = []
        for now_ns in (second * 10**9 for second in seconds):
            if request := schedule.due(guest, monitor, now_ns, exits=False):
                schedule.record(guest, request, PollResult(monitor, now_ns), did_io=False)
                found.append(request.details)
        return found

    assert polls(guest, range(1000, 1060)) == [True]
    changed = dataclasses.replace(guest, vm=replace(guest.vm, buffered_images=("/b.img",)))
    assert polls(changed, range(1060, 1120)) == [True, True]
