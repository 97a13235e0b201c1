"""Finds the VMs of the processes that the log names, and the disks at its bus addresses."""

import glob
import os
import re
import time
from collections import deque
from collections.abc import Collection

from msgspec.structs import replace

from vmtop.collectors.host.kmsg.clock import uptime_ns
from vmtop.collectors.system.hostfs import HostFs, as_text, read_text
from vmtop.collectors.vms.changes import Changes
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.sample.kernel_log import CRASH, OOM_KILL, LogEntry, MemoryHolder

_TICKS_KEPT = 3
_CLOCK_ERROR_NS = 2 * 10**9
# libvirt's names for a VM's cgroup, with and without systemd, and Proxmox's.
_VM_CGROUP = re.compile(
    r"/machine-qemu-\d+-([^/]+)\.scope|/qemu-\d+-([^/]+)\.libvirt-qemu|/qemu\.slice/(\d+)\.scope"
)

_DISKS_AT = (
    (re.compile(r"sd (\d+:\d+:\d+:\d+): "), "class/scsi_device/{}/device/block/*"),
    (re.compile(r"(ata\d+)[.:]"), "class/ata_port/{}/device/host*/target*/*/block/*"),
)


def with_device(fs: HostFs, entry: LogEntry) -> LogEntry:
    """Listing these directories sends the disk no command."""
    for address, place in () if entry.device else _DISKS_AT:
        if match := address.match(entry.text):
            disks = glob.glob(place.format(match[1]), root_dir=fs.sys)
            if len(disks) == 1:
                return replace(entry, device=as_text(os.path.basename(disks[0])))
    return entry


class RecentVms:
    """The VMs of the last few ticks, because a VM may be gone before its last message is read."""

    def __init__(self, fs: HostFs, guests: Guests) -> None:
        self._fs, self._guests = fs, guests
        self._ticks = deque[dict[Guest, Collection[int]]](maxlen=_TICKS_KEPT)
        self._changes = Changes(guests, guests.threads)
        self._by_tid: dict[int, Guest] | None = None

    def note(self) -> None:
        """Call this in every tick."""
        guests = self._changes.take(time.monotonic())
        known = {} if self._changes.has_all(guests) else self._ticks[-1]
        self._ticks.append(known | {each: self._guests.threads[each.key].tids for each in guests})
        self._by_tid = None

    def tie(self, entry: LogEntry) -> LogEntry:
        if entry.pid is None:
            return entry
        if entry.oom:
            holders = tuple(self._tie_holder(holder, entry) for holder in entry.oom.holders)
            entry = replace(entry, oom=replace(entry.oom, holders=holders))
        if guest := self._guest_of(entry.pid or 0, entry):
            return replace(entry, vm=guest.key, vm_name=guest.vm.name)
        cgroup = entry.oom.victim_cgroup if entry.oom else None
        if match := _VM_CGROUP.search((cgroup or "").replace(r"\x2d", "-")):
            return replace(entry, vm_name=next(filter(None, match.groups())))
        return entry

    def _tie_holder(self, holder: MemoryHolder, entry: LogEntry) -> MemoryHolder:
        guest = self._guest_of(holder.pid, entry)
        return replace(holder, vm=guest.key, vm_name=guest.vm.name) if guest else holder

    def _guest_of(self, tid: int, entry: LogEntry) -> Guest | None:
        if self._by_tid is None:
            self._by_tid = {
                each: guest
                for tick in self._ticks
                for guest, tids in tick.items()
                for each in (guest.vm.pid, *tids, *guest.kernel_vhosts)
            }
        guest = self._by_tid.get(tid) or self._by_tid.get(self._process_of(tid))
        if guest is None or self._started_after(guest, entry):
            return None
        # The id of a process that died long ago may have gone to a new thread of an old VM.
        has_died = entry.is_old and entry.kind in (OOM_KILL, CRASH)
        return None if has_died and tid != guest.vm.pid else guest

    def _process_of(self, tid: int) -> int:
        """For a thread that is newer than the list of its VM's threads."""
        status = read_text(f"{self._fs.proc}/{tid}/status") or ""
        return int(match[1]) if (match := re.search(r"(?m)^Tgid:\s*(\d{1,9})", status)) else tid

    def _started_after(self, guest: Guest, entry: LogEntry) -> bool:
        """If so, the pid was another process's."""
        if not entry.is_old or guest.vm.started_ms is None or not (up_ns := uptime_ns(self._fs)):
            return False
        logged_ns = up_ns - (time.monotonic_ns() - entry.last_ns)
        return guest.vm.started_ms * 10**6 > logged_ns + _CLOCK_ERROR_NS
