"""A stepped host that is also read by the collectors of VMs' endings and health."""

import asyncio

from msgspec.structs import replace

from tests.support.samples import SECOND, WALL_S
from tests.support.stepped_host import SteppedHost
from vmtop.collectors.vms.endings.collector import EndingsCollector
from vmtop.collectors.vms.open_files import OpenFilesCollector
from vmtop.collectors.vms.spins import SpinCollector
from vmtop.sample.host import CpuTimes, Host
from vmtop.sample.kernel_log import KernelLog
from vmtop.sample.net import LinkCounters, Traffic

GIB = 1 << 30
UP_S = 5000


class FailingHost(SteppedHost):
    def __init__(self, host, monkeypatch):
        super().__init__(host, monkeypatch)
        self.log, self.has_kvm = [], True
        self.reported = {}  # By VM: fields of its monitor's reply.
        self.packets = {}  # By VM: those that it sends, is sent and drops in a second.
        self.totals = {}
        self._own = (
            EndingsCollector(host.fs, self._guests),
            OpenFilesCollector(self._guests),
            SpinCollector(),
        )
        self.sources = self._read_own
        self.disk("sda", "8:0")

    @property
    def now_ns(self):
        return (1000 + self.tick) * SECOND

    @property
    def wall_s(self):
        return WALL_S + self.tick

    def server(self, name, *arguments, has_tap=True, has_kvm=True, program=None):
        """A VM with steady I/O and traffic."""
        vm = self.vm(name, "sda").does(50)
        directory = self.host.root / f"proc/{vm.pid}"
        argv = (directory / "cmdline").read_text().split("\0")[:-1]
        argv = [program or argv[0], *argv[1:], *arguments]
        self.host.write(f"proc/{vm.pid}/cmdline", "\0".join(argv) + "\0")
        for fd in () if has_kvm else (9, 10):
            (directory / f"fd/{fd}").unlink()
        if has_tap:
            (directory / "fd/12").symlink_to("/dev/net/tun")
            self.host.write(f"proc/{vm.pid}/fdinfo/12", f"iff:\ttap-{name}\n")
            self.packets[name], self.totals[name] = (30, 30, 0), (0, 0, 0)
        return vm

    def end(self, name, wait_status=None):
        """With a status, the process stays as a zombie."""
        vm = self.vms[f"ended {name}"] = self.vms[name]  # So that its pid is not given out again.
        pid, vm.step = vm.pid, lambda host: None
        fields = (self.host.root / f"proc/{pid}/stat").read_text().split()
        self.host.end(pid)
        if wait_status is not None:
            fields[2], fields[51] = "Z", str(wait_status)
            self.host.write(f"proc/{pid}/stat", " ".join(fields))
            self.host.write(f"proc/{pid}/cmdline", "")

    def _read_own(self, tick):
        async def collect():
            return {each.source.name: (await each.collect()).data for each in wanted}

        wanted = [each for each in self._own if self._guests.all or each is not self._own[1]]
        links = {}
        for name, rates in self.packets.items():
            sent, got, lost = self.totals[name] = tuple(
                map(sum, zip(self.totals[name], rates, strict=True))
            )
            links[f"tap-{name}"] = LinkCounters(9, sent * 99, sent, 0, 0, got * 99, got, 0, lost)
        cpu, uptime_ms = CpuTimes(0, 0, 0, 0, 0, tick * 8000), (UP_S + tick) * 1000
        return asyncio.run(collect()) | {
            "host": Host(8, cpu, 64 * GIB, 32 * GIB, 0, 0, {}, 1, self.has_kvm, uptime_ms),
            "netdev": Traffic({"": links}),
            "kmsg": KernelLog(dict(enumerate(self.log))),
        }

    def _step(self):
        frame = super()._step()
        for collector in self._own:
            collector.observe(frame.sample)
        return frame

    def _monitor_reply(self, guest):
        return replace(super()._monitor_reply(guest), **self.reported.get(guest.vm.name, {}))
