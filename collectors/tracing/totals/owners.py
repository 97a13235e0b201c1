"""Maps threads and processes to the VM or program that owns them."""

import re
from typing import NamedTuple

from vmtop.collectors.system.hostfs import HostFs, as_text, read_text
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.sample.trace import IDLE

_TGID = re.compile(r"^Tgid:\s*(\d+)", re.MULTILINE)


class Owner(NamedTuple):
    vm: str | None  # A VM's key,
    program: str = ""  # or else a program's name.


def comm_text(comm: bytes) -> str:
    return as_text(comm.partition(b"\0")[0].strip())


class Owners:
    """Caches owners until `forget` is called, because pids are reused."""

    def __init__(self, fs: HostFs, guests: Guests) -> None:
        self.fs, self.guests = fs, guests
        self._owners: dict[int, Owner] = {}
        self._threads: dict[int, Guest] = {}
        self._checked = False
        self._basis: object = None
        self._running_vms: tuple[object, set[str]] = (None, set())

    def forget(self) -> None:
        self._owners, self._checked = {}, False

    def running_vms(self) -> set[str]:
        if (guests := self.guests.all) is not self._running_vms[0]:
            self._running_vms = guests, {guest.key for guest in guests}
        return self._running_vms[1]

    def guest_of(self, tid: int) -> Guest | None:
        if not self._checked:
            threads = self.guests.threads
            basis = [(g, t.tids) for g in self.guests.all if (t := threads[g.key]).process]
            if basis != self._basis:
                self._threads = {tid: g for g, tids in basis for tid in (*tids, *g.kernel_vhosts)}
            self._basis, self._checked = basis, True
        return self._threads.get(tid)

    def of_process(self, pid: int, comm: bytes) -> Owner:
        """If the process has exited, it is named by `comm`, which may be any of its threads'."""
        if pid not in self._owners:
            if guest := self.guest_of(pid):
                self._owners[pid] = Owner(guest.key)
            else:
                name = read_text(f"{self.fs.proc}/{pid}/comm") or comm_text(comm) if pid else IDLE
                if not name:
                    return Owner(None, f"pid {pid}")
                self._owners[pid] = Owner(None, "kworker" if name.startswith("kworker/") else name)
        return self._owners[pid]

    def of_thread(self, tid: int, comm: bytes) -> Owner:
        if tid not in self._owners:
            pid = tid
            if tid and not self.guest_of(tid):  # QEMU's workers are short-lived.
                match = _TGID.search(read_text(f"{self.fs.proc}/{tid}/status") or "")
                pid = int(match[1]) if match else tid
            self._owners[tid] = self.of_process(pid, comm)
        return self._owners[tid]
