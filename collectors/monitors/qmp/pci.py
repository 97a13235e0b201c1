"""Where a guest has mapped its PCI devices.

QEMU answers from memory. It follows the bus numbers that the guest has given its bridges, and never
returns if they form a loop. So vmtop asks only a guest in a storm of MMIO.
"""

from collections.abc import Iterator

from msgspec import Struct

from vmtop.collectors.monitors.qmp.client import Session
from vmtop.sample.exits import PciRegion

MAX_REGIONS = 256
EVERY_NS = 30 * 10**9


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
    buses = await session.try_query("query-pci", list[_Bus])
    return tuple(_regions(buses or []))[:MAX_REGIONS]


def _regions(buses: list[_Bus]) -> Iterator[PciRegion]:
    devices = [device for bus in buses for device in bus.devices]
    for device in devices:
        devices += device.pci_bridge.devices if device.pci_bridge else []
        slot = f"{device.bus:02x}:{device.slot:02x}.{device.function:x}"
        pci_id = f"{device.id.vendor:04x}:{device.id.device:04x}"
        for region in device.regions:
            if region.type == "memory" and region.address > 0:
                yield PciRegion(region.address, region.size, slot, pci_id, device.qdev_id or None)
