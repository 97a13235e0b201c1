"""The limits and counters of cgroups, in version 1 and 2."""

import functools
import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from vmtop.collectors.system.hostfs import HostFs, read_text, to_number
from vmtop.sample.resources import Quota
from vmtop.sample.vms import IoLimits

T = TypeVar("T")

_NO_LIMIT = 2**62  # Version 1 writes a huge number.
_IO_KEYS = {"rbps": "read_bps", "wbps": "write_bps", "riops": "read_iops", "wiops": "write_iops"}
_CLEARERS: list[Callable[[], None]] = []


def cached_until_cleared(function: Callable[..., T]) -> Callable[..., T]:
    cached = functools.lru_cache(maxsize=256)(function)
    _CLEARERS.append(cached.cache_clear)
    return cached


def clear_cache() -> None:
    """Between calls, each file is read once, however many VMs are below its cgroup."""
    for clear in _CLEARERS:
        clear()


@cached_until_cleared
def _read(path: str) -> str:
    return read_text(path) or ""


class Cgroup(NamedTuple):
    top: str  # Where its hierarchy is mounted.
    path: str
    is_v2: bool

    def read(self, name: str) -> str:
        return _read(f"{self.top}{self.path}/{name}")

    def has(self, name: str) -> bool:
        return os.path.exists(f"{self.top}{self.path}/{name}")

    def number(self, name: str) -> int | None:
        number = to_number(self.read(name))
        return number if number is not None and number < _NO_LIMIT else None

    def stats(self, name: str) -> dict[str, int]:
        return {key: int(value) for key, value in re.findall(r"(?m)^(\w+) (\d+)$", self.read(name))}

    def lineage(self) -> Iterator["Cgroup"]:
        """Yields this cgroup and its ancestors below the root, any of which may set a limit."""
        path = self.path
        while path not in ("", "/"):
            yield self._replace(path=path)
            path = os.path.dirname(path)


@cached_until_cleared
def unified_top(fs: HostFs) -> str:
    top = f"{fs.sys}/fs/cgroup"
    return top if os.path.exists(f"{top}/cgroup.controllers") else f"{top}/unified"


def cgroup_of(fs: HostFs, membership: str, controller: str) -> Cgroup | None:
    """`membership` is the text of a thread's cgroup file, and `controller` version 1's name."""
    found = None
    for names, path in re.findall(r"(?m)^\d+:([^:\n]*):(/.*)$", membership):
        if "/.." in path:  # Outside our cgroup namespace.
            continue
        if controller in names.split(","):
            return Cgroup(f"{fs.sys}/fs/cgroup/{names}", path, False)
        found = found if names else Cgroup(unified_top(fs), path, True)
    return found


def quota_of(cgroup: Cgroup, vcpus: int | None) -> Quota | None:
    names = ("cpu.max",) if cgroup.is_v2 else ("cpu.cfs_quota_us", "cpu.cfs_period_us")
    match = re.fullmatch(r"([1-9]\d*) ([1-9]\d*)", " ".join(map(cgroup.read, names)))
    if match is None:
        return None
    stats = cgroup.stats("cpu.stat")
    periods = stats.get("nr_periods", 0), stats.get("nr_throttled", 0)
    return Quota(int(match[1]), int(match[2]), *periods, vcpus)


def io_limits_of(cgroup: Cgroup) -> dict[str, IoLimits]:
    """Returns the tightest limits by device. In version 1, limits are not inherited."""
    found: list[tuple[str, str, str]] = []
    for each in cgroup.lineage() if cgroup.is_v2 else ():
        for device, rest in re.findall(r"(?m)^(\d+:\d+) (.*)", each.read("io.max")):
            found += [
                (device, _IO_KEYS[k], v) for k, v in re.findall(r"\b([rw](?:bps|iops))=(\d+)", rest)
            ]
    for name in () if cgroup.is_v2 else _IO_KEYS.values():
        text = cgroup.read(f"blkio.throttle.{name}_device")
        found += [(device, name, value) for device, value in re.findall(r"(\d+:\d+) (\d+)", text)]
    limits: dict[str, IoLimits] = {}
    for device, name, value in found:
        own = limits.setdefault(device, {})
        own[name] = min(int(value), own.get(name, _NO_LIMIT))
    return limits


def memory_limit_of(cgroup: Cgroup) -> int | None:
    names = ("memory.max", "memory.high") if cgroup.is_v2 else ("memory.limit_in_bytes",)
    limits = (each.number(name) for each in cgroup.lineage() for name in names)
    return min(filter(None, limits), default=None)
