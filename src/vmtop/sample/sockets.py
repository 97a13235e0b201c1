"""The TCP connections over which a QEMU reaches its network disks."""

from msgspec import Struct

from vmtop.sample.core import Source
from vmtop.sample.names import Address, Plain, VmKey
from vmtop.sample.vms import Remote

RBD, ISCSI, GLUSTER, NBD = "rbd", "iscsi", "gluster", "nbd"
DEFAULT_PORTS = {
    RBD: 3300,
    NBD: 10809,
    ISCSI: 3260,
    GLUSTER: 24007,
    "nfs": 2049,
    "ssh": 22,
    "http": 80,
    "https": 443,
    "ftp": 21,
    "ftps": 990,
}
SERVER, MONITOR, OSD, BRICK = "server", "monitor", "osd", "brick"
_CEPH_MONITORS, _CEPH_OSDS = (3300, 6789), range(6800, 7569)  # ms_bind_port_min and _max
_GLUSTER_BRICKS = range(49152, 61000)  # glusterd's base-port and max-port


def uses_tcp(remote: Remote) -> bool:
    over_unix = remote.protocol == NBD and any(server.socket for server in remote.servers)
    return remote.protocol in DEFAULT_PORTS and not over_unix


def role_of(remote: Remote, port: int) -> str | None:
    """What a peer on this port is to the disk. None if the disk does not use the port."""
    default = DEFAULT_PORTS.get(remote.protocol)
    ports = [server.port or default for server in remote.servers if server.host]
    if remote.protocol == RBD:
        if port in ports or port in _CEPH_MONITORS:
            return MONITOR
        return OSD if port in _CEPH_OSDS else None
    if port in ports or (port == default and not remote.servers):
        return SERVER
    return BRICK if remote.protocol == GLUSTER and port in _GLUSTER_BRICKS else None


# Why a VM waits for a peer.
CONNECTING = "connecting"
CLOSED = "closed"  # By the peer.
UNREACHABLE = "unreachable"  # Its host acknowledges nothing, so TCP retransmits.
NO_REPLY = "no reply"  # Its host takes the data, and the server sends nothing back.


class Peer(Struct, frozen=True, omit_defaults=True):
    """All QEMUs' connections to one address and port.

    They are summed, because each VM on Ceph has a connection to each OSD. The fields with defaults
    need sock_diag.
    """

    address: Address
    port: int
    connections: int
    send_queue_bytes: int
    unacked: int | None = None
    rtt_us: int | None = None  # The mean of the connections that sent data last.
    silent_ms: int | None = None
    # Totals since the agent first saw the peer, including connections that have closed.
    moved_bytes: int | None = None
    retransmits: int | None = None


class Wait(Struct, frozen=True):
    state: Plain
    waited_ms: int  # At least.


class Sockets(Struct, frozen=True, omit_defaults=True):
    peers: dict[int, Peer]  # By a number that is never reused.
    vms: dict[VmKey, tuple[int, ...]]  # The peers of each VM whose connections are known.
    waits: dict[VmKey, dict[int, Wait]] = {}  # By peer. Only those of a second or more.


SOCKETS = Source("sockets", Sockets)
SOURCES = (SOCKETS,)
