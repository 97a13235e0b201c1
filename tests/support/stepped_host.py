"""A fake host that is read by the real collectors and diagnosed, one second at a time."""

import time
from collections import Counter

import psutil

from tests.support.fake_host import stat_line
from tests.support.samples import SECOND, drive_counters, monitors, sample
from vmtop.collectors.storage.diskstats import DiskstatsCollector
from vmtop.collectors.vms.discovery import DiscoveryCollector
from vmtop.collectors.vms.facts import MonitorFacts
from vmtop.collectors.vms.guest import Guests
from vmtop.collectors.vms.threads import ThreadCollector
from vmtop.diagnosis import findings
from vmtop.model.frame import Model
from vmtop.model.history import History
from vmtop.sample.core import OK
from vmtop.sample.disks import DiskCounters
from vmtop.sample.monitor import Monitor

MAIN, WORKER, VCPU, IOTHREAD = range(4)  # Added to a VM's pid, they give its thread ids.
_THREADS = ("qemu-system-x86", "worker", "CPU 0/KVM", "IO iothread0")


class SteppedDisk:
    def __init__(self, number):
        self.number, self.totals, self.rates, self.in_flight = number, Counter(), {}, 0

    def does(self, in_flight=0, iops=0, await_ms=1, discards=0):
        """Set the load. As in the kernel, the disk is busy whenever a request is in flight."""
        spent_ms = round(iops * await_ms) + discards * 5
        self.in_flight = in_flight
        self.rates = {
            "reads": iops,
            "read_sectors": iops * 8,
            "read_ms": round(iops * await_ms),
            "discards": discards,
            "discard_ms": discards * 5,
            "weighted_ms": spent_ms,
            "busy_ms": 1000 if in_flight else min(spent_ms, 1000),
        }
        return self

    def next_line(self, name):
        self.totals.update(self.rates)
        values = dict(self.totals) | {"in_flight": self.in_flight}
        counters = (values.get(field, 0) for field in DiskCounters.__struct_fields__)
        return " ".join(map(str, (*self.number.split(":"), name, *counters))) + "\n"


class SteppedVm:
    def __init__(self, pid, has_counters):
        self.pid, self.has_counters = pid, has_counters
        self.iops = self.await_ms = self.requests = self.waited_ms = 0
        # By thread: the shares of its time on a CPU and waiting for one, and where it is blocked.
        self.shares = {MAIN: (0.01, 0), VCPU: (0.1, 0)}
        self.blocked = {}
        self._spent = {thread: [1, 0] for thread in range(len(_THREADS))}

    def does(self, iops, await_ms=1):
        self.iops, self.await_ms = iops, await_ms
        return self

    def step(self, host):
        self.requests += self.iops
        self.waited_ms += round(self.iops * self.await_ms)
        for thread, spent in self._spent.items():
            for place, share in enumerate(self.shares.get(thread, ())):
                spent[place] += round(share * SECOND)
            state, place = self.blocked.get(thread, ("S", "futex_wait"))
            task = f"proc/{self.pid}/task/{self.pid + thread}"
            host.write(f"{task}/stat", stat_line(self.pid + thread, _THREADS[thread], state))
            host.write(f"{task}/schedstat", f"{spent[0]} {spent[1]} 1\n")
            host.write(f"{task}/wchan", place)


class SteppedHost:
    def __init__(self, host, monkeypatch):
        self.host, self.disks, self.vms, self.tick = host, {}, {}, 0
        self.sources = lambda tick: {}  # Extra synthetic sources.
        self._guests, self._model, self._history = Guests(), Model(), History()
        self._monitor_facts = self._guests.qmp.claim()
        monkeypatch.setattr(psutil, "PROCFS_PATH", host.fs.proc)
        monkeypatch.setattr(time, "monotonic_ns", lambda: (1000 + self.tick) * SECOND)
        self._collectors = (
            DiscoveryCollector(host.fs, self._guests),
            ThreadCollector(host.fs, self._guests),
            DiskstatsCollector(host.fs),
        )

    def disk(self, name, number, below=(), **sysfs):
        self.host.write(f"sys/class/block/{name}/dev", number)
        for file, text in {"dev": number, **{f"slaves/{each}": "" for each in below}}.items():
            self.host.write(f"sys/block/{name}/{file}", text)
        for file, text in sysfs.items():
            self.host.write(f"sys/block/{name}/{file.replace('__', '/')}", text)
        self.disks[name] = SteppedDisk(number)
        return self.disks[name]

    def vm(self, name, device=None, aio="threads", has_counters=True, filesystem="ext4"):
        """`device` is a disk's name, or the number of the filesystem that holds its image."""
        pid, file = 100 * (len(self.vms) + 1), f"/dev/{device}"
        if device and ":" in device:
            file = f"/srv/{name}.raw"
        argv = ["/usr/bin/qemu-system-x86_64", "-name", name, "-m", "4096"]
        argv += ["-drive", f"file={file},id=vda,cache=none,aio={aio}"] * bool(device)
        fds = {9: "anon_inode:kvm-vm", 10: "anon_inode:kvm-vcpu:0"} | ({11: file} if device else {})
        self.host.process(pid, argv, fds, _THREADS[1:])
        self.host.write(f"proc/{pid}/fdinfo/11", "flags:\t02\nmnt_id:\t1\n")
        self.host.write(f"proc/{pid}/mountinfo", f"1 0 {device} / /srv rw - {filesystem} x rw\n")
        self.vms[name] = SteppedVm(pid, has_counters)
        return self.vms[name]

    def run(self, seconds):
        """Advance by that many ticks, and return their frames."""
        return [self._step() for _ in range(seconds)]

    def _step(self):
        self.tick += 1
        lines = (disk.next_line(name) for name, disk in self.disks.items())
        self.host.write("proc/diskstats", "".join(lines))
        for vm in self.vms.values():
            vm.step(self.host)
        read = {each.source.name: each.read().data for each in self._collectors}
        replies = {guest.key: self._monitor_reply(guest) for guest in self._guests.all}
        read |= {"qmp": monitors(self.tick, **replies)} | self.sources(self.tick)
        frame = self._model.advance(each := sample(self.tick, **read))
        self._history = findings.advance(self._history, each.wall_ns // 1000, frame)
        return frame

    def _monitor_reply(self, guest):
        vm, drives = self.vms[guest.vm.name], guest.vm.drives
        io = dict.fromkeys(drives, drive_counters(vm.requests, vm.waited_ms))
        io_active = vm.has_counters and bool(vm.iops)
        self._monitor_facts.publish(guest.key, MonitorFacts(io_active=io_active))
        return Monitor(OK, "", "running", drives, io if vm.has_counters else None)


def found(frames):
    """Every finding of those frames, as its kind and victims."""
    return {(row.kind, *row.victims) for frame in frames for row in frame.findings}
