"""Guests that die or lock up, and those that only end or compute."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

from benchmarks.blind.draws import BEFORE, GUEST, MEMORY, NBD, STEP, Case, Draw, Staged, Work
from benchmarks.blind.failures import exits
from tests.support import guests
from tests.support.cgroups import Cgroup
from tests.support.core import Lab, Namespace, wait_for

HALTS, COMPUTES, ONLY_SENDS, LOCKS_UP, PANICS, POWERS_OFF = range(6)  # The modes of server.asm.
_MODES = {"lockup": LOCKS_UP, "panic": PANICS, "serving-and-computing": COMPUTES}
_MODES |= {"batch-job": ONLY_SENDS}
# It takes memory until the VM is gone.
_HOG = """
import sys, time
open("/proc/self/comm", "w").write("indexer")
held = []
while len(held) < 150 and b"VmRSS" in open(f"/proc/{sys.argv[1]}/status", "rb").read():
    held.append(b"x" * (4 << 20))
time.sleep(600)
"""


class Server:
    """A guest with steady disk I/O and traffic, in a network namespace of its own."""

    def __init__(self, lab: Lab, work: Work, prefix: tuple[object, ...] = ()) -> None:
        defines = f"HZ={max(600 // work.think_ms, 20)}", f"SECTORS={work.sectors}"
        image, network = lab.path(".img"), Namespace(lab, "net")
        code = guests.assemble(lab, Path(__file__).with_name("server.asm"), *defines).read_bytes()
        image.write_bytes(code.ljust(4 << 20, b"\0"))
        network.run("sh", "-c", "ip tuntap add tap0 mode tap && ip link set tap0 addrgenmode none")
        network.run("ip", "link", "set", "tap0", "up")
        self.name, self._serial = work.name, lab.path(".serial")
        os.mkfifo(f"{self._serial}.in"), os.mkfifo(f"{self._serial}.out")
        self.guest = guests.disk_guest(
            lab,
            work.name,
            image,
            *guests.nic("tap0", "52:54:00:00:00:01"),
            *("-serial", f"pipe:{self._serial}", "-device", "pvpanic", "-action", "panic=pause"),
            drive="cache=writeback",
            prefix=(*prefix, *network.prefix, "prlimit", "--core=0"),
            wait=False,
        )

    def set_mode(self, mode: int) -> None:
        Path(f"{self._serial}.in").write_bytes(bytes([mode]))

    def rounds(self) -> int:
        return self.guest.marker.stat().st_size


class Host(Staged):
    def __init__(self, lab: Lab, draw: Draw) -> None:
        self._lab, self._draw = lab, draw
        # The kernel's log tells a VM's name only through a cgroup that is named as libvirt's.
        libvirts = f"qemu-1-{draw.subject.name}.libvirt-qemu" if draw.shape == BEFORE else ""
        self._cgroup = Cgroup(lab, "memory", libvirts) if "oom" in draw.fault else None
        prefix = self._cgroup.prefix if self._cgroup else ()
        self.subject = Server(lab, draw.subject, prefix)
        self.workers = self.subject, *(Server(lab, work) for work in draw.bystanders)
        self._leaver = Server(lab, draw.others[0]) if draw.fault == "orderly-end" else None
        for name in draw.sleepers:
            guests.rom_guest(lab, name)
        for server in filter(None, (*self.workers, self._leaver)):
            server.guest.wait_until_running()

    def culprits(self) -> list[str]:
        return ["indexer"] if self._draw.fault == "oom-kill" else []

    def turn(self, level: float) -> None:
        fault, strength, guest = self._draw.fault, self._draw.strength, self.subject.guest
        if fault in _MODES:
            self.subject.set_mode(_MODES[fault] if level else HALTS)
        elif level and fault == "crash":
            numbers = signal.SIGKILL, signal.SIGABRT, signal.SIGSEGV
            guest.process.send_signal(numbers[int(strength * len(numbers))])
        elif level and fault == "orderly-end":
            self._end(self._leaver, strength)
        elif level and self._cgroup:
            self._exhaust_memory(self._cgroup, kills_the_vm=fault == "oom-kill")
        elif level and fault in ("file-limit", "many-files"):
            share = 0.92 + 0.08 * strength if fault == "file-limit" else 0.3 + 0.45 * strength
            use_up_files(guest, share)

    def _end(self, leaver: Server, strength: float) -> None:
        if strength < 1 / 3:
            leaver.set_mode(POWERS_OFF)
        elif strength < 2 / 3:
            leaver.guest.process.terminate()
        else:
            leaver.guest.qmp("migrate", uri="exec:cat >/dev/null")
            wait_for(lambda: leaver.guest.qmp("query-status")["status"] != "running", "it to move")
            leaver.guest.process.terminate()

    def _exhaust_memory(self, cgroup: Cgroup, kills_the_vm: bool) -> None:
        """The kernel kills the VM if that has the higher score, and else the hog."""
        pid, limit = self.subject.guest.pid, round(100 + 60 * self._draw.strength) << 20
        no_swap = ("memory.swap.max", "memory.max")
        if not cgroup.is_v2:
            no_swap = ("memory.swappiness", "memory.limit_in_bytes")
        for name, value in zip(no_swap, (0, limit), strict=True):
            (cgroup.path / name).write_text(str(value))
        Path(f"/proc/{pid}/oom_score_adj").write_text("1000" if kills_the_vm else "0")
        self._lab.spawn(*cgroup.prefix, sys.executable, "-c", _HOG, pid, stderr=subprocess.DEVNULL)


class InternalError(exits.Host):
    """Only KVM has such errors, so these guests are the ones that run under it."""

    def culprits(self) -> list[str]:
        return []

    def turn(self, level: float) -> None:
        self.subject.set_load(exits.FAILS if level else 0)


def _dead_guest(lab: Lab, draw: Draw) -> Staged:
    return (Host if draw.strength < 0.5 else InternalError)(lab, draw)


def use_up_files(guest: guests.Guest, share: float) -> None:
    """Opens files in QEMU, and sets its limit so that they are this share of it."""
    fds = f"/proc/{guest.pid}/fd"
    count = len(os.listdir(fds)) + 60
    for number in range(60):
        guest.qmp("blockdev-add", driver="file", filename=str(guest.marker), **_node(number))
    wait_for(lambda: len(os.listdir(fds)) <= count, "QEMU to close our connection")
    _, hard_limit = resource.prlimit(guest.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(guest.pid, resource.RLIMIT_NOFILE, (int(count / share), hard_limit))


def _node(number: int) -> dict[str, object]:
    return {"node-name": f"leak{number}", "read-only": True, "locking": "off"}


_ANY_STORE = (NBD,)  # These guests have an image of their own.
_HEALTHY = ("serving-and-computing", "batch-job", "orderly-end", "oom-of-a-program", "many-files")
CASES = {
    "oom-kill": Case(Host, MEMORY, (STEP, BEFORE), _ANY_STORE),
    "crash": Case(Host, GUEST, (STEP,), _ANY_STORE),
    "panic": Case(_dead_guest, GUEST, (STEP, BEFORE), _ANY_STORE),
    "lockup": Case(Host, GUEST, (STEP,), _ANY_STORE),
    "file-limit": Case(Host, GUEST, (STEP, BEFORE), _ANY_STORE, foretells=True),
    **dict.fromkeys(_HEALTHY, Case(Host, None, (STEP,), _ANY_STORE)),
}
