"""KVM's own exit counters, from debugfs."""

import os
import time

from vmtop.collectors.base import RUN_AS_ROOT, BlockingCollector, Result, Unavailable
from vmtop.collectors.system import kernelfs
from vmtop.collectors.system.hostfs import HostFs, list_dir, read_bytes, read_text
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.sample.core import DENIED, MISSING, UNUSED
from vmtop.sample.exits import DEBUGFS, EXIT_COUNTERS, KvmCounters
from vmtop.sample.vms import THREADS

FRESH_NS = 100_000_000  # An older read of a VM's vCPUs does not prove that they still sleep.
_LOCKED_DOWN = "the kernel is locked down (Secure Boot), so exits come from the other sources"


class DebugfsCollector(BlockingCollector[KvmCounters]):
    source = DEBUGFS
    after = (THREADS,)

    def __init__(self, fs: HostFs, guests: Guests) -> None:
        self._fs, self._guests = fs, guests
        self._has_exits = guests.debugfs_has_exits.claim()
        self._refusal: tuple[str, str] | None = None  # The kernel logs each refusal, so try once.
        self._last: dict[str, tuple[int | None, dict[str, int]]] = {}

    def read(self) -> Result[KvmCounters]:
        if self._refusal:
            raise Unavailable(DENIED, *self._refusal)
        guests = [guest for guest in self._guests.all if guest.vm.accelerator == "kvm"]
        self._has_exits.retain({guest.key for guest in guests})
        if not guests:
            raise Unavailable(UNUSED, "no KVM guest runs")
        lockdown = read_text(f"{self._fs.sys}/kernel/security/lockdown")
        if lockdown and "[none]" not in lockdown:
            raise Unavailable(DENIED, _LOCKED_DOWN)
        top = kernelfs.locate(self._fs, "debugfs", "/kernel/debug") + "/kvm"
        # Named PID-FD, after the thread that created the VM.
        directories = {name.split("-")[0]: name for name in list_dir(top) if "-" in name}
        if not directories:
            raise Unavailable(MISSING, "debugfs has no counters for any VM")
        try:
            self._last = {
                guest.key: counters
                for guest in guests
                if (counters := self._read_vm(guest, top, directories))
            }
        except PermissionError as error:
            self._refusal = (
                ("debugfs needs root", RUN_AS_ROOT) if os.geteuid() else (_LOCKED_DOWN, "")
            )
            raise Unavailable(DENIED, *self._refusal) from error
        vms = {key: counters for key, (_, counters) in self._last.items()}
        return Result(KvmCounters(vms), detail=f"exit counters of {len(vms)} of {len(guests)} VMs")

    def _read_vm(
        self, guest: Guest, top: str, directories: dict[str, str]
    ) -> tuple[int | None, dict[str, int]] | None:
        fresh = time.monotonic_ns() - self._guests.threads_checked_ns[guest.key] < FRESH_NS
        threads = self._guests.threads[guest.key]
        vcpu_ns, last = threads.vcpu_ns(), self._last.get(guest.key)
        if last and fresh and vcpu_ns is not None and last[0] == vcpu_ns:
            return last
        name = next((directories[t] for t in map(str, threads.tids) if t in directories), None)
        if name is None:
            return None
        counters = {}
        for counter in last[1] if last else EXIT_COUNTERS:
            try:
                counters[counter] = int(read_bytes(f"{top}/{name}/{counter}"))
            except PermissionError:
                raise
            except (OSError, ValueError):  # Another architecture's counter, or the VM has exited.
                continue
        if "exits" not in counters:
            return None
        self._has_exits.publish(guest.key, True)
        return vcpu_ns, counters
