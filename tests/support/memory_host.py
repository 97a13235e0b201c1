"""A stepped host whose vmstat, cgroups and other processes the memory collectors read."""

import time
from collections import Counter

from tests.support.fake_host import stat_line
from tests.support.stepped_host import SteppedHost
from vmtop.collectors.host.collector import HostCollector
from vmtop.collectors.memory.collector import MemoryCollector
from vmtop.collectors.memory.writers import WritersCollector

MIB, GIB = 1 << 20, 1 << 30
BOOTED_S = 5000
_VMSTAT = ("pgmajfault", "pswpout", "allocstall_normal", "pgsteal_kswapd", "compact_stall")


class CounterFile:
    """A file of counters, which grow by `rates` in each second."""

    def __init__(self, names=(), line="{} {}\n"):
        self.totals, self.rates, self._line = Counter(dict.fromkeys(names, 0)), {}, line

    def step(self):
        self.totals.update(self.rates)
        return "".join(self._line.format(*each) for each in self.totals.items())


def _pressure():
    return CounterFile(("some", "full"), "{} avg10=0.00 avg60=0.00 avg300=0.00 total={}\n")


class SteppedCgroup:
    def __init__(self, host, path):
        self._host, self.directory = host, f"sys/fs/cgroup{path}"
        self.pressure, self.io_pressure = _pressure(), _pressure()
        self.events, self.stat = CounterFile(("high", "max")), CounterFile(("pgmajfault",))
        self.set(high="max", max="max", current=0)

    def set(self, **values):
        for name, value in values.items():
            self._host.write(f"{self.directory}/memory.{name}", f"{value}\n")
        return self

    def stalls(self, pct):
        self.pressure.rates = {"some": pct * 10_000, "full": pct * 5_000}

    def files(self):
        names = "memory.pressure", "io.pressure", "memory.events", "memory.stat"
        files = self.pressure, self.io_pressure, self.events, self.stat
        return {f"{self.directory}/{name}": file for name, file in zip(names, files, strict=True)}


class MemoryHost(SteppedHost):
    """It has 64 GiB, of which half is available."""

    def __init__(self, host, monkeypatch):
        super().__init__(host, monkeypatch)
        monkeypatch.setattr(time, "thread_time", lambda: 0)  # So that no search is delayed.
        monkeypatch.setattr(time, "monotonic", lambda: 1000 + 100 * self.tick)
        self._collectors += tuple(
            make(host.fs, self._guests) for make in (MemoryCollector, WritersCollector)
        )
        self._collectors += (HostCollector(host.fs),)
        self.vmstat, self.pressure = CounterFile(_VMSTAT), _pressure()
        self.files = {"proc/vmstat": self.vmstat, "proc/pressure/memory": self.pressure}
        self.cgroups = {}
        host.write("sys/fs/cgroup/cgroup.controllers", "memory\n")
        self.has(available=32 * GIB)

    def has(self, available, swap=0, **more):
        sizes = {"MemTotal": 64 * GIB, "MemFree": available, "MemAvailable": available}
        sizes |= {"SwapTotal": swap, "SwapFree": swap}
        sizes |= dict.fromkeys(("Buffers", "Cached", "Shmem", "Active", "Inactive"), 0) | more
        self.host.write("proc/meminfo", "".join(f"{k}: {v >> 10} kB\n" for k, v in sizes.items()))

    def cgroup(self, path, *pids):
        if path not in self.cgroups:
            self.cgroups[path] = SteppedCgroup(self.host, path)
            self.files |= self.cgroups[path].files()
        self.host.write(f"sys/fs/cgroup{path}/cgroup.procs", "".join(f"{p}\n" for p in pids))
        for pid in pids:
            self.host.write(f"proc/{pid}/cgroup", f"0::{path}\n")
        return self.cgroups[path]

    def scoped_vm(self, name, parent="/machine.slice", size=4 * GIB):
        """Returns its cgroup."""
        pid = self.vm(name).pid
        self.resize(pid, size)
        return self.cgroup(f"{parent}/{name}.scope", pid)

    def program(self, pid, name, size=MIB, age_s=BOOTED_S - 1, fds=None):
        start = (BOOTED_S + self.tick - age_s) * 100
        self.host.process(pid, [name], fds)
        self.host.write(f"proc/{pid}/stat", stat_line(pid, name, start=start))
        self.resize(pid, size)

    def resize(self, pid, size, swap=0, **more):
        sizes = {"VmRSS": size, "VmSwap": swap} | more
        lines = (f"{name}:\t{each >> 10} kB\n" for name, each in sizes.items())
        self.host.write(f"proc/{pid}/status", "".join(lines))

    def _step(self):
        self.host.write("proc/uptime", f"{BOOTED_S + self.tick + 1} 0\n")
        for name, file in self.files.items():
            if file.rates or not (self.host.root / name).exists():
                self.host.write(name, file.step())
        return super()._step()
