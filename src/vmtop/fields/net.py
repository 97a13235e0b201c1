"""Fields of the network: NICs, links, the fdb, tunnel endpoints, paths, routes and the stack."""

import dataclasses

from vmtop.fields import limits
from vmtop.fields.field import Field, Level, Limits, Table
from vmtop.fields.units import BYTE_RATE, BYTES, FLAG, INTEGER, PERCENT, RATE, SECONDS, TEXT
from vmtop.fields.vms import VM
from vmtop.model.net.bonds import FAILED, UNAGGREGATED
from vmtop.model.net.fdb import FdbRow
from vmtop.model.net.paths import HopRow


def _is_own_address(row: FdbRow) -> bool:
    return row.state == "permanent" and not row.remote


def _write_hop(row: HopRow) -> str:
    return " " * min(max(row.depth - 1, 0), 8) + "└ " * bool(row.depth) + TEXT.show(row.name)


def _write_detail(row: HopRow) -> str:
    """Trouble comes first, because a narrow terminal has no room for its columns."""
    notes = [row.detail]
    if row.depth and row.qdisc_drops_per_s:
        by_design = row.limit_drops_per_s == row.qdisc_drops_per_s
        notes.insert(0, f"{'rate limit' if by_design else 'qdisc'}: {row.qdisc}")
    if (wait_pct := row.vhost_wait_pct or 0) >= 1:
        notes.insert(0, f"vhost waits {wait_pct:.0f}%")
    if row.cut:
        notes.insert(0, row.cut)
    return TEXT.show("; ".join(filter(None, notes)) or None)


def _judge_failed(slaves: str) -> Level:
    return Level.WARNING if slaves else Level.NORMAL


# A full table drops new connections, and a burst fills the last tenth quickly.
_CONNTRACK_FILL = Limits(75, 90)


# fmt: off
def _flow(side: str) -> tuple[Field, ...]:
    return (
        Field("bytes_per_s", "NET/s", BYTE_RATE, 9, "Bytes received and sent.", "rx + tx"),
        Field("rx_bytes_per_s", "RX/s", BYTE_RATE, 0, f"Bytes that {side} received.", "Δbytes / Δt, in /proc/net/dev"),
        Field("tx_bytes_per_s", "TX/s", BYTE_RATE, 0, f"Bytes that {side} sent.", "Δbytes / Δt"),
        Field("rx_packets_per_s", "RXP/s", RATE, 6, f"Packets that {side} received.", "Δpackets / Δt"),
        Field("tx_packets_per_s", "TXP/s", RATE, 6, f"Packets that {side} sent.", "Δpackets / Δt"),
        Field("drops_per_s", "DROP/s", RATE, 1, "Packets dropped in both directions, by the device and, if the source `qdiscs` works, by its qdiscs.", "Δ(rx + tx drop) / Δt + qdisc_drops_per_s", judge=limits.LOSS),
        Field("errors_per_s", "ERR/s", RATE, 6, "Errors, in both directions.", "Δ(rx + tx errs) / Δt", judge=limits.LOSS),
    )


_QUEUE = (
    Field("qdisc", "QDISC", TEXT, 8, "The kind of the root qdisc, joined by `+` to those below it, and then `ingress` or `clsact`.", width=12),
    Field("qdisc_drops_per_s", "QDROP/s", RATE, 8, "The part of DROP/s that qdiscs dropped. The link's own counters leave it out.", "Δdropped / Δt, of the root and the ingress qdisc in tc -s qdisc"),
    Field("limit_drops_per_s", "LIMIT/s", RATE, 9, "The part of QDROP/s that is dropped by design: under a shaper such as `htb` or `tbf`, or by a policer or filter."),
    Field("backlog_packets", "QLEN", INTEGER, 8, "Packets that wait in the qdiscs."),
    Field("backlog_bytes", "BACKLOG", BYTES, 9, "Bytes that wait in the qdiscs."),
)
_ROLE = Field("role", "ROLE", TEXT, 7, "A slave's part in its bond: `active`, `backup`, `failed`, or `unaggregated` if it is outside the active 802.3ad aggregator.", width=12, judge=limits.warn_of(FAILED, UNAGGREGATED))

