"""The kernel's log, from the oldest message that it still holds."""

import os
import time
from collections.abc import Iterator

from msgspec.structs import replace

from vmtop.collectors.base import RUN_AS_ROOT, BlockingCollector, Result, Unavailable
from vmtop.collectors.host.kmsg.clock import LogClock
from vmtop.collectors.host.kmsg.entries import Entries
from vmtop.collectors.host.kmsg.messages import recognize, unknown_error
from vmtop.collectors.host.kmsg.oom import OomReports
from vmtop.collectors.host.kmsg.owners import RecentVms, with_device
from vmtop.collectors.host.kmsg.ports import FormerPorts
from vmtop.collectors.host.kmsg.records import Device, PlainFile, Record, open_log
from vmtop.collectors.system.hostfs import HostFs, read_number
from vmtop.collectors.vms.guest import Guests
from vmtop.sample.core import DENIED, PARTIAL
from vmtop.sample.kernel_log import KMSG, KernelLog, LogEntry
from vmtop.sample.vms import THREADS, VMS

# Unknown errors this soon after a message are the rest of its report, such as a dump of registers.
REPORT_NS = 100_000_000


class KmsgCollector(BlockingCollector[KernelLog]):
    source = KMSG
    after = (VMS, THREADS)

    def __init__(self, fs: HostFs, guests: Guests) -> None:
        self._fs, self._guests = fs, guests
        self._opened: tuple[Device | PlainFile, LogClock] | None = None
        self._vms, self._oom, self._entries = RecentVms(fs, guests), OomReports(), Entries()
        self._ports = FormerPorts()
        self._emptied_ns: int | None = None  # When the last read began that left nothing unread.
        self._entry_stamp_ns, self._knew_all_vms = -2 * REPORT_NS, False

    def _open(self) -> tuple[Device | PlainFile, LogClock]:
        try:
            log = open_log(f"{self._fs.root}/dev/kmsg")
        except PermissionError as error:
            if not read_number(f"{self._fs.proc}/sys/kernel/dmesg_restrict"):
                raise
            detail = "kernel.dmesg_restrict keeps the kernel's log from users without CAP_SYSLOG"
            fix = RUN_AS_ROOT if os.geteuid() else "give vmtop CAP_SYSLOG and access to /dev/kmsg"
            raise Unavailable(DENIED, detail, fix) from error
        return log, LogClock(self._fs, isinstance(log, Device))

    def read(self) -> Result[KernelLog]:
        log, clock = self._opened = self._opened or self._open()
        knows_all_vms, began_ns = self._guests.complete, time.monotonic_ns()
        self._vms.note()
        if knows_all_vms and not self._knew_all_vms:
            known = self._entries.by_number
            self._entries.by_number = {n: e if e.vm else self._vms.tie(e) for n, e in known.items()}
        self._knew_all_vms = knows_all_vms
        if records := [record for record in log.read() if record.is_kernel]:
            clock.correct(records[-1].stamp_ns, self._emptied_ns, time.monotonic_ns())
            self._entries.add(self._recognized(records, clock), self._tie)
        data = KernelLog(self._entries.by_number, log.lost, self._ports.latest)
        if log.is_behind:
            return Result(data, PARTIAL, "the latest messages of the kernel are not yet read")
        self._emptied_ns = began_ns
        lost = f"; {log.lost:,} were overwritten unread" if log.lost else ""
        return Result(data, detail=f"the kernel's messages{lost}")

    def _tie(self, entry: LogEntry) -> LogEntry:
        return self._vms.tie(with_device(self._fs, entry))

    def _recognized(self, records: list[Record], clock: LogClock) -> Iterator[LogEntry]:
        now_ns, is_old = time.monotonic_ns(), self._emptied_ns is None
        for record in records:
            time_ns = min(now_ns, record.stamp_ns + clock.offset_ns)
            if is_old:  # Later changes come by netlink.
                self._ports.take(record.text, time_ns)
            entry = self._oom.take(record) or recognize(record)
            if entry is None and record.stamp_ns - self._entry_stamp_ns > REPORT_NS:
                entry = unknown_error(record)
            if entry:
                self._entry_stamp_ns = record.stamp_ns
            if isinstance(entry, LogEntry):
                yield replace(entry, time_ns=time_ns, last_ns=time_ns, is_old=is_old)

    def close(self) -> None:
        if opened := self._opened:
            self._opened = None
            opened[0].close()
