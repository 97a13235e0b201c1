"""The one process, cgroup or systemd unit at which a command is aimed."""

import posixpath
import re
from typing import NamedTuple

from vmtop.diagnosis.wording import quote
from vmtop.model.findings import Advice
from vmtop.model.frame import Frame
from vmtop.model.storage.disks import DiskRow, with_all_below
from vmtop.model.vms.rows import VmRow
from vmtop.sample.controls import CONTROLS, ControlGroup, Controlled, Controls
from vmtop.sample.disks import DISKSTATS

# What lies below a service or a scope is delegated, such as the units of a user's own systemd.
_UNITS = re.compile(r"(/[^/]+\.slice(?![^/]))*(/[^/]+\.(service|scope)(?![^/]))?")


class Unit(NamedTuple):
    name: str
    path: str  # Of its cgroup.


def unit_around(path: str) -> Unit | None:
    """The innermost unit of the system's systemd that holds this cgroup."""
    own = match[0] if (match := _UNITS.match(path)) else ""
    name = posixpath.basename(own).removeprefix("_")  # How systemd escapes a name like cpu.slice.
    return Unit(name, own) if name not in ("", "init.scope") else None


def unit_at(path: str) -> str | None:
    """The unit whose own cgroup this is. systemd overwrites what others write to its files."""
    return unit.name if (unit := unit_around(path)) and unit.path == path else None


class Target(NamedTuple):
    pid: int
    facts: Controlled
    host: Controls
    cpu_pct: float | None = None
    bytes_per_s: float | None = None

    def unit(self, cgroup: ControlGroup) -> Unit | None:
        """The service or scope that it runs in."""
        unit = unit_around(cgroup.path) if self.host.has_systemd else None
        return unit if unit and not unit.name.endswith(".slice") else None


def _targets(frame: Frame) -> list[Target]:
    if (span := frame.spans.of(CONTROLS)) is None:
        return []
    targets = []
    for pid, new in span.after.processes.items():
        target = Target(pid, new, span.after)
        if span.before and span.seconds and (old := span.before.processes.get(pid)):
            moved = (new.io_bytes or 0) - (old.io_bytes or 0)
            cpu_pct = (new.cpu_ns - old.cpu_ns) / span.seconds / 1e7
            target = target._replace(cpu_pct=cpu_pct, bytes_per_s=moved / span.seconds)
        targets.append(target)
    return targets


def of_vm(frame: Frame, vm: VmRow) -> Target | None:
    return next((target for target in _targets(frame) if target.pid == vm.pid), None)


def _namesakes(frame: Frame, name: str) -> list[Target]:
    vms = {vm.pid for vm in frame.vms}
    return [each for each in _targets(frame) if each.facts.name == name and each.pid not in vms]


def busiest(frame: Frame, name: str) -> Target | None:
    """Of the programs with this name, the one that uses the most CPU."""
    return max(
        _namesakes(frame, name), key=lambda t: (t.cpu_pct or 0, t.facts.cpu_ns), default=None
    )


def heaviest(frame: Frame, name: str, disk: DiskRow) -> Target | None:
    """Of the programs with this name, the one with the most I/O that uses the device."""
    stats = frame.spans.latest(DISKSTATS)
    devices = stats.devices if stats else {}
    names = {each.number: name for name, each in devices.items()}

    def weight(target: Target) -> tuple[bool, float, int]:
        own = [names[number] for number in target.facts.devices if number in names]
        uses_it = disk.name in with_all_below(devices, own)
        return uses_it, target.bytes_per_s or 0, target.facts.io_bytes or 0

    return max(_namesakes(frame, name), key=weight, default=None)


def is_within(path: str, ancestor: str) -> bool:
    return f"{path}/".startswith(ancestor.rstrip("/") + "/")


def cgroup_file(cgroup: ControlGroup, path: str, name: str) -> str:
    return quote(posixpath.join(cgroup.top + path, name))


def set_property(unit: str, *settings: str) -> str:
    """It lasts until the unit ends or the host restarts."""
    return f"systemctl set-property --runtime -- {quote(unit)} {' '.join(map(quote, settings))}"


def find(name: str, why: str) -> Advice:
    """For a program whose process is unknown, as in a recording of an older vmtop."""
    command = f"ps -o pid,pcpu,ni,comm,cgroup -C {quote(name)}"
    return Advice(f"{why} First find its process.", command)


def pause(text: str, pid: int) -> Advice:
    return Advice(text, f"kill -STOP {pid}", f"kill -CONT {pid}")
