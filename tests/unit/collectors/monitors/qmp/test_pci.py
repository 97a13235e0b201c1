import asyncio

import msgspec
import pytest

from vmtop.collectors.monitors.qmp import pci
from vmtop.collectors.monitors.qmp.client import Refused
from vmtop.sample.exits import PciRegion

PC, Q35 = "/machine/i440fx/pci.0", "pcie.0"


class Session:
    """On each bus, a device is the name of its type, and a bridge the list of its devices."""

    def __init__(self, root, devices, reply=()):
        self.objects, self.reply, self.sent = {}, reply, set()
        self._add_bus(root, devices)

    def _add_bus(self, path, devices):
        self.objects[path] = {"hotplug-handler": "link<hotplug-handler>"}
        for number, device in enumerate(devices):
            name, is_bridge = f"child[{number}]", isinstance(device, list)
            self.objects[path][name] = f"link<{'any-port' if is_bridge else device}>"
            self.objects[f"{path}/{name}"] = {"bus": "child<PCIE>" if is_bridge else "child<SCSI>"}
            if is_bridge:
                self._add_bus(f"{path}/{name}/bus", device)

    async def query(self, query, reply_type, path=None):
        self.sent.add(query)
        if query == "query-pci":
            return msgspec.convert(self.reply, reply_type)
        if path not in self.objects:
            raise Refused(path)
        listed = [{"name": name, "type": kind} for name, kind in self.objects[path].items()]
        return msgspec.convert(listed, reply_type)


def test_mapped_memory_is_listed_also_behind_a_bridge():
    def device(bus, *regions, **more):
        regions = [{"type": kind, "address": address, "size": 4096} for kind, address in regions]
        ids = {"vendor": 0x8086, "device": 0x100E}
        return {"bus": bus, "slot": 31, "function": 2, "id": ids, "regions": regions, **more}

    nic = device(1, ("io", 0xC000), ("memory", -1), ("memory", 1 << 40), qdev_id="net0")
    bridges = [device(0, pci_bridge={"devices": [nic]}), device(0, pci_bridge={"bus": {}})]
    session = Session(Q35, [["e1000"], []], [{"bus": 0, "devices": bridges}])
    found = asyncio.run(pci.query_regions(session))
    assert found == (PciRegion(1 << 40, 4096, "01:1f.2", "8086:100e", "net0"),)


@pytest.mark.parametrize(
    ("root", "devices"),
    [(PC, ["e1000", [], ["nvme", []]]), (Q35, ["pxb-pcie"]), ("/machine/unknown", ["e1000"])],
)
def test_a_qemu_that_the_query_might_crash_is_not_asked(root, devices):
    session = Session(root, devices)
    assert asyncio.run(pci.query_regions(session)) == ()
    assert session.sent == {"qom-list"}
