"""Links, and the NICs of VMs."""

import operator
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property

from msgspec import Struct
from msgspec.structs import astuple

from vmtop.model.counters import total
from vmtop.model.memo import Memo
from vmtop.model.net.activity import qdiscs_at_rest, restless_links, traffic_at_rest
from vmtop.model.net.bonds import FAILED, IN_USE, roles_of
from vmtop.model.net.index import OVS, OVS_KIND, LinkIndex
from vmtop.model.net.qdiscs import Queue, queue_of
from vmtop.model.net.underlays import Underlays
from vmtop.model.spans import Change, Span, change
from vmtop.sample.net import (
    Bond,
    Bonds,
    LinkCounters,
    Neighbours,
    Qdiscs,
    Routes,
    Traffic,
    Vswitchd,
    Vxlan,
)
from vmtop.sample.vms import Nic, Vm

_OVS_KINDS = {"system": None, "internal": OVS_KIND}  # By the kernel's names.


class Flow(Struct, gc=False, kw_only=True):
    bytes_per_s: float | None = None
    rx_bytes_per_s: float | None = None
    tx_bytes_per_s: float | None = None
    rx_packets_per_s: float | None = None
    tx_packets_per_s: float | None = None
    drops_per_s: float | None = None
    errors_per_s: float | None = None
    device_drops_per_s: float | None = None
    qdisc: str | None = None
    qdisc_drops_per_s: float | None = None
    limit_drops_per_s: float | None = None
    backlog_packets: int | None = None
    backlog_bytes: int | None = None
    root_drops_per_s: float | None = None
    qdisc_classes: int | None = None
    has_ingress: bool | None = None


class NicRow(Flow):
    """A VM's NIC. Its traffic is counted from the guest's side."""

    key: tuple[str, str]
    vm: str
    name: str
    mac: str | None
    bridge: str | None
    ip: str | None = None
    macvtap: bool = False
    is_set_down: bool = False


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
    bond_mode: str | None = None
    active_slaves: str | None = None
    failed_slaves: str | None = None
    lacp_partner: bool | None = None
    role: str | None = None
    aggregator: int | None = None
    link_failures: int | None = None
    trunks: str | None = None
    peer: str | None = None


class NicInputs(Struct, frozen=True, gc=False):
    name: str
    nic: Nic
    bridge: str | None
    addresses: tuple[str, ...] | None
    counters: Change[LinkCounters] | None
    queue: Queue | None = None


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
    rates = [grown / seconds for grown in map(operator.sub, astuple(new)[1:], astuple(old)[1:])]
    if min(rates) < 0:
        return
    rx, tx = (rates[4:], rates[:4]) if mirror else (rates[:4], rates[4:])
    row.rx_bytes_per_s, row.rx_packets_per_s = rx[:2]
    row.tx_bytes_per_s, row.tx_packets_per_s = tx[:2]
    row.bytes_per_s, row.errors_per_s, row.drops_per_s = rx[0] + tx[0], rx[2] + tx[2], rx[3] + tx[3]
    row.device_drops_per_s = row.drops_per_s


def _add_queue(row: Flow, queue: Queue | None) -> None:
    if queue:
        row.qdisc, row.qdisc_drops_per_s = queue.kinds, queue.drops_per_s
        row.limit_drops_per_s = queue.limit_drops_per_s
        row.backlog_packets, row.backlog_bytes = queue.backlog_packets, queue.backlog_bytes
        row.root_drops_per_s, row.qdisc_classes = queue.root_drops_per_s, queue.classes
        row.has_ingress = queue.has_ingress
        row.drops_per_s = total((row.device_drops_per_s, queue.drops_per_s))


def tap_owners(vms: dict[str, Vm]) -> dict[str, str]:
    return {tap: vm.name for vm in vms.values() if not vm.netns for tap in vm.nics or ()}


