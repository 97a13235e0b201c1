"""The path from each NIC of a VM to the physical network."""

import functools
from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import Any

from vmtop.model.net.cuts import Cut
from vmtop.model.net.fdb import FdbRow
from vmtop.model.net.index import OVS, OVS_KIND, TUNNEL_KINDS
from vmtop.model.net.links import Flow, LinkRow, NicRow
from vmtop.model.net.topology import Hop, Topology
from vmtop.sample.vms import Vm

_FIGURES = attrgetter(*Flow.__struct_fields__)


class HopRow(Flow):
    key: tuple[str, str, int]
    vm: str
    nic: str
    hop: int
    depth: int
    name: str
    kind: str
    state: str | None = None
    mtu: int | None = None
    detail: str | None = None
    role: str | None = None
    vhost_wait_pct: float | None = None
    cut: str | None = None
    verdict: str | None = None
    why: str | None = None


def _tunnel(link: LinkRow, hop: Hop, in_ovs: bool) -> str:
    if link.bridge == OVS and link.vni is None:
        return f"all tunnels on port {link.port}"
    if hop.others:
        return f"and {hop.others} more tunnels"
    chosen = "flows choose the VNI" if in_ovs else "a VNI for each entry"
    if link.vni is None:
        return f"to {link.group}; {chosen}" if link.group else chosen + " and remote" * in_ovs
    if link.group:
        return f"VNI {link.vni} to {link.group}"
    return f"VNI {link.vni}" + "; flows choose the remote" * in_ovs


def _bond(link: LinkRow) -> str:
    failed = f"{link.failed_slaves} failed" if link.failed_slaves else None
    alone = "no LACP partner" if link.lacp_partner is False else None
    return ", ".join(filter(None, (link.bond_mode, failed, alone)))


def _detail(link: LinkRow, hop: Hop, vlan: int | None, in_ovs: bool) -> str | None:
    if link.kind in TUNNEL_KINDS and (link.port or link.vni):
        return _tunnel(link, hop, in_ovs)
    if link.bond_mode:
        return _bond(link)
    if link.role:
        return link.role + (f", aggregator {link.aggregator}" if link.aggregator else "")
    if link.kind == "patch":
        return f"to {link.peer}"
    tag = link.vlan or link.trunks or (vlan if link.kind == "bridge" else None)
    return f"VLAN {tag}" if tag else link.addresses


def _ovs_bridge_detail(hop: Hop, topology: Topology) -> str | None:
    if hop.name not in topology.plain_bridges:
        return "flows choose the port"
    return f"VLAN {','.join(map(str, sorted(hop.vlans)))}" if hop.vlans else None


def _row(nic: NicRow, number: int, depth: int, name: str, kind: str, flow: Flow) -> HopRow:
    key = (*nic.key, number)
    return HopRow(key, nic.vm, nic.name, number, depth, name, kind, **_rates(_FIGURES(flow)))


@functools.lru_cache(maxsize=64)  # Idle links are alike, and many paths share a link.
def _rates(figures: tuple[Any, ...]) -> dict[str, Any]:
    return dict(zip(Flow.__struct_fields__, figures, strict=True))


def derive_paths(
    nics: list[NicRow],
    vms: dict[str, Vm],
    links: list[LinkRow],
    fdb: list[FdbRow],
    topology: Topology,
    vhost_waits: Mapping[str, float | None],
    cuts: Mapping[str, Cut],
) -> Iterator[HopRow]:
    by_name, ovs = {link.name: link for link in links}, topology.links.ovs
    vlans = {(row.bridge, row.mac): row.vlan for row in fdb if row.vlan and row.vm}
    for nic in nics:
        first, elsewhere = _row(nic, 0, 0, nic.mac or "guest", "nic", nic), vms[nic.key[0]].netns
        first.detail = "its tap is in another network namespace" if elsewhere else nic.ip
        first.vhost_wait_pct = vhost_waits.get(nic.key[0])
        first.cut = str(cuts[nic.name]) if nic.name in cuts and not elsewhere else None
        if nic.is_set_down:
            first.state, first.detail = "down", "the VM's configuration sets its link down"
        yield first
        for number, hop in enumerate([] if elsewhere else topology.path(nic.name), 1):
            if hop.vlans is not None:  # The link of that name is only its internal port.
                row = _row(nic, number, hop.depth, hop.name, OVS_KIND, Flow())
                row.detail = _ovs_bridge_detail(hop, topology)
            elif (link := by_name.get(hop.name)) is None:
                continue
            elif link.kind == OVS_KIND and hop.name not in ovs.ports:
                row = _row(nic, number, hop.depth, OVS, OVS_KIND, Flow())
                row.detail = "ovs-vsctl show tells the rest"
            else:
                kind = "tap" if link.kind == "tun" else link.kind or "hardware"
                row = _row(nic, number, hop.depth, link.name, kind, link)
                vlan = vlans.get((link.name, nic.mac or ""))
                row.detail = _detail(link, hop, vlan, hop.name in ovs.tunnels)
                row.state, row.mtu, row.role = link.state, link.mtu, link.role
            yield row
