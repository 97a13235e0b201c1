"""Links, and the NICs of VMs."""

from collections import Counter

from msgspec import Struct
from msgspec.structs import astuple

from vmtop.model.spans import Span, Spans
from vmtop.sample.net import NEIGHBOURS, NETDEV, Link, Routes, Traffic, Vxlan
from vmtop.sample.vms import Vm

OVS_KIND, OVS = "openvswitch", "Open vSwitch"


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


class LinkRows:
    """Made once for each topology, with the rows that links have while they are idle."""

    def __init__(
        self,
        links: LinkIndex,
        vms: dict[str, Vm],
        fdb_counts: Counter[int] | None,
        routes: Routes | None,
    ) -> None:
        self._links, self._owners, self._fdb_counts = links, tap_owners(vms), fdb_counts
        self._addresses: dict[int, list[str]] = {}
        for each in routes.addresses if routes else ():
            self._addresses.setdefault(each.link, []).append(f"{each.address}/{each.length}")
        self._idle: dict[str, LinkRow] = {}

    def derive(self, traffic: Span[Traffic] | None) -> list[LinkRow]:
        if traffic is None:
            return [self._row(name, None) for name in self._links.indexes]
        before = traffic.before.namespaces.get("", {}) if traffic.before else {}
        known, idle, rows = self._idle, {}, []
        for name, counters in traffic.after.namespaces.get("", {}).items():
            if before.get(name) is counters:
                row = idle[name] = known.get(name) or self._row(name, traffic)
            else:
                row = self._row(name, traffic)
            rows.append(row)
        self._idle = idle
        return rows

    def _row(self, name: str, traffic: Span[Traffic] | None) -> LinkRow:
        row, links, counts = (
            LinkRow(name, name, self._owners.get(name)),
            self._links,
            self._fdb_counts,
        )
        if (index := links.indexes.get(name)) is not None:
            link = links.by_index[index]
            row.kind, row.state, row.mtu = link.kind, link.state, link.mtu
            row.bridge, row.underlay = links.master_of(name), links.name(link.lower)
            row.vlan, row.addresses = link.vlan, ", ".join(self._addresses.get(index, ())) or None
            row.vni, row.group, row.local, row.port = astuple(link.vxlan or Vxlan())
            in_ovs = row.bridge == OVS or link.kind == OVS_KIND  # Its table is not the kernel's.
            row.fdb_entries = None if counts is None or in_ovs else counts[index]
        _add_flow(row, traffic, "", name, mirror=False)
        return row
