"""Reads why a VM has ended from the files of its manager. It asks no daemon."""

import os
import re
import stat
from datetime import datetime

from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms.guest import Guest
from vmtop.sample import endings

PART_BYTES = 64 << 10
# QEMU writes to the same file, so only these words are taken from it.
_LIBVIRT_MARKS = re.compile(
    rb"^(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3}\+0000): (?:starting up|shutting down, reason="
    rb"(shutdown|destroyed|crashed|migrated|saved|failed|from-snapshot|daemon|unknown)$)",
    re.MULTILINE,
)
# UPID:node:pid:pstart:start:type:id:user: saved [end status]
_PROXMOX_TASKS = re.compile(
    rb"^UPID:(?:[^:\s]+:){4}(\w+):(\d+):[^:\s]+: \d(?: ([0-9A-F]{8}))?", re.MULTILINE
)
_PROXMOX_REASONS = {
    b"qmstop": endings.DESTROYED,
    b"qmrollback": endings.DESTROYED,
    b"qmshutdown": endings.SHUTDOWN,
    b"qmreboot": endings.SHUTDOWN,
    b"qmsuspend": endings.SAVED,
    b"qmigrate": endings.MIGRATED,
}


def logged_reason(fs: HostFs, guest: Guest, alive_s: float) -> tuple[str | None, bool]:
    """Returns the reason, and whether one is still to be expected. `alive_s` is a time since 1970
    at which the VM still ran. This reads from a disk, so it may hang."""
    if guest.vm.manager == "proxmox":
        tasks = _read_part(f"{fs.root}/var/log/pve/tasks/active", at_the_end=False)
        return _in_proxmox_tasks(tasks, guest.vm.id or "", alive_s), False
    if guest.uses_host_libvirt() and "/" not in (name := guest.config.name or "/"):
        log = _read_part(f"{fs.root}/var/log/libvirt/qemu/{name}.log", at_the_end=True)
        reason = _in_libvirt_log(log, alive_s)
        return reason, bool(log) and reason is None
    return None, False


def _in_libvirt_log(log: bytes, alive_s: float) -> str | None:
    """The log holds every run of the domain, and the next may have begun."""
    marks: list[tuple[bytes, bytes]] = _LIBVIRT_MARKS.findall(log)
    for stamp, reason in marks:
        if reason and _seconds_of(stamp) >= alive_s:
            return reason.decode()
    return (marks[-1][1].decode() or None) if marks else None


def _seconds_of(stamp: bytes) -> float:
    try:
        return datetime.fromisoformat(stamp.decode()).timestamp()
    except ValueError:
        return 0


def _in_proxmox_tasks(tasks: bytes, vm_id: str, alive_s: float) -> str | None:
    """A task that would end the VM, and had not finished while the VM still ran."""
    for kind, task_id, ended in _PROXMOX_TASKS.findall(tasks):
        is_current = not ended or int(ended, 16) >= int(alive_s)
        if task_id.decode() == vm_id and is_current and kind in _PROXMOX_REASONS:
            return _PROXMOX_REASONS[kind]
    return None


def _read_part(path: str, at_the_end: bool) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
            if not stat.S_ISREG((found := os.fstat(file.fileno())).st_mode):
                return b""
            file.seek(max(found.st_size - PART_BYTES, 0) if at_the_end else 0)
            return file.read(PART_BYTES)
    except (OSError, ValueError):
        return b""
