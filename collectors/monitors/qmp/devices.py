"""A VM's memory, NICs and fdsets, which may have been plugged in since it started."""

import re
import time

from msgspec import Struct

from vmtop.collectors.monitors.qmp.client import Session
from vmtop.collectors.vms.facts import NO_DEVICES, Devices, ReportedNic
from vmtop.collectors.vms.guest import Guest
from vmtop.sample.vms import Drive

NICS_EVERY_S, FIRST_NICS_S = 60, 4  # The first polls of all VMs come at once, so they ask less.
MAX_NICS = 64
# Devices with an id, devices without one, and those of -nic.
_CONTAINERS = ("/machine/peripheral", "/machine/peripheral-anon", "/machine/unattached")
_NIC = re.compile(
    r"child<(virtio-net|e1000|igb|rtl8139|vmxnet|ne2k|pcnet|i8255|tulip|usb-net|spapr-vlan)"
)
_MAC = re.compile(r"(?:[0-9a-f]{2}:){5}[0-9a-f]{2}")
_RAM = ("dimm", "virtio-mem")  # To the guest, an NVDIMM or virtio-pmem is storage.


class Property(Struct):
    name: str
    type: str


class _Size(Struct):
    size: int = 0  # Of a virtio-mem device, the part that the guest has plugged.


class _MemoryDevice(Struct):
    type: str
    data: _Size


class _Fd(Struct):
    fd: int


class _Fdset(Struct, rename="kebab"):
    fdset_id: int
    fds: list[_Fd]


class PluggedDevices:
    def __init__(self) -> None:
        self.devices = NO_DEVICES
        self.memory_bytes: int | None = None
        self._base_bytes: int | None = None
        self._taps: set[str] | None = None
        self._nics_due_s = time.monotonic() + FIRST_NICS_S

    async def update(self, session: Session, guest: Guest, drives: dict[str, Drive]) -> None:
        await self._update_memory(session)
        nics = await _query_nics(session) if self._are_nics_due(guest) else self.devices.nics
        has_fdsets = any((drive.file or "").startswith("/dev/fdset/") for drive in drives.values())
        fdsets = await session.try_query("query-fdsets", list[_Fdset]) if has_fdsets else None
        by_name = ((f"/dev/fdset/{s.fdset_id}", str(s.fds[0].fd)) for s in fdsets or () if s.fds)
        self.devices = Devices(fdsets=tuple(by_name), nics=nics)

    async def _update_memory(self, session: Session) -> None:
        if self._base_bytes is None:
            match await session.try_query("query-memory-size-summary", object):
                case {"base-memory": int(size)}:
                    self._base_bytes = size
                case _:
                    return
        found = await session.try_query("query-memory-devices", list[_MemoryDevice])
        plugged = sum(each.data.size for each in found or () if each.type in _RAM)
        self.memory_bytes = None if found is None else self._base_bytes + plugged

    def _are_nics_due(self, guest: Guest) -> bool:
        nics, now_s = guest.vm.nics or {}, time.monotonic()
        known = {tap for tap, nic in nics.items() if nic.mac} if self._taps is None else self._taps
        if nics.keys() == known and not (nics and now_s >= self._nics_due_s):
            self._taps = known
            return False
        self._taps, self._nics_due_s = set(nics), now_s + NICS_EVERY_S
        return True


async def _query_nics(session: Session) -> tuple[ReportedNic, ...] | None:
    """query-rx-filter would list them in one call, but it makes QEMU send its manager an event."""
    paths = []
    for container in _CONTAINERS:
        children = await session.try_query("qom-list", list[Property], path=container)
        paths += [f"{container}/{each.name}" for each in children or () if _NIC.match(each.type)]
    nics = []
    for path in sorted(paths)[:MAX_NICS]:
        mac = await session.try_query("qom-get", str, path=path, property="mac")
        netdev = await session.try_query("qom-get", str, path=path, property="netdev")
        nics += [ReportedNic(mac, netdev=netdev)] if mac and _MAC.fullmatch(mac) else []
    return tuple(nics) or None  # Its NICs may be of a model that is not known here.
