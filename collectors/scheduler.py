"""Runs the collectors concurrently, and builds a sample from the readings that arrive in time."""

import asyncio
import dataclasses
import errno
import socket
import time
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from vmtop.collectors.base import RUN_AS_ROOT, STALE_AFTER_NS, Collector, Unavailable
from vmtop.collectors.system.hostfs import HostFs, OutOfFiles, as_text, read_text
from vmtop.sample.core import (
    DENIED,
    ERROR,
    MISSING,
    PARTIAL,
    STALE,
    STARTING,
    UNUSED,
    Reading,
    Sample,
)
from vmtop.sample.disks import DISKSTATS
from vmtop.sample.host import HOST
from vmtop.sample.vms import THREADS, VMS
from vmtop.sample.wire.protocol import Request
from vmtop.sample.wire.tree import SOURCES

GRACE_S = 0.4  # The longest that a sample waits for a source.
HEAD_START_S = 0.15
WARM_UP_S = 1.0
ABSENT_EVERY_NS = 3_500_000_000  # Or as soon as a VM or a block device has come or gone.
_PREVIEWED = {HOST.name, VMS.name, THREADS.name}


class _Slot:
    """One collector, its latest reading, and the call that is in flight."""

    def __init__(self, collector: Collector[Any]) -> None:
        self.collector = collector
        self.reading: Reading[Any] = Reading()
        self.call: asyncio.Task[None] | None = None
        self._started_ns = 0

    def start(self, gate: asyncio.Task[None] | None) -> None:
        walk = self.collector.walk
        if self.call and self.busy() and walk and walk.abandon_if_stuck():
            self.call.cancel()
            self.call = None
            self.reading = replace(self.reading, status=STALE, detail=walk.describe_stuck())
        if not self.busy():
            self._started_ns = time.monotonic_ns()
            self.call = asyncio.create_task(self._run(gate))

    async def _run(self, gate: asyncio.Task[None] | None) -> None:
        if gate:
            await gate
        began_ns = time.monotonic_ns()
        reading: Reading[Any]
        try:
            result = await self.collector.collect()
            if (walk := self.collector.walk) and (problem := walk.describe_stuck()):
                result = dataclasses.replace(result, status=PARTIAL, detail=problem, fix="")
            reading = Reading(
                0, result.time_ns, 0, result.status, result.detail, result.fix, result.data
            )
        except Exception as error:
            reading = _failure(error)
        if reading.status == UNUSED and reading == replace(self.reading, seq=0, cost_ns=0):
            return  # A third of the sources are unused, and the same reading costs nothing to send.
        self.reading = replace(
            reading,
            # Data that is the same object as before costs nothing to send.
            data=self.reading.data if reading.data == self.reading.data else reading.data,
            seq=self.reading.seq + 1,
            cost_ns=time.monotonic_ns() - began_ns,
            detail=as_text(reading.detail),
            fix=as_text(reading.fix),
        )

    def rests(self, now_ns: int) -> bool:
        is_absent = self.collector.is_often_absent and self.reading.status == UNUSED
        return is_absent and now_ns - self._started_ns < ABSENT_EVERY_NS

    def busy(self) -> bool:
        return self.call is not None and not self.call.done()

    def overdue(self) -> bool:
        return self.busy() and time.monotonic_ns() - self._started_ns > STALE_AFTER_NS

    def report(self) -> Reading[Any]:
        if not self.overdue():
            return self.reading
        waited_s = (time.monotonic_ns() - self._started_ns) / 1e9
        return replace(self.reading, status=STALE, detail=f"no answer for {waited_s:.0f} s", fix="")


def _failure(error: Exception) -> Reading[Any]:
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        error = OutOfFiles()
    if isinstance(error, Unavailable):
        return Reading(status=error.status, detail=error.detail, fix=error.fix)
    if isinstance(error, PermissionError):
        return Reading(status=DENIED, detail=f"may not read {error.filename}", fix=RUN_AS_ROOT)
    if isinstance(error, FileNotFoundError):
        return Reading(status=MISSING, detail=f"there is no {error.filename}")
    return Reading(status=ERROR, detail=f"{type(error).__name__}: {error}")


