"""Reads the pools of a fake or a saved host with the real collectors, and gives its frames."""

import psutil

from tests.support.core import wait_for
from tests.support.samples import sample
from vmtop.collectors.base import Unavailable
from vmtop.collectors.storage.diskstats import DiskstatsCollector
from vmtop.collectors.storage.pools import registry
from vmtop.collectors.vms.discovery import DiscoveryCollector
from vmtop.collectors.vms.guest import Guests
from vmtop.model.frame import Model
from vmtop.sample.core import Reading


class PoolHost:
    def __init__(self, host, monkeypatch):
        self.host, self._model, self._tick, self._lines = host, Model(), 0, []
        fs, guests = host.fs, Guests()
        monkeypatch.setattr(psutil, "PROCFS_PATH", fs.proc)
        self._collectors = [DiscoveryCollector(fs, guests), DiskstatsCollector(fs)]
        self._collectors += registry.collectors(fs, guests)

    def disk(self, name, number, below=(), whole=True, udev=None, **files):
        """In the names of `files`, __ stands for a slash."""
        self._lines.append(f"{number.replace(':', ' ')} {name} 1{' 0' * 10}\n")
        self.host.write("proc/diskstats", "".join(self._lines))
        self.host.write(f"sys/class/block/{name}/dev", number)
        self.link(f"sys/dev/block/{number}", f"../../block/{name}")
        files = {"dev": number, **{f"slaves/{each}": "" for each in below}, **files}
        for file, text in files.items() if whole else ():
            self.host.write(f"sys/block/{name}/{file.replace('__', '/')}", text)
        if udev:
            self.host.write(f"run/udev/data/b{number}", udev)

    def link(self, name, target):
        (self.host.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.host.root / name).symlink_to(target)

    def frame(self):
        self._tick += 1
        readings = {each.source.name: self._read(each) for each in self._collectors}
        return self._model.advance(sample(self._tick, **readings))

    def _read(self, collector):
        when = self._tick, (1000 + self._tick) * 10**9, 0
        try:
            result = collector.read()
        except Unavailable as error:
            return Reading(*when, error.status, error.detail, error.fix)
        return Reading(*when, result.status, result.detail, result.fix, result.data)

    def store(self, name, ready=lambda row: True):
        """The store's row, as soon as it is `ready`. A child's answer may take several ticks."""

        def found():
            self.last = self.frame()
            return next((row for row in self.last.stores if row.name == name and ready(row)), None)

        return wait_for(found, f"the store {name}")

    def members(self, store):
        return {row.name: row.state for row in self.last.store_members if row.store == store}

    def close(self):
        for collector in self._collectors:
            collector.close()
