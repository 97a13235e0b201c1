"""What the host tests of pools and arrays share."""

import itertools
from datetime import datetime

from tests.support.hypervisor.host import spare_disk

SYSFS = (
    "/proc/diskstats",
    "/proc/1/mountinfo",
    "/proc/1/net/dev",
    "/sys/dev/block/*",
    "/sys/class/block/*/dev",
    "/sys/class/block/*/holders/*",
    *(f"/sys/block/*/{file}" for file in ("dev", "size", "slaves/*", "device/state")),
    *(f"/sys/block/*/dm/{file}" for file in ("name", "uuid", "suspended")),
)
OWN_SOURCES = ("zfs", "dm", "md", "diskstats", "host")


class Breakable:
    """A dm device on a part of a spare disk, which can hang or fail."""

    def __init__(self, host, name, disk, start_mib=0, size_mib=512):
        self._host, self.name, self.path = host, name, f"/dev/mapper/{name}"
        self._sectors = size_mib * 2048
        self._target = f"linear {spare_disk(disk)} {start_mib * 2048}"
        host.sh(f"dmsetup create {name} --table '0 {self._sectors} {self._target}'")

    def hang(self):
        self._host.sh(f"dmsetup suspend --nolockfs {self.name}")

    def fail(self):
        self._load("error")

    def repair(self):
        self._load(self._target)

    def _load(self, target):
        self._host.sh(f"""
            dmsetup reload {self.name} --table '0 {self._sectors} {target}'
            dmsetup resume --nolockfs --noudevsync {self.name}
        """)


def kernel_name(host, path):
    return host.sh(f"basename $(realpath {path})").strip()


def members(frame, store):
    return {row["name"]: row["state"] for row in frame.rows("store_members", store=store)}


def until_health(watch, store, health):
    """The first frame in which the store has this health."""
    return watch.until(lambda frame: frame.row("stores", name=store)["health"] == health)


def assert_keeps_pace(watch, frames=12):
    """Samples keep coming, and no collector waits. The limit allows for an emulated host."""
    seen = [watch.fresh(), *(watch.next() for _ in range(frames))]
    times = [datetime.fromisoformat(frame["time"]) for frame in seen]
    gaps = sorted((b - a).total_seconds() for a, b in itertools.pairwise(times))
    assert gaps[len(gaps) // 2] < 1.5, gaps
    for name in OWN_SOURCES:
        assert [frame.source(name)["status"] for frame in seen].count("stale") < frames / 4, name
    return seen[-1]


def blocked_threads(host):
    """The program of each of vmtop's threads that is in uninterruptible sleep in two looks."""

    def look():
        lines = host.sh("ps -eLww -o tid=,stat=,args=").splitlines()
        rows = (line.split(None, 2) for line in lines)
        return {
            (tid, "query" if "query_process" in command else "agent")
            for tid, state, command in rows
            if state.startswith("D") and "vmtop" in command
        }

    return [program for _, program in look() & look()]
