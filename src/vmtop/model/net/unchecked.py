"""The parts of the network that are present, and that vmtop cannot follow or measure."""

from collections.abc import Iterator

from vmtop.model.net.index import OVS_KIND, TUNNEL_KINDS
from vmtop.model.net.topology import Hop, Topology
from vmtop.model.unchecked import Unchecked
from vmtop.sample.net import LINKS, NETDEV, OVSDB, QDISCS, Links
from vmtop.sample.vms import Vm

_KERNEL_KINDS = {None, "tun", "macvtap", "macvlan", "veth", "dummy", "bridge", "bond", "vlan"}
_KERNEL_KINDS |= {OVS_KIND, *TUNNEL_KINDS}
_OVS_KINDS = {None, "system", "internal", "patch", "bond", *TUNNEL_KINDS}

_NO_TAP = Unchecked(
    NETDEV.name, "NIC traffic", "a NIC has no tap, as with vhost-user or user-mode networking"
)
_ELSEWHERE = Unchecked(QDISCS.name, "qdisc drops", "the taps are in another network namespace")


def find_unchecked(topology: Topology, vms: dict[str, Vm], links: Links) -> list[Unchecked]:
    groups: dict[Unchecked, dict[str, None]] = {}
    # Following 1,000 paths takes 40 ms, and most hosts have nothing to find on them.
    kinds = {link.kind for link in links.links.values()}
    follow = bool(topology.links.ovs.ports or OVS_KIND in kinds or kinds - _KERNEL_KINDS)
    for key, vm in vms.items():
        for lack in _of_vm(vm, topology if follow else None):
            groups.setdefault(lack, {})[key] = None
    found = [lack._replace(vm_keys=tuple(keys)) for lack, keys in groups.items()]
    if links.vfio_nics:
        why = f"the host counts no packets of NICs that are bound to VFIO: {links.vfio_nics}"
        found.append(Unchecked(LINKS.name, "SR-IOV and passed-through NICs", why))
    ovs = topology.links.ovs
    if count := sum((ovs.kind(name) or "").startswith("dpdk") for name in ovs.ports):
        why = f"the kernel counts no packets of DPDK and vhost-user ports: {count}"
        found.append(Unchecked(OVSDB.name, "DPDK ports", why))
    return found


def _of_vm(vm: Vm, topology: Topology | None) -> Iterator[Unchecked]:
    if vm.nics is not None and len(vm.macs) > len(vm.nics):
        yield _NO_TAP
    if vm.nics and vm.netns:
        yield _ELSEWHERE
    elif vm.nics and topology:
        hops = (hop for tap in vm.nics for hop in topology.path(tap))
        yield from filter(None, (_of_hop(hop, topology) for hop in hops))


def _of_hop(hop: Hop, topology: Topology) -> Unchecked | None:
    name, ovs = hop.name, topology.links.ovs
    if hop.vlans is not None:
        if name in topology.plain_bridges:
            return None
        return Unchecked(OVSDB.name, "mtu", f"OpenFlow rules choose the ports of {name}")
    if (kind := topology.kind(name)) not in _KERNEL_KINDS:
        return Unchecked(LINKS.name, f"link {name}", f"{name} is of the unknown kind {kind}")
    if kind == OVS_KIND and name not in ovs.ports:
        return Unchecked(OVSDB.name, "mtu", "the database of Open vSwitch does not have the tap")
    if (kind := ovs.kind(name)) not in _OVS_KINDS:
        return Unchecked(OVSDB.name, f"link {name}", f"{name} is of the unknown kind {kind}")
    if name in ovs.tunnels and not topology.underlays.of(name):
        return Unchecked(OVSDB.name, "mtu", f"the underlay of {name} is unknown")
    return None
