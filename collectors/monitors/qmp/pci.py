"""Where a guest has mapped its PCI devices.

query-pci descends into the bus whose number the guest has given a bridge. If that is the number of
the bridge's own bus, QEMU recurses until it crashes. It does not follow the number 0, so the query
is safe as long as all bridges are on bus 0.
"""

import contextlib
from collections.abc import Iterator

from msgspec import Struct

from vmtop.collectors.monitors.qmp.client import Refused, Session
from vmtop.collectors.monitors.qmp.devices import Property
from vmtop.sample.exits import PciRegion

MAX_REGIONS = 256
EVERY_NS = 30 * 10**9
# QEMU refuses a relative path that is ambiguous, as it is if a bridge has this id.
_ROOT_BUSES = "/machine/i440fx/pci.0", "pcie.0"
_BUS_TYPES = "child<PCI>", "child<PCIE>", "child<CXL>"


class _Id(Struct):
    vendor: int
    device: int


class _Region(Struct):
    type: str
    address: int  # -1 while it is not mapped.
    size: int


class _Bus(Struct):
    devices: "list[_Device]" = []


class _Device(Struct):
    bus: int
    slot: int
    function: int
    id: _Id
    qdev_id: str = ""
    regions: list[_Region] = []
    pci_bridge: _Bus | None = None


async def query_regions(session: Session) -> tuple[PciRegion, ...]:
    for root in _ROOT_BUSES:
        with contextlib.suppress(Refused):
            if await _has_bridges_beyond(session, root):
                break
            return tuple(_regions(await session.query("query-pci", list[_Bus])))[:MAX_REGIONS]
    return ()


async def _has_bridges_beyond(session: Session, root: str) -> bool:
    """By QEMU's tree of objects, which the guest cannot change."""
    # An expander adds a root bus with another number, and is not that bus's parent in the tree.
    if await _children(session, root, "link<pxb"):
        return True
    for bus in await _buses_behind(session, root):
        if await _buses_behind(session, bus):
            return True
    return False


async def _buses_behind(session: Session, bus: str) -> list[str]:
    links = await _children(session, bus, "link<")
    devices = [path for path in links if path.startswith(f"{bus}/child[")]
    return [path for device in devices for path in await _children(session, device, *_BUS_TYPES)]


async def _children(session: Session, path: str, *types: str) -> list[str]:
    properties = await session.query("qom-list", list[Property], path=path)
    return [f"{path}/{each.name}" for each in properties if each.type.startswith(types)]


def _regions(buses: list[_Bus]) -> Iterator[PciRegion]:
    devices = [device for bus in buses for device in bus.devices]
    for device in devices:
        devices += device.pci_bridge.devices if device.pci_bridge else []
        slot = f"{device.bus:02x}:{device.slot:02x}.{device.function:x}"
        pci_id = f"{device.id.vendor:04x}:{device.id.device:04x}"
        for region in device.regions:
            if region.type == "memory" and region.address > 0:
                yield PciRegion(region.address, region.size, slot, pci_id, device.qdev_id or None)
