"""Reads a domain's statistics and XML."""

import re
from xml.etree import ElementTree

from vmtop.collectors.guests.drives import image_name
from vmtop.collectors.libvirt.api import Stats
from vmtop.sample.exits import EXIT_COUNTERS
from vmtop.sample.monitor import DriveCounters
from vmtop.sample.vms import Drive

# libvirt's states, and reasons for a pause, in QEMU's words.
_STATES = {1: "running", 2: "running", 3: "paused", 4: "shutdown", 5: "shutdown"}
_STATES |= {6: "guest-panicked", 7: "suspended"}
_PAUSES = {2: "migrating", 5: "io-error", 6: "watchdog", 10: "guest-panicked", 11: "prelaunch"}
_COUNTERS = ["rd.reqs", "rd.bytes", "rd.times", "wr.reqs", "wr.bytes", "wr.times"]
_COUNTERS += ["fl.reqs", "fl.times"]
_VCPU_SUM = re.compile(r"vcpu\.\d+\.(\w+)\.sum")


def state_of(stats: Stats) -> str | None:
    state = _STATES.get(int(stats.get("state.state", 0)))
    return _PAUSES.get(int(stats.get("state.reason", 0)), state) if state == "paused" else state


def io_of(stats: Stats) -> dict[str, DriveCounters]:
    """Disks whose counters libvirt could not get from QEMU are left out."""
    io = {}
    for index in range(int(stats.get("block.count", 0))):
        values = [stats.get(f"block.{index}.{name}") for name in _COUNTERS]
        if None not in values:
            io[str(stats[f"block.{index}.name"])] = DriveCounters(*(int(v or 0) for v in values))
    return io


def files_of(stats: Stats) -> list[tuple[object, object]]:
    indexes = range(int(stats.get("block.count", 0)))
    return [(stats.get(f"block.{i}.name"), stats.get(f"block.{i}.path")) for i in indexes]


def exits_of(stats: Stats) -> dict[str, int] | None:
    totals: dict[str, int] = {}
    for key, value in stats.items():
        if (match := _VCPU_SUM.fullmatch(key)) and match[1] in EXIT_COUNTERS:
            totals[match[1]] = totals.get(match[1], 0) + int(value)
    return totals if "exits" in totals else None


def drives_of(xml: bytes) -> dict[str, Drive]:
    drives = {}
    for disk in ElementTree.fromstring(xml).iterfind("devices/disk"):
        target, source, driver = (disk.find(tag) for tag in ("target", "source", "driver"))
        if target is None or source is None:
            continue
        file = next(filter(None, map(source.get, ("file", "dev", "name", "volume"))), None)
        if file:
            protocol = source.get("protocol")
            mode = "default" if driver is None else driver.get("cache", "default")
            drives[target.get("dev", "")] = Drive(
                image_name(f"{protocol}:{file}" if protocol else file),
                "writeback" if mode == "default" else mode,
            )
    return drives