def _gather_nics(
    vm: Vm,
    traffic: Span[Traffic] | None,
    addresses: Mapping[str, tuple[str, ...]],
    links: LinkIndex,
    qdiscs: Span[Qdiscs] | None,
) -> list[NicInputs]:
    """`addresses` has the IP addresses of each MAC."""
    inputs = []  # A plain loop is faster than a comprehension for a VM's one or two NICs.
    for name, nic in (vm.nics or {}).items():
        bridge = None if vm.netns else links.masters.get(name)
        counters = _counters(traffic, vm.netns, name)
        queue = None if vm.netns else queue_of(qdiscs, links.indexes.get(name))
        inputs.append(NicInputs(name, nic, bridge, addresses.get(nic.mac or ""), counters, queue))
    return inputs


class NicsAtRest:
    """The inputs of every VM's NICs while no packet moves. They depend only on the topology."""

    def __init__(
        self,
        vms: dict[str, Vm],
        neighbours: Neighbours | None,
        links: LinkIndex,
        qdiscs: Qdiscs | None,
    ) -> None:
        self._vms, self._links = vms, links
        self._addresses = neighbours.addresses if neighbours else {}
        self._owners: dict[str, list[str]] = {}  # Of the taps in the host's namespace.
        for key, vm in vms.items():
            for tap in () if vm.netns else vm.nics or ():
                self._owners.setdefault(tap, []).append(key)
        self._elsewhere = [key for key, vm in vms.items() if vm.netns and vm.nics]
        self._at_rest = self._gather(
            vms, traffic_at_rest(self._owners.keys()), qdiscs_at_rest(qdiscs)
        )

    def _gather(
        self, keys: Iterable[str], traffic: Span[Traffic] | None, qdiscs: Span[Qdiscs] | None
    ) -> dict[str, list[NicInputs]]:
        vms, addresses, links = self._vms, self._addresses, self._links
        return {key: _gather_nics(vms[key], traffic, addresses, links, qdiscs) for key in keys}

    def with_traffic(
        self, traffic: Span[Traffic] | None, qdiscs: Span[Qdiscs] | None
    ) -> dict[str, list[NicInputs]]:
        taps = restless_links(self._owners.keys(), traffic, qdiscs, self._links)
        keys = {key for tap in taps for key in self._owners[tap]}.union(self._elsewhere)
        return self._at_rest | self._gather(keys, traffic, qdiscs)


def derive_nic(key: str, vm_name: str, inputs: NicInputs) -> NicRow:
    row = NicRow((key, inputs.name), vm_name, inputs.name, inputs.nic.mac, inputs.bridge)
    row.ip = None if inputs.addresses is None else ", ".join(inputs.addresses)
    # What a tap sends, its guest receives. A macvtap already counts from the guest's side.
    _add_flow(row, inputs.counters, mirror=not inputs.nic.macvtap)
    _add_queue(row, inputs.queue)
    row.macvtap, row.is_set_down = inputs.nic.macvtap, inputs.nic.is_set_down
    return row