VM_NICS = Table("vm_nics", "VM NICs", "One row for each tap or macvtap of a VM. Directions are from the guest's point of view.", sort="bytes_per_s", fields=(
    VM,
    Field("name", "TAP", TEXT, 0, "The interface on the host.", width=15),
    Field("mac", "MAC", TEXT, 4, "The guest's MAC address, as configured.", width=17),
    Field("ip", "IP", TEXT, 4, "The guest's IP addresses, if they are in the host's neighbour table.", width=15),
    Field("bridge", "BRIDGE", TEXT, 2, "The bridge that the tap is attached to. `Open vSwitch` if its database does not say which.", width=15),
    *_flow("the guest"),
    *_QUEUE,
))

LINKS = Table("links", "Links", "One row for each link in the host's network namespace, and for each tunnel, patch port and bond of Open vSwitch.", sort="bytes_per_s", fields=(
    Field("name", "LINK", TEXT, 0, "The interface's name.", width=15),
    Field("kind", "KIND", TEXT, 4, "`bridge`, `vxlan`, `tun` and so on. Physical interfaces have no kind.", width=8),
    Field("state", "STATE", TEXT, 5, "`up`, `no-carrier` or `down`.", width=10),
    Field("mtu", "MTU", INTEGER, 7, "The largest packet that the link carries."),
    Field("bridge", "BRIDGE", TEXT, 3, "The bridge or bond that the link is attached to. `Open vSwitch` if its database does not say which.", width=15),
    Field("vm", "VM", TEXT, 4, "The VM that has this tap open.", width=14, key_id="vm_key"),
    *_flow("the link"),
    Field("vni", "VNI", INTEGER, 2, "The tunnel's network identifier.", width=8),
    Field("group", "GROUP", TEXT, 3, "The tunnel's multicast group, or its default remote.", width=15),
    Field("port", "PORT", INTEGER, 3, "The tunnel's UDP port."),
    Field("local", "LOCAL", TEXT, 8, "The tunnel's local endpoint address.", width=15),
    Field("underlay", "UNDERLAY", TEXT, 3, "The link that carries this tunnel, VLAN or macvtap.", width=15),
    Field("vlan", "VLAN", INTEGER, 6, "The tag of a VLAN device, or of a port of Open vSwitch.", width=4),
    Field("addresses", "ADDRESSES", TEXT, 8, "The link's IP addresses, except link-local ones.", width=18),
    Field("fdb_entries", "FDB", INTEGER, 2, "The number of the link's fdb entries, excluding the host's own addresses.", width=6),
    *_QUEUE,
    Field("bond_mode", "MODE", TEXT, 7, "The bond's mode.", width=13),
    Field("active_slaves", "ACTIVE", TEXT, 7, "The bond's slaves that carry traffic.", width=20),
    Field("failed_slaves", "FAILED", TEXT, 7, "The bond's slaves that are down or disabled. Empty if there are none.", width=20, judge=_judge_failed),
    Field("lacp_partner", "PARTNER", FLAG, 8, "Whether the switch answers the bond's LACP.", judge=limits.warn_of(False)),
    _ROLE,
    Field("aggregator", "AGG", INTEGER, 8, "The 802.3ad aggregator of a slave, or the active one of a bond."),
    Field("link_failures", "FAILS", INTEGER, 8, "How often the slave has lost its link."),
    Field("trunks", "TRUNKS", TEXT, 8, "The VLANs to which a trunk port of Open vSwitch is limited.", width=12),
    Field("peer", "PEER", TEXT, 9, "The other end of a veth or a patch port.", width=15),
))

