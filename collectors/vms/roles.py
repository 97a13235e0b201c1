"""Identifies a VM's vCPU threads, iothreads and vhost workers."""

import contextlib
import re

from vmtop.collectors.system.hostfs import list_dir, read_bytes, read_text
from vmtop.collectors.vms.facts import Roles
from vmtop.collectors.vms.guest import Guest
from vmtop.collectors.vms.stat import Stat, parse_stat

# QEMU with debug-threads=on, Firecracker, Cloud Hypervisor, crosvm and kvmtool.
_VCPU = re.compile(rb"(?:CPU |fc_vcpu |vcpu|crosvm_vcpu|kvm-vcpu-)(\d+)(?:/\w+)?")
_IOTHREAD = re.compile(rb"IO (?!mon_iothread)")
VHOST = re.compile(rb"vhost-(\d+)")  # Named after the thread that set it up.


def read_threads(guest: Guest) -> dict[int, Stat]:
    threads = {}
    for tid in list_dir(f"{guest.directory}/task"):
        with contextlib.suppress(OSError, ValueError):  # Threads can exit during the scan.
            threads[int(tid)] = parse_stat(read_bytes(f"{guest.directory}/task/{tid}/stat"))
    return threads


def find_roles(guest: Guest, threads: dict[int, Stat], reported: Roles) -> Roles:
    named = {int(m[1]): tid for tid, stat in threads.items() if (m := _VCPU.fullmatch(stat.comm))}
    listed = {index: tid for index, tid in reported.vcpus.items() if tid in threads}
    if len(set(listed.values())) < len(listed):  # TCG may run all vCPUs on one thread.
        listed = {}
    iothreads = {tid for tid, stat in threads.items() if _IOTHREAD.match(stat.comm)}
    iothreads |= threads.keys() & reported.iothreads
    vhosts = tuple(sorted(tid for tid, stat in threads.items() if VHOST.fullmatch(stat.comm)))
    return Roles(named or listed or _by_behaviour(guest, threads), tuple(sorted(iothreads)), vhosts)


def _by_behaviour(guest: Guest, threads: dict[int, Stat]) -> dict[int, int]:
    """Only a vCPU has guest time or sleeps in KVM. vCPU threads are created in index order."""
    if guest.vm.accelerator != "kvm":
        return {}
    tids = [tid for tid, stat in threads.items() if stat.guest_ns or is_halted(guest, tid)]
    tids.sort(key=lambda tid: (threads[tid].start_ticks, tid))
    return dict(enumerate(tids)) if len(tids) == guest.vm.vcpus else {}


def is_halted(guest: Guest, tid: int) -> bool:
    return (read_text(f"{guest.directory}/task/{tid}/wchan") or "").startswith("kvm_vcpu_block")
