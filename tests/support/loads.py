"""Synthetic hosts whose VMs work on a store as a script says, one second at a time."""

from collections import Counter
from typing import NamedTuple

from tests.support.samples import disk, monitors, process, sample
from vmtop.diagnosis import findings
from vmtop.model.frame import Model
from vmtop.model.history import History
from vmtop.sample.core import OK
from vmtop.sample.disks import Disks
from vmtop.sample.host import CpuTimes, Host
from vmtop.sample.monitor import DriveCounters, Monitor
from vmtop.sample.resources import Resources, Volumes
from vmtop.sample.vms import Drive, Image, Processes, Remote, Vm, Vms

BOOTED_S = 1000  # The host's uptime at tick 0.


class Work(NamedTuple):
    """One VM's second."""

    iops: float
    wait_ms: float
    size_bytes: int = 4096
    steal: float = 0


def _place(name, store):
    """The VM's disk, and its open files. A store is a device, such as sda, or a Ceph pool."""
    if store.startswith("sd"):
        file, number = f"/{store}/{name}.raw", f"8:{16 * (ord(store[2]) - ord('a'))}"
        return Drive(file, "none"), {file: Image(number, f"/{store}", "xfs")}
    return Drive(f"rbd:{store}/{name}", "none", remote=Remote("rbd", (), store, name)), {}


def host_samples(seconds, store="sda", past=None, busy=None, limits=None):
    """Each second maps names to `Work`. `past` is their work from the host's boot until then.

    `store` is one for all VMs, or one for each name. `busy(second)` gives the devices' utilization,
    which is otherwise that of one queue.
    """
    totals = {}

    def add(name, work, times):
        work, total = Work(*work), totals.setdefault(name, Counter())
        count = work.iops * times
        total.update(n=count, ms=count * work.wait_ms, size=count * work.size_bytes)
        total.update(steal=work.steal * times)

    for name, work in (past or {}).items():
        add(name, work, BOOTED_S)
    busy_ms, vms = Counter(), {}
    for tick, second in enumerate(seconds, 1):
        stores = {name: store[name] if isinstance(store, dict) else store for name in second}
        if second.keys() != vms.keys():
            vms = {
                n: vms.get(n) or _vm(n, stores[n], len(vms) + place, tick, limits)
                for place, n in enumerate(second)
            }
        answers, devices = {}, {}
        for name, work in second.items():
            add(name, work, 1)
            n, ms, size = (round(totals[name][key] * 1000) for key in ("n", "ms", "size"))
            io = DriveCounters(0, 0, 0, n // 1000, size // 1000, ms * 1000, 0, 0)
            answers[name] = Monitor(OK, "", "running", vms[name].drives, {"vda": io})
        for device in {each for each in stores.values() if each.startswith("sd")}:
            names = [name for name in second if stores[name] == device]
            total = sum((totals[name] for name in names), Counter())
            depth = sum(second[name][0] * second[name][1] for name in names) / 1000
            busy_ms[device] += round(1000 * (busy(second) if busy else min(depth, 1)))
            devices[device] = disk(
                vms[names[0]].devices[0],
                writes=round(total["n"]),
                write_sectors=round(total["size"] / 512),
                write_ms=round(total["ms"]),
                busy_ms=busy_ms[device],
            )
        threads = {name: process(tick * 0.4, totals[name]["steal"]) for name in second}
        times = CpuTimes(tick * 500, tick * 500, tick * 3000, 0, 0, tick * 4000)
        yield sample(
            tick,
            host=Host(
                8,
                times,
                64 << 30,
                24 << 30,
                0,
                0,
                {},
                2.5,
                True,
                uptime_ms=(BOOTED_S + tick) * 1000,
            ),
            vms=Vms(vms),
            threads=Processes(threads),
            diskstats=Disks(devices),
            qmp=monitors(tick, **answers),
            resources=Resources({}, {}),
            space=Volumes({}, ()),
        )


def _vm(name, store, number, tick, limits):
    drive, images = _place(name, store)
    if limit := (limits or {}).get(name):
        drive = Drive(drive.file, "none", limits={"iops": limit}, remote=drive.remote)
    devices = tuple(image.device for image in images.values())
    started_ms = 0 if tick == 1 else (BOOTED_S + tick - 1) * 1000
    return Vm(
        100 + number,
        name,
        "tcg",
        1,
        drives={"vda": drive},
        devices=devices,
        images=images,
        started_ms=started_ms,
    )


def diagnosed(samples):
    model, history, frames = Model(), History(), []
    for each in samples:
        frames.append(model.advance(each))
        history = findings.advance(history, each.wall_ns // 1000, frames[-1])
    return frames


def verdicts(frame):
    return [(row.kind, row.victim, row.culprit) for row in frame.findings]


def troubles(frames):
    return {row.summary for frame in frames for row in frame.findings if row.is_trouble}