class LinkRows:
    """Builds the link rows of one topology, and caches the rows of idle links."""

    def __init__(
        self,
        links: LinkIndex,
        vms: dict[str, Vm],
        fdb_counts: Counter[int] | None,
        routes: Routes | None,
        bonds: Bonds | None,
        vswitchd: Vswitchd | None,
        underlays: Underlays,
    ) -> None:
        self._underlays = underlays
        self._links, self._owners, self._fdb_counts = links, tap_owners(vms), fdb_counts
        self._addresses: dict[int, list[str]] = {}
        for each in routes.addresses if routes else ():
            self._addresses.setdefault(each.link, []).append(f"{each.address}/{each.length}")
        self._bonds = (vswitchd.bonds if vswitchd else {}) | (bonds.bonds if bonds else {})
        self._bond_of = {slave: name for name, b in self._bonds.items() for slave in b.slaves}
        self._ovs_counts = links.ovs.count_macs(vswitchd)
        self._idle: dict[str, tuple[Queue | None, LinkRow]] = {}
        self._at_rest = Memo(self._rows_at_rest)

    def _rows_at_rest(self, qdiscs: Qdiscs | None) -> dict[str, LinkRow]:
        indexes, span = self._links.indexes, qdiscs_at_rest(qdiscs)
        traffic, known, self._idle = traffic_at_rest(indexes.keys()), self._idle, {}
        for name, index in indexes.items():
            queue = queue_of(span, index)
            if (cached := known.get(name)) is None or cached[0] != queue:
                cached = queue, self._row(name, traffic, queue)
            self._idle[name] = cached
        return {name: row for name, (_, row) in self._idle.items()}

    def derive(self, traffic: Span[Traffic] | None, qdiscs: Span[Qdiscs] | None) -> list[LinkRow]:
        indexes = self._links.indexes
        names = (traffic.after.namespaces.get("", {}) if traffic else indexes).keys()
        restless = restless_links(names, traffic, qdiscs, self._links) | (names - indexes.keys())
        rows = {name: self.one(name, traffic, qdiscs) for name in restless}
        if len(rows) < len(names):
            rows = self._at_rest(qdiscs.after if qdiscs else None) | rows
        return [*map(rows.__getitem__, names), *(r for r in self._unlisted if r.name not in names)]

    @cached_property
    def settings(self) -> list[LinkRow]:
        """Rows without figures."""
        return [self._row(name, None, None) for name in self._links.indexes] + self._unlisted

    def one(self, name: str, traffic: Span[Traffic] | None, qdiscs: Span[Qdiscs] | None) -> LinkRow:
        return self._row(name, traffic, queue_of(qdiscs, self._links.indexes.get(name)))

    @cached_property
    def _unlisted(self) -> list[LinkRow]:
        """Tunnels, patch ports, bonds and DPDK ports of Open vSwitch are no links of the kernel.
        A bond names its slaves even if the links are unknown."""
        names = dict.fromkeys((*self._links.ovs.ports, *self._bonds, *self._bond_of))
        return [self._row(name, None, None) for name in names if name not in self._links.indexes]

    def _row(self, name: str, traffic: Span[Traffic] | None, queue: Queue | None) -> LinkRow:
        row, links = LinkRow(name, name, self._owners.get(name)), self._links
        row.bridge = links.masters.get(name) or self._bond_of.get(name)
        if (index := links.indexes.get(name)) is not None:
            link, counts = links.by_index[index], self._fdb_counts
            row.kind, row.state, row.mtu = link.kind, link.state, link.mtu
            row.underlay, row.peer = self._underlays.of(name), links.name(link.peer)
            row.vlan, row.addresses = link.vlan, ", ".join(self._addresses.get(index, ())) or None
            row.vni, row.group, row.local, row.port = astuple(link.vxlan or Vxlan())
            in_ovs = row.bridge == OVS or link.kind == OVS_KIND  # Open vSwitch keeps its own fdb.
            row.fdb_entries = None if counts is None or in_ovs else counts[index]
        if name in links.ovs.ports:
            self._add_ovs(row)
        if bond := self._bonds.get(name):
            self._add_bond(row, bond)
        if bond := self._bonds.get(self._bond_of.get(name, "")):
            slave, row.role = bond.slaves[name], roles_of(bond, links)[name]
            row.aggregator, row.link_failures = slave.aggregator, slave.failures
        _add_flow(row, _counters(traffic, "", name), mirror=False)
        _add_queue(row, queue)
        return row

    def _add_ovs(self, row: LinkRow) -> None:
        port = self._links.ovs.ports[row.name]
        row.fdb_entries = self._ovs_counts.get(row.name)
        row.vlan = row.vlan or port.tag
        row.trunks = ",".join(map(str, port.trunks or ())) or None
        if (own := port.interfaces.get(row.name)) is None:
            row.kind, row.bond_mode = "bond", port.bond_mode
        elif row.name not in self._links.indexes:
            row.kind = _OVS_KINDS.get(own.kind, own.kind)
            row.state = "down" if own.ofport is None else own.state
            row.mtu, row.peer = own.mtu, own.peer
            row.vni, row.group, row.local, row.port = astuple(own.tunnel or Vxlan())
            row.underlay = self._underlays.of(row.name)

    def _add_bond(self, row: LinkRow, bond: Bond) -> None:
        roles = roles_of(bond, self._links)
        row.kind, row.bond_mode = "bond", bond.mode
        row.aggregator, row.lacp_partner = bond.aggregator, bond.has_partner
        row.failed_slaves = ", ".join(name for name, role in roles.items() if role == FAILED)
        if None not in roles.values():
            row.active_slaves = ", ".join(name for name, role in roles.items() if role == IN_USE)
            row.state = row.state or ("up" if row.active_slaves else "no-carrier")
