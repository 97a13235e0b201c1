"""What the host tests of pools and arrays share."""

import json
import queue
import subprocess
import threading
import time
from pathlib import Path

import msgspec

from tests.support import samples
from tests.support.hypervisor.host import spare_disk
from tests.support.hypervisor.image import SLOW_S
from tests.support.watch import Frame, Watch
from vmtop.diagnosis import findings
from vmtop.model.frame import Model
from vmtop.model.history import History
from vmtop.sample.core import Reading, Sample
from vmtop.sample.wire.tree import SOURCES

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
_TYPES = {source.name: source.data_type for source in SOURCES}


class PoolWatch(Watch):
    """Gives frames like `vmtop dump`, from pool_reader.py. It reads the host only when a test asks,
    which leaves an emulated host's CPU to its stores."""

    def __init__(self, host, timeout_s=SLOW_S / 2):
        host.write("/tmp/pool_reader.py", Path(__file__).with_name("pool_reader.py").read_text())
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = host.lab.spawn(*host.machine.ssh, "python3 /tmp/pool_reader.py", **pipes)
        self._lines, self._timeout_s = queue.Queue(), timeout_s
        self._host, self._samples, self._model, self._history = host, [], Model(), History()
        threading.Thread(target=self._read, daemon=True).start()

    def next(self, command=""):
        time.sleep(1)  # The interval.
        print(command, file=self.process.stdin, flush=True)
        tree = json.loads(self._lines.get(timeout=self._timeout_s))
        readings = {
            name: msgspec.convert(reading, Reading[_TYPES[name]], str_keys=True)
            for name, reading in tree["sources"].items()
        }
        sample = msgspec.convert(tree | {"sources": {}}, Sample)
        self._samples.append(sample := msgspec.structs.replace(sample, sources=readings))
        frame = self._model.advance(sample)
        self._history = findings.advance(self._history, sample.wall_ns // 1000, frame)
        return Frame(json.loads(samples.as_json(frame)))

    def fresh(self):
        self.next()
        return self.next()

    def restart(self):
        """Start new collectors, as if vmtop were started only now."""
        return self.next("restart")

    def record(self, name):
        """Save the last samples as a recording."""
        samples.record(file := self._host.lab.path(".vmtop"), self._samples[-3:])
        self._host.save(f"{name}.vmtop", file.read_bytes())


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


def assert_keeps_pace(watch):
    """No collector waits, or no frame would come."""
    return [watch.next() for _ in range(4)][-1]


def plain_guest(host, name, path, options="-S"):
    """A QEMU without libvirt, which starts much faster. By default it only holds its disk open."""
    host.sh(f"""
        qemu-system-x86_64 -name {name} -accel kvm -m 32 -nodefaults -display none -daemonize \\
            -qmp unix:/run/{name}.qmp,server,nowait -pidfile /run/{name}.pid {options} \\
            -drive file={path},if=virtio,format=raw,cache=none >/dev/null 2>&1
    """)


def blocked_threads(host):
    """The program of each of vmtop's threads that is in uninterruptible sleep in two looks."""

    def look():
        lines = host.sh("ps -eLww -o tid=,stat=,args=").splitlines()
        rows = (line.split(None, 2) for line in lines)
        return {
            (tid, "query" if "query_process" in command else "agent")
            for tid, state, command in rows
            if state.startswith("D") and ("query_process" in command or "pool_reader" in command)
        }

    return [program for _, program in look() & look()]
