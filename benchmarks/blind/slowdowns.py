"""Faults that slow a guest by its disk or its CPU, and loads that harm nobody."""

import os
import signal
import subprocess

from benchmarks.blind import draws
from benchmarks.blind.draws import (
    ANY_SHAPE,
    BEFORE,
    BURSTS,
    CPU,
    DISK,
    RAMP,
    STEP,
    Case,
    Draw,
    Staged,
)
from benchmarks.blind.tenants import BUSY, Store, Tenant
from tests.support import devices, guests
from tests.support.cgroups import Cgroup
from tests.support.core import Lab, end

SPINS = 1_500_000  # A few milliseconds under TCG.
PROGRAMS = {"program-on-disk": "fio", "program-on-cpu": "sha256sum"}


class Host(Staged):
    def __init__(self, lab: Lab, draw: Draw) -> None:
        self._lab, self._draw, self.store = lab, draw, Store(lab, draw)
        layer = draw.case.layer
        self._pin: tuple[object, ...] = ("taskset", "--cpu-list", max(os.sched_getaffinity(0)))
        prefix = self._pin if layer == CPU else ()
        if draw.fault == "cpu-quota":
            self._cgroup = Cgroup(lab, "cpu")
            prefix = self._cgroup.prefix
        self.subject = Tenant(lab, draw.subject, self.store, SPINS * 4 * (layer == CPU), prefix)
        stores = self.store, Store(lab, draw) if draw.is_healthy else self.store
        pin = self._pin * (draw.fault == "vm-on-cpu")
        self.others = [
            Tenant(lab, work, store, 0, pin)
            for work, store in zip(draw.others, stores, strict=True)
        ]
        self.bystanders = [Tenant(lab, work, self.store) for work in draw.bystanders]
        for name in draw.sleepers:
            guests.rom_guest(lab, name)
        for tenant in (self.subject, *self.others, *self.bystanders):
            tenant.guest.wait_until_running()
        self.workers = self.subject, *self.bystanders
        for tenant in self.workers:
            tenant.set_load(1)
        self._started: list[subprocess.Popen[bytes]] = []

    def culprits(self) -> list[str]:
        count = {"neighbour": 1, "two-neighbours": 2, "vm-on-cpu": 1}.get(self._draw.fault, 0)
        program = [PROGRAMS[self._draw.fault]] if self._draw.fault in PROGRAMS else []
        return [work.name for work in self._draw.others[:count]] + program

    def turn(self, level: float, fault: str | None = None) -> None:
        draw, server, subject = self._draw, self.store.server, self.subject
        amount = level * (0.3 + 0.7 * draw.strength)
        match fault := fault or draw.fault:
            case "neighbour":
                self.others[0].set_load(round(32 * amount))
            case "busy-elsewhere":
                self.others[1].set_load(round(32 * amount))
            case "two-neighbours":
                for tenant in self.others:
                    tenant.set_load(round(20 * amount))
            case "harmless-neighbour":
                self.others[0].set_load(round(level))
            case "own-load":
                subject.set_load(1 + round(level * (1 if draw.bystanders else 16)))
            case "slow-store":
                server.latency_ms = draw.latency_ms + level * 10 * 30**draw.strength
            case "freezing-store" if level:
                server.freeze(draw.burst_s)
            case "io-limit":
                free_per_s = 1000 / (draw.subject.think_ms + draw.latency_ms + 2)
                limits = dict.fromkeys(("bps", "bps_rd", "bps_wr", "iops_rd", "iops_wr"), 0)
                iops = round(free_per_s * (1 - 0.4 * level - 0.45 * amount)) if level else 0
                subject.guest.qmp("block_set_io_throttle", device="vda", iops=iops, **limits)
            case "vm-on-cpu" | "computing":
                self.others[0].set_load(BUSY * round(level))
            case "cpu-quota" if level:
                self._cgroup.limit_cpu(round(40 - 32 * amount))
            case "stopped":
                subject.guest.process.send_signal(signal.SIGSTOP if level else signal.SIGCONT)
            case "program-on-disk" | "program-on-cpu" | "churn":
                self._restart(fault, level, amount)

    def _restart(self, fault: str, level: float, amount: float) -> None:
        while self._started:
            end(self._started.pop())
        if level and fault == "churn":
            name = self._draw.others[0].name + "-new"
            self._started.append(guests.rom_guest(self._lab, name, wait=False).process)
        elif level and fault == "program-on-disk":
            depth = f"--iodepth={round(32 * amount)}"
            self._started.append(
                devices.start_fio(self._lab, devices.Device(self.store.path), depth)
            )
        elif level:
            for _ in range(1 + round(amount)):
                self._started.append(self._lab.spawn(*self._pin, "sha256sum", "/dev/zero"))


_HEALTHY = ("steady", "busy-elsewhere", "harmless-neighbour", "own-load", "computing", "churn")
CASES = {
    "neighbour": Case(Host, DISK, ANY_SHAPE),
    "two-neighbours": Case(Host, DISK, ANY_SHAPE),
    "program-on-disk": Case(Host, DISK, stores=(draws.BLOCK,)),
    "slow-store": Case(Host, DISK, ANY_SHAPE),
    "freezing-store": Case(Host, DISK, (BURSTS,)),
    "io-limit": Case(Host, DISK, (STEP, RAMP, BEFORE)),
    "vm-on-cpu": Case(Host, CPU),
    "program-on-cpu": Case(Host, CPU),
    "cpu-quota": Case(Host, CPU, (STEP, RAMP, BEFORE)),
    "stopped": Case(Host, draws.GUEST, (STEP, BURSTS)),
    **dict.fromkeys(_HEALTHY, Case(Host, None)),
}
