"""Detects whether /proc hides some of the host's processes."""

import contextlib
import os
import re
from collections.abc import Sequence

from vmtop.collectors.base import RUN_AS_ROOT, Unavailable
from vmtop.collectors.system import kernelfs
from vmtop.collectors.system.hostfs import HostFs, list_dir, read_link
from vmtop.collectors.vms.fds import KVM_VM
from vmtop.collectors.vms.guest import Guest
from vmtop.sample.vms import USE_HOST_PIDS

_INITIAL_NAMESPACE = f"pid:[{0xEFFFFFFC}]"  # PROC_PID_INIT_INO, fixed since Linux 3.8.
_KVM_INSTANCE = re.compile(r"\d+-\d+")  # PID-FD


class Visibility:
    def __init__(self, fs: HostFs) -> None:
        self._fs = fs
        self._is_procfs = os.path.islink(f"{fs.proc}/self")  # As opposed to a copy of its files.
        # Only root may read the link of process 1.
        self._namespace = read_link(f"{fs.proc}/1/ns/pid") or read_link(f"{fs.proc}/self/ns/pid")
        self.in_pid_namespace = self._namespace not in (None, _INITIAL_NAMESPACE)

    def what_is_hidden(
        self, guests: Sequence[Guest], sees_kernel_threads: bool
    ) -> tuple[str, str] | None:
        """Returns why there may be VMs other than `guests`, and the fix."""
        if (self._is_procfs or os.geteuid()) and not os.path.exists(f"{self._fs.proc}/1"):
            return "/proc hides other users' processes (hidepid)", RUN_AS_ROOT
        if self.in_pid_namespace:
            if not guests:
                return "vmtop's pid namespace hides any VMs of the host", USE_HOST_PIDS
            if (hidden := self._count_kvm_instances() - sum(map(_kvm_instances, guests))) > 0:
                return f"vmtop's pid namespace hides {hidden} of KVM's VMs", USE_HOST_PIDS
        elif self._is_procfs and not sees_kernel_threads:
            return "/proc hides some of the host's processes", f"{RUN_AS_ROOT}, or {USE_HOST_PIDS}"
        return None

    def _count_kvm_instances(self) -> int:
        """Counts KVM's VMs in all namespaces, from debugfs. Returns 0 if that is unreadable."""
        with contextlib.suppress(Unavailable):
            top = kernelfs.locate(self._fs, "debugfs", "/kernel/debug")
            return sum(1 for name in list_dir(f"{top}/kvm") if _KVM_INSTANCE.fullmatch(name))
        return 0


def _kvm_instances(guest: Guest) -> int:
    return list(guest.fds.values()).count(KVM_VM) if guest.fds is not None else 1
