"""The uplinks that left a bridge before vmtop started, by the kernel's log.

A bridge without an uplink may be meant to have none. So only an uplink that was there while one of
the bridge's VMs ran counts.
"""

from collections.abc import Iterator, Mapping

from vmtop.model.net.index import OVS_KIND
from vmtop.model.net.topology import Topology
from vmtop.sample.kernel_log import FormerPort
from vmtop.sample.vms import Vm

_INNER_KINDS = ("tun", "veth", OVS_KIND)


def former_uplinks(
    topology: Topology, vms: dict[str, Vm], logged: Mapping[str, FormerPort]
) -> dict[str, str]:
    """Their bridges, by link."""
    links, found = topology.links, {}
    for name, port in logged.items():
        if name not in links.indexes or name in links.masters or topology.kind(name) == "tun":
            continue
        if port.bridge:
            bridge, since_ns = port.bridge if topology.kind(port.bridge) == "bridge" else None, 0
        else:  # A packet capture would have begun after the VM.
            bridge, since_ns = _only_ovs_bridge_without_uplink(topology), port.joined_ns or 0
        starts_ns = _starts_ns(topology, vms, bridge) if bridge else ()
        if bridge and any(since_ns <= each < port.left_ns for each in starts_ns):
            found[name] = bridge
    return found


def _only_ovs_bridge_without_uplink(topology: Topology) -> str | None:
    ovs = topology.links.ovs
    bridges = [
        bridge
        for bridge, members in ovs.members.items()
        if all(name == bridge or topology.kind(name) in _INNER_KINDS for name in members)
    ]
    return bridges[0] if len(bridges) == 1 else None


def _starts_ns(topology: Topology, vms: dict[str, Vm], bridge: str) -> Iterator[int]:
    for vm in vms.values():
        taps = () if vm.netns else vm.nics or ()
        is_behind = any(hop.name == bridge for tap in taps for hop in topology.whole_path(tap))
        if is_behind and vm.started_ms is not None:
            yield vm.started_ms * 10**6