FDB = Table("fdb", "Forwarding database", "The rows of `bridge fdb show` and `ovs-appctl fdb/show`. A MAC with several remotes has a row for each.", sort="vm", is_routine=_is_own_address, fields=(
    Field("mac", "MAC", TEXT, 0, "The MAC address. An all-zero address marks a destination for a VXLAN's flooded traffic.", width=17),
    Field("device", "DEVICE", TEXT, 0, "The link through which the address is reached.", width=15),
    Field("bridge", "BRIDGE", TEXT, 3, "The bridge whose table holds the entry. Entries in a link's own table have no bridge.", width=15),
    Field("vlan", "VLAN", INTEGER, 5, "The VLAN.", width=4),
    Field("vni", "VNI", INTEGER, 1, "The entry's VNI or, if it has none, its device's.", width=8),
    Field("remote", "REMOTE", TEXT, 0, "The remote tunnel endpoint through which the address is reached.", width=26),
    Field("port", "PORT", INTEGER, 6, "The remote endpoint's UDP port."),
    Field("nexthop", "NHID", INTEGER, 7, "The next-hop group that is used in place of a remote."),
    Field("state", "STATE", TEXT, 2, "`learned`, `stale`, `static` or `permanent`.", width=9),
    Field("flags", "FLAGS", TEXT, 4, "`self`, `router`, `extern_learn`, `offload` and `sticky`.", width=18),
    Field("vm", "VM", TEXT, 0, "The VM on this host that has the address.", width=18, key_id="vm_key"),
    Field("ip", "IP", TEXT, 2, "The IP addresses that the host's neighbour table has for this MAC.", width=15),
    Field("moves", "MOVES", INTEGER, 2, "How often the entry has changed its link or remote since vmtop started."),
    Field("moved_from", "FROM", TEXT, 6, "The entry's link or remote before its last move.", width=15),
))

ENDPOINTS = Table("endpoints", "Endpoints", "The fdb, grouped by remote tunnel endpoint.", sort="macs", fields=(
    Field("remote", "REMOTE", TEXT, 0, "The endpoint.", width=26),
    Field("kind", "KIND", TEXT, 2, "`host`, a multicast `group`, or a `next hop` group.", width=8),
    Field("macs", "MACS", INTEGER, 0, "The number of MAC addresses behind the endpoint."),
    Field("floods", "FLOOD", FLAG, 1, "Whether broadcasts and frames for unknown addresses are sent to the endpoint."),
    Field("external", "EXTERN", INTEGER, 3, "The number of the endpoint's entries that a controller added, as with EVPN."),
    Field("moves", "MOVES", INTEGER, 1, "The total moves of the addresses that are now behind the endpoint."),
    Field("vnis", "VNIS", TEXT, 2, "The VNIs of the endpoint's entries.", width=12),
    Field("devices", "DEVICES", TEXT, 3, "The tunnels that lead to the endpoint.", width=15),
))

PATHS = Table("paths", "Paths", "One row for each hop from a VM's NIC to the physical network. A hop's figures cover all of its traffic, not only this VM's.", sort="", fields=(
    Field("name", "HOP", TEXT, 0, "The guest's MAC address, or a link's name.", width=24, write=_write_hop),
    Field("vm", "VM", TEXT, 0, "The VM's name.", width=18, key_id="vm_key"),
    Field("nic", "TAP", TEXT, 4, "The NIC's interface on the host.", width=15),
    Field("hop", "NO", INTEGER, 8, "The hop's position in the path, counted from 0."),
    Field("depth", "DEPTH", INTEGER, 8, "The number of hops between the NIC and this one. A path can branch at a bridge or bond."),
    Field("kind", "KIND", TEXT, 2, "`nic`, `tap`, `hardware`, or the kind of link.", width=11),
    Field("state", "STATE", TEXT, 1, "`up`, `no-carrier` or `down`.", width=10, judge=limits.warn_of("down", "no-carrier")),
    Field("mtu", "MTU", INTEGER, 0, "The largest packet that the hop carries. The MTU inside the guest is unknown."),
    *(dataclasses.replace(field, priority=1) if field.id == "errors_per_s" else field for field in _flow("the hop")),
    Field("detail", "DETAIL", TEXT, 1, "The hop's VNI, VLAN, bond mode, role or addresses. On screen, also a qdisc that drops and a vhost thread that waits.", width=18, write=_write_detail),
    *_QUEUE,
    _ROLE,
    Field("vhost_wait_pct", "VHOST-WAIT%", PERCENT, 7, "On the first hop: the longest time for which one of the VM's vhost threads waited for a CPU.", "Δwait / Δt, in schedstat", judge=limits.STEAL),
    Field("cut", "CUT", TEXT, 8, "On the first hop: what interrupts every way from this NIC to its network. On screen, DETAIL shows it too.", width=24),
    Field("verdict", "VERDICT", TEXT, 0, "`ok`; `cut` if no packet gets past this hop; `lossy` if some do not; `degraded` if it is down and not the cause of a cut; or `unknown`.", width=8, judge=limits.judge_hop),
    Field("why", "WHY", TEXT, 0, "The reason for the verdict.", width=30),
))

