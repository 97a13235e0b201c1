from vmtop.fields import limits
from vmtop.fields.field import Field, Table
from vmtop.fields.units import BYTE_RATE, INTEGER, RATE, TEXT
from vmtop.fields.vms import VM
from vmtop.model.fdb import FdbRow


def _is_own_address(row: FdbRow) -> bool:
    return row.state == "permanent" and not row.remote


# fmt: off
def _flow(side: str) -> tuple[Field, ...]:
    return (
        Field("bytes_per_s", "NET/s", BYTE_RATE, 9, "Bytes both ways.", "rx + tx"),
        Field("rx_bytes_per_s", "RX/s", BYTE_RATE, 0, f"Bytes that {side} received.", "Δbytes / Δt, in /proc/net/dev"),
        Field("tx_bytes_per_s", "TX/s", BYTE_RATE, 0, f"Bytes that {side} sent.", "Δbytes / Δt"),
        Field("rx_packets_per_s", "RXP/s", RATE, 6, f"Packets that {side} received.", "Δpackets / Δt"),
        Field("tx_packets_per_s", "TXP/s", RATE, 6, f"Packets that {side} sent.", "Δpackets / Δt"),
        Field("drops_per_s", "DROP/s", RATE, 1, "Packets dropped, both ways.", "Δ(rx + tx drop) / Δt", judge=limits.LOSS),
        Field("errors_per_s", "ERR/s", RATE, 6, "Errors, both ways.", "Δ(rx + tx errs) / Δt", judge=limits.LOSS),
    )


VM_NICS = Table("vm_nics", "VM NICs", "One row for each tap or macvtap of a VM, as its guest sees it.", sort="bytes_per_s", fields=(
    VM,
    Field("name", "TAP", TEXT, 0, "The interface on the host.", width=15),
    Field("mac", "MAC", TEXT, 4, "The guest's address, as configured.", width=17),
    Field("bridge", "BRIDGE", TEXT, 2, "The bridge that it is a port of.", width=15),
    *_flow("the guest"),
))

LINKS = Table("links", "Links", "One row for each link in the host's network namespace.", sort="bytes_per_s", fields=(
    Field("name", "LINK", TEXT, 0, "The interface's name.", width=15),
    Field("kind", "KIND", TEXT, 4, "`bridge`, `vxlan`, `tun` and so on. Hardware has none.", width=8),
    Field("state", "STATE", TEXT, 5, "`up`, `no-carrier` or `down`.", width=10),
    Field("mtu", "MTU", INTEGER, 7, "The largest packet that it carries."),
    Field("bridge", "BRIDGE", TEXT, 3, "The bridge or bond that it is a port of.", width=15),
    Field("vm", "VM", TEXT, 4, "The VM that holds this tap.", width=14),
    *_flow("the link"),
    Field("vni", "VNI", INTEGER, 2, "The VXLAN's network identifier.", width=8),
    Field("group", "GROUP", TEXT, 3, "The VXLAN's multicast group, or its default remote.", width=15),
    Field("port", "PORT", INTEGER, 3, "The VXLAN's UDP port."),
    Field("local", "LOCAL", TEXT, 8, "The VXLAN's own endpoint.", width=15),
    Field("underlay", "UNDERLAY", TEXT, 3, "The link that carries this VXLAN, VLAN or macvtap.", width=15),
    Field("fdb_entries", "FDB", INTEGER, 2, "Its rows in the fdb, without the host's own addresses.", width=6),
))

FDB = Table("fdb", "Forwarding database", "The rows of `bridge fdb show`. A MAC with several remotes has a row for each.", sort="vm", is_routine=_is_own_address, fields=(
    Field("mac", "MAC", TEXT, 0, "The address. All zeros is where a VXLAN floods to.", width=17),
    Field("device", "DEVICE", TEXT, 0, "The link that it is behind.", width=15),
    Field("bridge", "BRIDGE", TEXT, 3, "The bridge whose table holds the row. A link's own rows have none.", width=15),
    Field("vlan", "VLAN", INTEGER, 5, "The VLAN.", width=4),
    Field("vni", "VNI", INTEGER, 1, "The row's own VNI, or else its device's.", width=8),
    Field("remote", "REMOTE", TEXT, 0, "The VXLAN endpoint that has it.", width=26),
    Field("port", "PORT", INTEGER, 6, "That endpoint's UDP port."),
    Field("nexthop", "NHID", INTEGER, 7, "The next-hop group that stands in for a remote."),
    Field("state", "STATE", TEXT, 2, "`learned`, `stale`, `static` or `permanent`.", width=9),
    Field("flags", "FLAGS", TEXT, 4, "`self`, `router`, `extern_learn`, `offload` and `sticky`.", width=18),
    Field("vm", "VM", TEXT, 0, "The VM on this host that has the address.", width=18),
))
# fmt: on
