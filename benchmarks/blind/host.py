"""The guests and stores of a draw, and the faults that can be turned up and down on them."""

import itertools
import os
import signal
import subprocess
from pathlib import Path

from benchmarks.blind import draws
from benchmarks.blind.draws import Draw, Work
from benchmarks.blind.server import Server
from tests.support import devices, guests
from tests.support.cgroups import Cgroup
from tests.support.core import Lab, end

BUSY = 0x80  # In a tenant's load: it never sleeps.
SPINS = 1_500_000  # A few milliseconds under TCG.
PROGRAMS = {"program-on-disk": "fio", "program-on-cpu": "sha256sum"}


class Store:
    def __init__(self, lab: Lab, draw: Draw) -> None:
        self.server = Server(draw.latency_ms, draw.capacity_per_s, 100e6)
        lab.callback(self.server.close)
        self.numbers = itertools.count()
        self.kind, self.path = draw.store, f"nbd://127.0.0.1:{self.server.port}/vms"
        if draw.store != draws.NBD:
            address = f"server.type=inet,server.host=127.0.0.1,server.port={self.server.port}"
            export = devices.exported if draw.store == draws.BLOCK else devices.exported_file
            self.path = export(lab, "--blockdev", f"nbd,node-name=top,{address}").path


class Tenant:
    def __init__(
        self, lab: Lab, work: Work, store: Store, spins: int = 0, prefix: tuple[object, ...] = ()
    ) -> None:
        defines = [f"SECTORS={work.sectors}", f"THINK_US={work.think_ms * 1000}", f"SPINS={spins}"]
        defines.append(f"NUMBER={next(store.numbers)}")
        source = Path(__file__).with_name("tenant.asm")
        # The guests share a FUSE store's one file, and writers would contend for its lock.
        defines += ["WRITE"] * (work.is_writing and store.kind != draws.FUSE)
        boot = guests.assemble(lab, source, *defines)
        self._serial, locking = (
            lab.path(".serial"),
            ",file.locking=off" * store.path.startswith("/"),
        )
        os.mkfifo(f"{self._serial}.in"), os.mkfifo(f"{self._serial}.out")
        self.guest = guests.start_guest(
            lab,
            work.name,
            *("-drive", f"file={boot},format=raw,if=ide", "-serial", f"pipe:{self._serial}"),
            *("-drive", f"file={store.path},id=vda,format=raw,if=none,cache=none{locking}"),
            *("-device", "virtio-blk-pci,drive=vda,id=data,addr=9,disable-modern=on,vectors=0"),
            accel="tcg",
            prefix=prefix,
            wait=False,
        )

    def set_load(self, load: int) -> None:
        Path(f"{self._serial}.in").write_bytes(bytes([load]))

    def rounds(self) -> int:
        return self.guest.marker.stat().st_size


class Host:
    def __init__(self, lab: Lab, draw: Draw) -> None:
        self._lab, self._draw, self.store = lab, draw, Store(lab, draw)
        layer = draws.FAULTS.get(draw.fault, ("",))[0]
        self._pin: tuple[object, ...] = ("taskset", "--cpu-list", max(os.sched_getaffinity(0)))
        prefix = self._pin if layer == draws.CPU else ()
        if draw.fault == "cpu-quota":
            self._cgroup = Cgroup(lab, "cpu")
            prefix = self._cgroup.prefix
        self.subject = Tenant(
            lab, draw.subject, self.store, SPINS * 4 * (layer == draws.CPU), prefix
        )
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
        for tenant in (self.subject, *self.bystanders):
            tenant.set_load(1)
        self._started: list[subprocess.Popen[bytes]] = []

    def culprits(self) -> list[str]:
        count = {"neighbour": 1, "two-neighbours": 2, "vm-on-cpu": 1}.get(self._draw.fault, 0)
        program = [PROGRAMS[self._draw.fault]] if self._draw.fault in PROGRAMS else []
        return [work.name for work in self._draw.others[:count]] + program

    def turn(self, level: float, fault: str | None = None) -> None:
        """Sets the draw's fault, or a healthy host's extra load, to a level from 0 to 1."""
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