async def _wait_for(slots: Sequence[_Slot], limit_s: float) -> None:
    calls = [slot.call for slot in slots if slot.call and slot.busy() and not slot.overdue()]
    if calls:
        await asyncio.wait(calls, timeout=limit_s)


class Scheduler:
    def __init__(self, fs: HostFs, collectors: Sequence[Collector[Any]]) -> None:
        self._slots: dict[str, _Slot] = {}
        self.add(collectors)
        self._host = read_text(f"{fs.proc}/sys/kernel/hostname") or as_text(socket.gethostname())
        self._boot_id = read_text(f"{fs.proc}/sys/kernel/random/boot_id") or ""
        self._seq, self._run = 0, time.monotonic_ns()
        self._inventory: tuple[object, ...] = ()

    def add(self, collectors: Sequence[Collector[Any]]) -> None:
        self._slots |= {collector.source.name: _Slot(collector) for collector in collectors}

    async def preview(self, interval_s: float) -> Sample:
        """Returns as soon as the VMs are known. Sources not yet added have status STARTING."""
        self._start(WARM_UP_S)
        await _wait_for([self._slots[name] for name in self._slots.keys() & _PREVIEWED], WARM_UP_S)
        sample = self._sample(time.monotonic_ns(), time.time_ns(), interval_s)
        return replace(sample, sources={s.name: Reading() for s in SOURCES} | sample.sources)

    async def warm_up(self) -> None:
        """Waits for the slow first readings, so that the next tick is a baseline for all."""
        if VMS.name in self._slots and self._slots[VMS.name].reading.status == STARTING:
            self._slots[VMS.name].reading = Reading()  # Only a preview may list some of the VMs.
        self._start(WARM_UP_S)
        await _wait_for(list(self._slots.values()), WARM_UP_S)

    async def tick(self, interval_s: float) -> Sample:
        time_ns, wall_ns = time.monotonic_ns(), time.time_ns()
        self._start(HEAD_START_S)
        await _wait_for(list(self._slots.values()), min(GRACE_S, interval_s * 0.8))
        self._seq += 1
        sample = self._sample(time_ns, wall_ns, interval_s)
        for slot in self._slots.values():
            slot.collector.observe(sample)
        return sample

    def _start(self, head_start_s: float) -> None:
        gates: dict[tuple[str, ...], asyncio.Task[None] | None] = {(): None}
        was, self._inventory, now_ns = self._inventory, self._take_inventory(), time.monotonic_ns()
        is_unchanged = was == self._inventory
        for slot in self._slots.values():
            if is_unchanged and slot.rests(now_ns):
                continue
            if (names := tuple(source.name for source in slot.collector.after)) not in gates:
                before = [self._slots[name] for name in names]
                gates[names] = asyncio.create_task(_wait_for(before, head_start_s))
            slot.start(gates[names])

    def _take_inventory(self) -> tuple[object, ...]:
        slots = (self._slots.get(source.name) for source in (VMS, DISKSTATS))
        vms, disks = (slot.reading.data if slot else None for slot in slots)
        return vms, disks and disks.devices.keys()

    def _sample(self, time_ns: int, wall_ns: int, interval_s: float) -> Sample:
        local = time.localtime(wall_ns // 10**9)
        return Sample(
            seq=self._seq,
            time_ns=time_ns,
            wall_ns=wall_ns,
            interval_s=interval_s,
            host=self._host,
            boot_id=self._boot_id,
            zone=local.tm_zone,
            utc_offset_s=local.tm_gmtoff,
            sources={name: slot.report() for name, slot in self._slots.items()},
            run=self._run,
        )

    def handle_request(self, request: Request) -> None:
        for slot in self._slots.values():
            slot.collector.handle_request(request)

    def close(self) -> None:
        for slot in self._slots.values():
            if slot.call:
                slot.call.cancel()
            slot.collector.close()
