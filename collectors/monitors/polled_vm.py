"""The state of one VM's monitor: its last result or failure, and the facts derived from them."""

import asyncio
import dataclasses

from msgspec.structs import replace

from vmtop.collectors.base import STALE_AFTER_NS
from vmtop.collectors.monitors.poll import PollRequest, PollResult
from vmtop.collectors.monitors.schedule import PollSchedule
from vmtop.collectors.vms.facts import Devices, MonitorFacts, Publisher
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.sample.core import OK, STALE, STARTING
from vmtop.sample.monitor import IO_ERROR, NO_SPACE, Monitor
from vmtop.sample.vms import Vm


class PolledVm:
    def __init__(self, guest: Guest, guests: Guests, publisher: Publisher[MonitorFacts]) -> None:
        self.guest, self._guests, self._publisher = guest, guests, publisher
        self.schedule = PollSchedule(guests)
        self.monitor = Monitor(STARTING)
        self.fix = ""
        self.call: asyncio.Task[None] | None = None  # At most one is in flight.
        self.queued = False
        self._facts, self._has_storm = MonitorFacts(), False

    def busy(self) -> bool:
        return self.call is not None and not self.call.done()

    def due(self, now_ns: int, exits: bool) -> PollRequest | None:
        if self.busy() or (process := self._guests.threads[self.guest.key].process) is None:
            return None
        if process.state in "Tt":
            self.fail(STALE, "QEMU is stopped", f"kill -CONT {self.guest.vm.pid}")
            return None
        request = self.schedule.due(self.guest, self.monitor, now_ns, exits)
        # MMIO runs in a vCPU's thread, so the schedule may take the VM for idle.
        had_storm, self._has_storm = self._has_storm, self._guests.has_mmio_storm(self.guest)
        if self._has_storm and not (had_storm or request or self.guest.config.libvirt):
            return PollRequest(exits=False, details=False) if self.monitor.status == OK else None
        return request

    def set_takes_turns(self, takes_turns: bool) -> None:
        self._publish(dataclasses.replace(self._facts, takes_turns=takes_turns))

    def succeed(self, request: PollRequest, result: PollResult) -> None:
        old, new, facts = self.monitor, result.monitor, self._facts
        did_io = new.io != old.io
        devices = result.devices._replace(files=_image_files(new) if new.lists_drives else None)
        is_first = old.state is None
        images_changed = _is_news(self.guest, devices) if is_first else devices != facts.devices
        may_have_stalled = not did_io and (facts.io_active or request.details)
        self._publish(
            dataclasses.replace(
                facts,
                roles=result.roles or facts.roles,
                io_active=did_io and old.io is not None,
                images_generation=facts.images_generation + images_changed,
                stall_generation=facts.stall_generation + may_have_stalled,
                remotes=tuple(each.remote for each in new.drives.values() if each.remote)
                if new.lists_drives
                else None,
                devices=devices,
            )
        )
        self.schedule.record(self.guest, request, result, did_io)
        self.monitor, self.fix = replace(new, exits=result.exits or old.exits), ""

    def fail(self, status: str, detail: str, fix: str = "") -> None:
        """Drops the counters. The rest is kept, so that changes during the failure are detected."""
        stalls = self._facts.stall_generation + (status == STALE)
        self._publish(dataclasses.replace(self._facts, io_active=False, stall_generation=stalls))
        gone = dict.fromkeys(("io", "io_ns", "exits", "exits_ns"))
        self.monitor, self.fix = replace(self.monitor, status=status, detail=detail, **gone), fix

    def report(self, now_ns: int, checked_ns: int, exits: bool) -> Monitor:
        schedule = self.schedule
        if now_ns - schedule.started_ns > STALE_AFTER_NS and self.busy():
            self.fail(STALE, "it waits behind other VMs" if self.queued else "no answer")
        if (has_exits := self.monitor.exits is not None) != self._facts.has_exits:
            self._publish(dataclasses.replace(self._facts, has_exits=has_exits))
        if self.monitor.status != OK:
            return self.monitor
        if self.monitor.state == IO_ERROR and (
            full_images := self._guests.space[self.guest.key].full_images
        ):
            self.monitor = _with_full_disks(self.monitor, self.guest.vm, full_images)
        if self.monitor.exits and not exits:
            self.monitor = replace(self.monitor, exits=None)
            schedule.forget_exits()
        io_ns = schedule.io.timestamp(checked_ns)
        exits_ns = schedule.exits.timestamp(checked_ns) if self.monitor.exits else None
        if io_ns or exits_ns:
            return replace(self.monitor, io_ns=io_ns, exits_ns=exits_ns)
        return self.monitor

    def _publish(self, facts: MonitorFacts) -> None:
        self._facts = facts
        self._publisher.publish(self.guest.key, facts)


def _image_files(monitor: Monitor) -> tuple[str, ...]:
    return tuple(drive.file or "" for drive in monitor.drives.values())


def _is_news(guest: Guest, devices: Devices) -> bool:
    """Whether a first report differs from what discovery has taken from the command line."""
    files = {each.drive.file or "" for each in guest.config.drives}
    macs = {nic.mac for nic in (guest.vm.nics or {}).values()}
    return (
        bool(devices.fdsets)
        or (devices.files is not None and set(devices.files) != files)
        or (devices.nics is not None and {nic.mac for nic in devices.nics} != macs)
    )


def _with_full_disks(monitor: Monitor, vm: Vm, full_images: frozenset[str]) -> Monitor:
    """Infers from free space which disk paused the guest; only a blocking query reports it."""
    failed = {
        name: replace(drive, io_status=NO_SPACE)
        for name, drive in monitor.drives.items()
        if drive.io_status is None and not drive.read_only
        if vm.open_path(drive.file) in full_images
    }
    return replace(monitor, drives=monitor.drives | failed)
