"""Links, and the NICs of VMs."""

from collections import Counter

from msgspec import Struct
from msgspec.structs import astuple

from vmtop.model.spans import Span, Spans
from vmtop.sample.net import NEIGHBOURS, NETDEV, Link, Routes, Traffic, Vxlan
from vmtop.sample.vms import Vm

OVS_KIND, OVS = "openvswitch", "Open vSwitch"
_IDLE = [0.0] * 8


class Flow(Struct, gc=False, kw_only=True):
    bytes_per_s: float | None = None
    rx_bytes_per_s: float | None = None
    tx_bytes_per_s: float | None = None
    rx_packets_per_s: float | None = None
    tx_packets_per_s: float | None = None
    drops_per_s: float | None = None
    errors_per_s: float | None = None


class NicRow(Flow):
    """Seen from the guest."""

    key: tuple[str, str]
    vm: str
    name: str
    mac: str | None
    bridge: str | None
    ip: str | None = None


class LinkRow(Flow):
    key: str
    name: str
    vm: str | None
    kind: str | None = None
    state: str | None = None
    mtu: int | None = None
    bridge: str | None = None
    underlay: str | None = None
    vni: int | None = None
    group: str | None = None
    local: str | None = None
    port: int | None = None
    fdb_entries: int | None = None
    vlan: int | None = None
    addresses: str | None = None


def _add_flow(row: Flow, span: Span[Traffic] | None, netns: str, name: str, mirror: bool) -> None:
    if not (span and span.before and span.seconds):
        return
    old = span.before.namespaces.get(netns, {}).get(name)
    new = span.after.namespaces.get(netns, {}).get(name)
    if not (old and new) or old.index != new.index:
        return
    rates = _IDLE
    if old != new:
        pairs = zip(astuple(old)[1:], astuple(new)[1:], strict=True)
        rates = [(after - before) / span.seconds for before, after in pairs]
        if min(rates) < 0:
            return
    rx, tx = (rates[4:], rates[:4]) if mirror else (rates[:4], rates[4:])
    row.rx_bytes_per_s, row.rx_packets_per_s = rx[:2]
    row.tx_bytes_per_s, row.tx_packets_per_s = tx[:2]
    row.bytes_per_s, row.errors_per_s, row.drops_per_s = rx[0] + tx[0], rx[2] + tx[2], rx[3] + tx[3]


class LinkIndex:
    """The host's links, by index and by name."""

    def __init__(self, links: dict[int, Link]) -> None:
        self.by_index = links
        self.indexes = {link.name: index for index, link in links.items()}

    def name(self, index: int | None) -> str | None:
        return self.by_index[index].name if index in self.by_index else None

    def master_of(self, name: str) -> str | None:
        """The kernel knows all bridges of Open vSwitch as one, ovs-system."""
        link = self.by_index.get(self.indexes.get(name, 0))
        master = self.by_index.get(link.master or 0) if link else None
        return (OVS if master.kind == OVS_KIND else master.name) if master else None


def tap_owners(vms: dict[str, Vm]) -> dict[str, str]:
    return {tap: vm.name for vm in vms.values() if not vm.netns for tap in vm.nics or ()}


def derive_nics(key: str, vm: Vm, spans: Spans, links: LinkIndex) -> list[NicRow]:
    rows, traffic, neighbours = [], spans.of(NETDEV), spans.of(NEIGHBOURS)
    for name, nic in (vm.nics or {}).items():
        row = NicRow(
            (key, name), vm.name, name, nic.mac, None if vm.netns else links.master_of(name)
        )
        if neighbours and nic.mac in neighbours.after.addresses:
            row.ip = ", ".join(neighbours.after.addresses[nic.mac])
        # What a tap sends, its guest receives. A macvtap already counts as its guest does.
        _add_flow(row, traffic, vm.netns, name, mirror=not nic.macvtap)
        rows.append(row)
    return rows


def derive_links(
    traffic: Span[Traffic] | None,
    links: LinkIndex,
    vms: dict[str, Vm],
    fdb_counts: Counter[int] | None,
    routes: Routes | None,
) -> list[LinkRow]:
    owners, rows = tap_owners(vms), []
    addresses: dict[int, list[str]] = {}
    for each in routes.addresses if routes else ():
        addresses.setdefault(each.link, []).append(f"{each.address}/{each.length}")
    for name in traffic.after.namespaces.get("", {}) if traffic else links.indexes:
        row = LinkRow(name, name, owners.get(name))
        if (index := links.indexes.get(name)) is not None:
            link = links.by_index[index]
            row.kind, row.state, row.mtu = link.kind, link.state, link.mtu
            row.bridge, row.underlay = links.master_of(name), links.name(link.lower)
            row.vlan, row.addresses = link.vlan, ", ".join(addresses.get(index, ())) or None
            row.vni, row.group, row.local, row.port = astuple(link.vxlan or Vxlan())
            in_ovs = row.bridge == OVS or link.kind == OVS_KIND  # Its table is not the kernel's.
            row.fdb_entries = None if fdb_counts is None or in_ovs else fdb_counts[index]
        _add_flow(row, traffic, "", name, mirror=False)
        rows.append(row)
    return rows
