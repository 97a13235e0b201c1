from collections import Counter

from msgspec import Struct

from vmtop.model.net import LinkIndex, tap_owners
from vmtop.sample.net import Fdb, FdbEntry
from vmtop.sample.vms import Vm

_STALE, _NOARP, _PERMANENT = 0x04, 0x40, 0x80
_FLAGS = {0x02: "self", 0x80: "router", 0x10: "extern_learn", 0x20: "offload", 0x40: "sticky"}


class FdbRow(Struct, gc=False):
    key: int
    mac: str
    device: str | None
    bridge: str | None
    vlan: int | None
    vni: int | None
    remote: str | None
    port: int | None
    nexthop: int | None
    state: str
    flags: str | None
    vm: str | None


def count_entries(fdb: Fdb) -> Counter[int]:
    """By link, and again by bridge. A link's own addresses are not counted."""
    counts: Counter[int] = Counter()
    for entry in fdb.entries.values():
        if entry.remote or entry.nexthop or not entry.state & _PERMANENT:
            counts[entry.link] += 1
            if entry.master is not None and entry.master != entry.link:
                counts[entry.master] += 1
    return counts


def derive_fdb(fdb: Fdb, links: LinkIndex, vms: dict[str, Vm]) -> list[FdbRow]:
    taps = tap_owners(vms)
    # QEMU gives every VM the same MAC unless it is told otherwise.
    uses = Counter(mac for vm in vms.values() for mac in set(vm.macs))
    macs = {mac: vm.name for vm in vms.values() for mac in vm.macs if uses[mac] == 1}
    rows = []
    for key, entry in fdb.entries.items():
        link = links.by_index.get(entry.link)
        vxlan = link.vxlan if link else None
        behind_tap = taps.get(link.name) if link and not entry.state & _PERMANENT else None
        rows.append(
            FdbRow(
                key=key,
                mac=entry.mac,
                device=link.name if link else None,
                bridge=links.name(entry.master),
                vlan=entry.vlan,
                vni=entry.vni or entry.source_vni or (vxlan.vni if vxlan else None),
                remote=entry.remote,
                port=entry.port or (vxlan.port if vxlan and entry.remote else None),
                nexthop=entry.nexthop,
                state=_state(entry),
                flags=",".join(name for bit, name in _FLAGS.items() if entry.flags & bit) or None,
                vm=None if vxlan or entry.remote else behind_tap or macs.get(entry.mac),
            )
        )
    return rows


def _state(entry: FdbEntry) -> str:
    for bit, name in ((_PERMANENT, "permanent"), (_NOARP, "static"), (_STALE, "stale")):
        if entry.state & bit:
            return name
    return "learned"
