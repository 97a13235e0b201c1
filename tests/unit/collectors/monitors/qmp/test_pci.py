import asyncio

import msgspec

from vmtop.collectors.monitors.qmp import pci
from vmtop.sample.exits import PciRegion


def test_mapped_memory_is_listed_also_behind_a_bridge():
    def device(bus, *regions, **more):
        regions = [{"type": kind, "address": address, "size": 4096} for kind, address in regions]
        ids = {"vendor": 0x8086, "device": 0x100E}
        return {"bus": bus, "slot": 31, "function": 2, "id": ids, "regions": regions, **more}

    class Session:
        async def try_query(self, query, reply_type):
            nic = device(1, ("io", 0xC000), ("memory", -1), ("memory", 1 << 40), qdev_id="net0")
            bridges = device(0, pci_bridge={"devices": [nic]}), device(0, pci_bridge={"bus": {}})
            return msgspec.convert([{"bus": 0, "devices": list(bridges)}], reply_type)

    found = asyncio.run(pci.query_regions(Session()))
    assert found == (PciRegion(1 << 40, 4096, "01:1f.2", "8086:100e", "net0"),)
