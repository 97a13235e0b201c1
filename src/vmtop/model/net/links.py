"""Links, and the NICs of VMs."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property

from msgspec import Struct
from msgspec.structs import astuple

from vmtop.model.spans import Change, Span, change
from vmtop.sample.net import Link, LinkCounters, Routes, Traffic, Vxlan
from vmtop.sample.vms import Nic, Vm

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
    """A VM's NIC. Its traffic is counted from the guest's side."""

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


class NicInputs(Struct, frozen=True, gc=False):
    name: str
    nic: Nic
    bridge: str | None
    addresses: tuple[str, ...] | None
    counters: Change[LinkCounters] | None


def _counters(traffic: Span[Traffic] | None, netns: str, name: str) -> Change[LinkCounters] | None:
    if traffic is None or traffic.before is None:
        return None
    try:
        old, new = traffic.before.namespaces[netns][name], traffic.after.namespaces[netns][name]
    except KeyError:
        return None
    return change(old, new, traffic.seconds)


def _add_flow(row: Flow, counters: Change[LinkCounters] | None, mirror: bool) -> None:
    if counters is None:
        return
    old, new, seconds = counters.before, counters.after, counters.seconds
    if not (old and seconds) or old.index != new.index:
        return
    pairs = zip(astuple(old)[1:], astuple(new)[1:], strict=True)
    rates = [(after - before) / seconds for before, after in pairs]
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

    @cached_property
    def masters(self) -> dict[str, str]:
        """By link name. The kernel shows all bridges of Open vSwitch as one, ovs-system."""
        return {
            link.name: OVS if master.kind == OVS_KIND else master.name
            for link in self.by_index.values()
            if (master := self.by_index.get(link.master or 0))
        }


def tap_owners(vms: dict[str, Vm]) -> dict[str, str]:
    return {tap: vm.name for vm in vms.values() if not vm.netns for tap in vm.nics or ()}


def gather_nics(
    vm: Vm,
    traffic: Span[Traffic] | None,
    addresses: Mapping[str, tuple[str, ...]],
    links: LinkIndex,
) -> list[NicInputs]:
    """`addresses` has the IP addresses of each MAC."""
    inputs = []  # A plain loop is faster than a comprehension for a VM's one or two NICs.
    for name, nic in (vm.nics or {}).items():
        bridge = None if vm.netns else links.masters.get(name)
        counters = _counters(traffic, vm.netns, name)
        inputs.append(NicInputs(name, nic, bridge, addresses.get(nic.mac or ""), counters))
    return inputs


def derive_nic(key: str, vm_name: str, inputs: NicInputs) -> NicRow:
    row = NicRow((key, inputs.name), vm_name, inputs.name, inputs.nic.mac, inputs.bridge)
    row.ip = None if inputs.addresses is None else ", ".join(inputs.addresses)
    # What a tap sends, its guest receives. A macvtap already counts from the guest's side.
    _add_flow(row, inputs.counters, mirror=not inputs.nic.macvtap)
    return row


class LinkRows:
    """Builds the link rows of one topology, and caches the rows of idle links."""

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
            row.bridge, row.underlay = links.masters.get(name), links.name(link.lower)
            row.vlan, row.addresses = link.vlan, ", ".join(self._addresses.get(index, ())) or None
            row.vni, row.group, row.local, row.port = astuple(link.vxlan or Vxlan())
            in_ovs = row.bridge == OVS or link.kind == OVS_KIND  # Open vSwitch keeps its own fdb.
            row.fdb_entries = None if counts is None or in_ovs else counts[index]
        _add_flow(row, _counters(traffic, "", name), mirror=False)
        return row
