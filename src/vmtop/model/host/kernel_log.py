"""The kernel's messages, each tied to its VM, store or link."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from functools import cached_property

from msgspec import Struct

from vmtop.model.events import CRITICAL, INFO, ROUTINE, WARNING, EventRow
from vmtop.model.stores.tables import StoreTables
from vmtop.sample import kernel_log as log
from vmtop.sample.core import STARTING, Sample
from vmtop.sample.disks import DISKSTATS
from vmtop.sample.kernel_log import KMSG, LogEntry
from vmtop.sample.remote_stores import REMOTE_DISKS
from vmtop.sample.vms import Vm

MAX_EVENTS, MAX_OLD_EVENTS = 20, 50  # In one interval, and from before the agent started.
_SEVERITIES = {
    **dict.fromkeys((log.POOL_FULL, log.POOL_FAILED, log.FS_ERROR, log.LOCKUP), CRITICAL),
    **dict.fromkeys((log.PATH_UP, log.SERVER_UP, log.POOL_OK, log.LINK_UP, log.SPLIT_LOCK), INFO),
    **dict.fromkeys((log.KVM_NOTICE, log.OTHER), ROUTINE),
}
_CEPH_KINDS = ("rbd", "cephfs")


class KernelRow(Struct, gc=False):
    key: int
    logged: str
    age_s: float
    kind: str
    severity: str
    count: int
    vm: str | None
    store: str | None
    link: str | None
    device: str | None
    server: str | None
    pid: int | None
    task: str | None
    text: str
    store_keys: tuple[str, ...]

    @property
    def subject(self) -> str | None:
        return self.vm or self.store or self.link or self.device or self.server


def _severity(entry: LogEntry) -> str:
    if entry.kind in (log.OOM_KILL, log.CRASH) and entry.vm_name:
        return CRITICAL
    return INFO if entry.kind == log.CRASH else _SEVERITIES.get(entry.kind, WARNING)


class KernelMessages:
    def __init__(
        self,
        sample: Sample,
        vms: Mapping[str, Vm],
        store_tables: StoreTables,
        time: datetime,
    ) -> None:
        self._sample, self._vms = sample, vms
        self._store_tables, self._time = store_tables, time
        self.entries = found.entries if (found := sample.reading(KMSG).data) else {}
        self._disks = disks.devices if (disks := sample.reading(DISKSTATS).data) else {}
        self._rows: dict[int, KernelRow] = {}

    def age_s(self, time_ns: int) -> float:
        return min(max(0, self._sample.time_ns - time_ns), self._sample.wall_ns) / 1e9

    def rows(self) -> list[KernelRow]:
        """The latest first."""
        order = sorted(self.entries, key=lambda n: (self.entries[n].last_ns, n), reverse=True)
        return [self.row(number) for number in order]

    def row(self, number: int) -> KernelRow:
        if number not in self._rows:
            self._rows[number] = self._derive(number, self.entries[number])
        return self._rows[number]

    def _derive(self, number: int, entry: LogEntry) -> KernelRow:
        time = self._time - timedelta(seconds=self.age_s(entry.last_ns))
        devices = self._devices_of(entry)
        keys = self._stores_of(entry, devices)
        vm = self._vms.get(entry.vm or "") or self._tap_owners.get(entry.link or "")
        return KernelRow(
            key=number,
            logged=time.isoformat(timespec="milliseconds"),
            age_s=self.age_s(entry.last_ns),
            kind=entry.kind,
            severity=_severity(entry),
            count=entry.count,
            vm=vm.name if vm else entry.vm_name,
            store=",".join(self._store_tables.stores[key].name for key in keys) or None,
            link=entry.link,
            device=devices[0] if len(devices) == 1 else entry.device,
            server=entry.server,
            pid=entry.pid,
            task=entry.task,
            text=entry.text or entry.unknown_text,
            store_keys=keys,
        )

    @cached_property
    def _tap_owners(self) -> dict[str, Vm]:
        return {tap: vm for vm in self._vms.values() if not vm.netns for tap in vm.nics or ()}

    def _devices_of(self, entry: LogEntry) -> list[str]:
        """A message may name a device by its number, or a controller or session with several."""
        if entry.device_number:
            return [name for name, d in self._disks.items() if d.number == entry.device_number]
        if entry.device and entry.device in self._disks:
            return [entry.device]
        path = entry.session or entry.device
        remote = self._sample.reading(REMOTE_DISKS).data
        disks = remote.disks.values() if path and remote else ()
        if found := [each.device for disk in disks for each in disk.paths if each.name == path]:
            return found
        if controller := re.fullmatch(r"nvme(\d+)", entry.device or ""):
            namespace = re.compile(rf"nvme(\d+c)?{controller[1]}n\d+")
            return list(filter(namespace.fullmatch, self._disks))
        return []

    def _stores_of(self, entry: LogEntry, devices: list[str]) -> tuple[str, ...]:
        if entry.server:
            return tuple(
                store.key
                for store in self._store_tables.stores.values()
                if any(m.role == "server" and m.name == entry.server for m in store.members)
            )
        if entry.text.startswith("libceph"):
            stores = self._store_tables.stores.values()
            return tuple(store.key for store in stores if store.kind in _CEPH_KINDS)
        names = [entry.array] if entry.array else devices
        return tuple(dict.fromkeys(key for name in names for key in self._stores_at(name)))

    def _stores_at(self, device: str) -> list[str]:
        """For a device that no store has, such as a logical volume, the nearest stores below."""
        level, seen = [device], {device}
        while level:
            if keys := [key for name in level for key in self._by_device.get(name, ())]:
                return keys
            disks = filter(None, map(self._disks.get, level))
            level = [name for disk in disks for name in disk.layout.below if name not in seen]
            seen.update(level)
        return []

    @cached_property
    def _by_device(self) -> dict[str, list[str]]:
        """The store that provides each device, or else those that lie on it."""
        tables, above = self._store_tables, dict[str, list[str]]()
        for key, store in tables.stores.items():
            members = filter(None, (member.device for member in store.members))
            for name in {*store.disks, *members, *tables.topology.plain_disks[key]}:
                above.setdefault(name, []).append(key)
        return above | {name: [key] for key, s in tables.stores.items() for name in s.devices}

    def events(self, last: Sample) -> Iterator[EventRow]:
        """An event for each new entry. Repeats make none."""
        reading = last.reading(KMSG)
        if last.seq > 1 and reading.data and reading.data.entries is self.entries:
            return
        if last.seq <= 1 or reading.status == STARTING:  # The first sample has no events.
            new = list(self.entries)
        elif reading.data:
            new = [number for number in self.entries if number not in reading.data.entries]
        else:
            new = [n for n, entry in self.entries.items() if entry.time_ns > last.time_ns]
        entries = self.entries
        old = [n for n in new if entries[n].is_old and _severity(entries[n]) != ROUTINE]
        fresh = [n for n in new if not entries[n].is_old]
        fresh.sort(key=lambda n: (CRITICAL, WARNING, INFO, ROUTINE).index(_severity(entries[n])))
        yield from map(self._event, (*old[-MAX_OLD_EVENTS:], *sorted(fresh[:MAX_EVENTS])))
        if rest := fresh[MAX_EVENTS:]:
            yield EventRow("more", f"{len(rest):,} more messages of the kernel", WARNING)

    def _event(self, number: int) -> EventRow:
        row, entry = self.row(number), self.entries[number]
        text = f"{row.store}: {row.text}" if row.store and row.store not in row.text else row.text
        age_s = self.age_s(entry.time_ns) if entry.is_old else None
        return EventRow("kernel", text, row.severity, row.vm, age_s)
