"""Plain files of a host with network stores, read by the real collectors a second at a time."""

import json
import re
import time

import psutil
import pytest

from tests.support import saved_hosts
from tests.support.fake_host import FakeHost
from tests.support.samples import SECOND, sample
from vmtop.collectors.base import Unavailable
from vmtop.collectors.storage.diskstats import DiskstatsCollector
from vmtop.collectors.storage.remote import registry
from vmtop.collectors.vms.discovery import DiscoveryCollector
from vmtop.collectors.vms.guest import Guests
from vmtop.model.frame import Model
from vmtop.model.stores.local import Devices
from vmtop.model.stores.remote import find_remote_stores
from vmtop.sample.core import Reading
from vmtop.sample.disks import DISKSTATS


class RemoteHost:
    def __init__(self, host, monkeypatch):
        self.files, self.write, self.tick, self.samples = host, host.write, 0, []
        monkeypatch.setattr(psutil, "PROCFS_PATH", host.fs.proc)
        monkeypatch.setattr(time, "monotonic_ns", lambda: (1000 + self.tick) * SECOND)
        self._model, self._collectors = Model(), None

    def write_all(self, directory, **files):
        for name, text in files.items():
            self.write(f"{directory}/{name.replace('__', '/')}", f"{text}\n")

    def mount(self, *lines, process="proc"):
        """Each is `number point type source options`."""
        rows = (line.split(" ") for line in lines)
        text = "".join(
            f"{n} 0 {row[0]} / {row[1]} rw - {' '.join(row[2:])}\n" for n, row in enumerate(rows, 1)
        )
        self.write(f"{process}/mountinfo", text)

    def vm(self, pid, name, image, *mounts):
        """The image is on the first of the mounts."""
        self.files.qemu(pid, name, "-drive", f"file={image},id=vda", fds={12: image})
        self.write(f"proc/{pid}/fdinfo/12", "flags:\t02\nmnt_id:\t1\n")
        self.mount(*mounts, process=f"proc/{pid}")

    def step(self, seconds=1):
        """Returns the stores by name. `frame` has the rest."""
        if self._collectors is None:
            fs, guests = self.files.fs, Guests()
            first = DiscoveryCollector(fs, guests), DiskstatsCollector(fs)
            self._collectors = (*first, *registry.collectors(fs, guests))
        for _ in range(seconds):
            self.tick += 1
            readings = {each.source.name: self._read(each) for each in self._collectors}
            self.samples.append(sample(self.tick, **readings))
            self.frame = self._model.advance(self.samples[-1])
        devices = Devices(self.frame.disks, self.frame.spans.of(DISKSTATS))
        return {store.name: store for store in find_remote_stores(self.frame.spans, devices)}

    def reading(self, name):
        return self.samples[-1].sources[name]

    def _read(self, collector):
        try:
            got = collector.read()
        except Unavailable as error:
            return Reading(self.tick, time.monotonic_ns(), 1, error.status, error.detail, error.fix)
        time_ns = min(got.time_ns, time.monotonic_ns())
        return Reading(self.tick, time_ns, 1, got.status, got.detail, got.fix, got.data)


def mountstats(source, point, *transports, lease_expired=None, **operations):
    """One mount's block. Each transport is (sends, replies), and each operation its line."""
    lines = [f"device {source} mounted on {point} with fstype nfs4 statvers=1.1", "\tage:\t303"]
    if lease_expired is not None:
        lines.append(f"\tnfsv4:\tsessions,lease_time=90,lease_expired={lease_expired}")
    lines += [f"\txprt:\ttcp 0 0 1 0 0 {sent} {got} 0 9 0 3 7 29" for sent, got in transports]
    lines += ["\tper-op statistics", "\t        NULL: 0 0 0 0 0 0 0 0 0"]
    lines += [f"\t{name:>12}: {numbers}" for name, numbers in operations.items()]
    return "\n".join(lines) + "\n\n"


def requests(count, rtt_ms=1, queue_ms=0, repeated=0, timeouts=0, errors=0):
    """The line of an operation whose requests each carry 4,000 bytes."""
    times = (count * queue_ms, count * rtt_ms, count * (queue_ms + rtt_ms))
    numbers = (count, count + repeated, timeouts, count * 3900, count * 100, *times, errors)
    return " ".join(str(each) for each in numbers if each is not None)


def read_copy(root, *captures):
    """The stores after captures of a host's files, which are read one second apart."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        hv = RemoteHost(FakeHost(root), monkeypatch)
        for files in captures:
            (root / "copy.json").write_text(json.dumps(files))
            saved_hosts.unpack(root / "copy", root)
            stores = hv.step()
    return stores


def assert_matches_mountstats(files, root, name):
    """The capture has two copies of mountstats, and what nfsiostat reported between them."""
    copies = (files | {"/proc/1/mountstats": files[f"/tmp/{n}"]} for n in ("before", "after"))
    store = read_copy(root, *copies)[name]
    lines = re.search(r"write:(.*)\n(.*)", files["/tmp/oracle"]).groups()
    titles, cells = (re.split(r"\s{2,}", line.strip()) for line in lines)
    oracle = {title: float(cell.split()[0]) for title, cell in zip(titles, cells, strict=True)}
    found = store.rtt_ms, store.await_ms, store.bytes_per_s / store.ios_per_s / 1024
    expected = oracle["avg RTT (ms)"], oracle["avg exe (ms)"], oracle["kB/op"]
    assert found == pytest.approx(expected, abs=0.001)
    assert store.rtt_ms > 200
    assert store.health == "ok"