ROUTES = Table("routes", "Routes", "The host's routes, except local and link-local ones.", sort="destination", fields=(
    Field("destination", "DESTINATION", TEXT, 0, "The prefix.", width=26),
    Field("gateway", "VIA", TEXT, 0, "The route's gateways.", width=26),
    Field("device", "DEVICE", TEXT, 0, "The outgoing link, or the first one if there are several.", width=15),
    Field("kind", "KIND", TEXT, 3, "`unicast`, `blackhole`, `unreachable` or `prohibit`.", width=11),
    Field("route_table", "TABLE", TEXT, 2, "The routing table: `main`, `default` or a number.", width=7),
    Field("metric", "METRIC", INTEGER, 2, "Of several routes to one prefix, the one with the lowest metric is used."),
))

NET_STACK = Table("net_stack", "Network stack", "One row for the host's network namespace: connection tracking, and the backlog of received packets.", sort="", fields=(
    Field("name", "STACK", TEXT, 0, "Always `host`."),
    Field("conntrack_pct", "CT%", PERCENT, 0, "How full the connection tracking table is.", "nf_conntrack_count / nf_conntrack_max", judge=_CONNTRACK_FILL),
    Field("conntrack_entries", "CONNS", INTEGER, 1, "Connections that are tracked."),
    Field("conntrack_max", "MAX", INTEGER, 3, "The most connections that can be tracked."),
    Field("conntrack_drops_per_s", "CTDROP/s", RATE, 0, "Packets that connection tracking dropped, mostly because its table was full.", "Δdrop / Δt, in conntrack -S", judge=limits.LOSS),
    Field("conntrack_early_drops_per_s", "EVICT/s", RATE, 2, "Connections that were evicted from the full table to make room.", "Δearly_drop / Δt", judge=limits.LOSS),
    Field("conntrack_failed_inserts_per_s", "CLASH/s", RATE, 2, "New connections that could not be inserted, as when two clash.", "Δinsert_failed / Δt", judge=limits.LOSS),
    Field("softnet_drops_per_s", "SOFTDROP/s", RATE, 0, "Packets that were dropped because a CPU's backlog was at `netdev_max_backlog`. Their links count them too.", "Δdropped / Δt, in /proc/net/softnet_stat", judge=limits.LOSS),
    Field("softnet_squeezes_per_s", "SQUEEZE/s", RATE, 1, "How often receive processing ran out of its budget with packets left. They are late, but not lost.", "Δtime_squeeze / Δt"),
))

IP_CONFLICTS = Table("ip_conflicts", "Address conflicts", "The IPv4 addresses that have gone back to an earlier MAC at least twice in the last 5 minutes.", sort="address", fields=(
    Field("address", "ADDRESS", TEXT, 0, "The address.", width=15),
    Field("vms", "VMS", TEXT, 0, "The VMs on this host that use it.", width=24),
    Field("moves", "MOVES", INTEGER, 1, "How often it went back to an earlier MAC, up to 6. One sample counts one move."),
    Field("age_s", "LAST", SECONDS, 1, "The time since its last move."),
    Field("link", "LINK", TEXT, 2, "The link on which the host sees it.", width=15),
    Field("macs", "MACS", TEXT, 3, "The MAC addresses that claim it.", width=36),
))
# fmt: on
