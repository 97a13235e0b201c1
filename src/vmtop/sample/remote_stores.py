"""Stores that the host's kernel reaches over the network, or through FUSE."""

from msgspec import Struct

from vmtop.sample.core import Source
from vmtop.sample.names import DeviceName, DeviceNumber, FilesystemType, Identifier, Path, Plain
from vmtop.sample.vms import Server

READS_AND_WRITES = ("READ", "READ_PLUS", "WRITE")
IO_OPERATIONS = (*READS_AND_WRITES, "COMMIT")
NFS_PORT = 2049


class Export(Struct, frozen=True, omit_defaults=True):
    """What is mounted, and where. It holds no user names or credentials."""

    kind: FilesystemType  # Such as nfs, cephfs or cifs. Of FUSE, the subtype, such as glusterfs.
    mount: Path  # The first of its mount points.
    servers: tuple[Server, ...] = ()  # As they were given to mount.
    path: Path | None = None  # On the server. None if the mount's source names nothing.
    address: Server | None = None  # What the server's name resolved to.
    version: Plain | None = None

    @property
    def nfs_server(self) -> Server | None:
        return self.address and Server(self.address.host, self.address.port or NFS_PORT)


class NfsOperation(Struct, frozen=True):
    """A line of the per-op statistics, in its order. A request counts when it completes."""

    requests: int
    transmissions: int
    timeouts: int
    sent_bytes: int
    received_bytes: int
    queue_ms: int
    rtt_ms: int
    execute_ms: int
    errors: int | None = None  # Since Linux 5.3.


class NfsQueue(Struct, frozen=True, omit_defaults=True):
    """The requests to one server. All mounts that share its connections share the queue."""

    waiting: int | None = None
    answered_ns: int | None = None  # The last reading that showed a new reply.
    # Since when every reading has shown waiting requests, and no reply.
    silent_since_ns: int | None = None
    # Likewise, if the server replies but completes no I/O.
    stuck_since_ns: int | None = None


class NfsMount(Struct, frozen=True, omit_defaults=True):
    """One superblock, however often it is mounted."""

    export: Export
    operations: dict[Plain, NfsOperation] | None = None  # Only those that have been used.
    queue: NfsQueue | None = None
    connections: int = 0
    lease_expired: bool | None = None  # NFSv4, since Linux 5.3.


class NfsMounts(Struct, frozen=True):
    volumes: dict[DeviceNumber, NfsMount]


class FilesystemIo(Struct, frozen=True, omit_defaults=True):
    """Totals of reads and writes."""

    requests: int
    bytes: int | None = None
    errors: int | None = None
    total_us: int | None = None  # From a mean in whole µs, so it is off by up to 1 µs a request.


class RemoteFilesystem(Struct, frozen=True, omit_defaults=True):
    export: Export
    state: Plain | None = None  # connected, disconnected or blocklisted
    waiting: int | None = None
    io: FilesystemIo | None = None
    completed_ns: int | None = None  # The last reading in which `io` had grown.
    silent_since_ns: int | None = None  # Since when requests have waited, and none has completed.


class RemoteFilesystems(Struct, frozen=True):
    volumes: dict[DeviceNumber, RemoteFilesystem]


class DiskPath(Struct, frozen=True, omit_defaults=True):
    """The way to a disk through one iSCSI session, Fibre Channel port or NVMe controller."""

    name: Plain  # session1, rport-2:0-1 or nvme0
    device: DeviceName
    server: Server | None = None
    port_name: Identifier | None = None  # Fibre Channel's WWPN.
    state: Plain | None = None  # Of the session, port or controller.
    device_state: Plain | None = None  # SCSI only.
    access_state: Plain | None = None  # ALUA or ANA.
    errors: int | None = None
    timeouts: int | None = None


class RemoteDisk(Struct, frozen=True, omit_defaults=True):
    protocol: Plain  # iscsi, fc, nvme-of, rbd or nbd
    devices: tuple[DeviceName, ...]
    target: Path | None = None  # An IQN, a WWNN, an NQN, or a Ceph pool.
    unit: int | None = None  # A LUN or an NVMe namespace.
    image: Path | None = None  # Ceph's [namespace/]image[@snapshot], or an NBD device's backend.
    id: Identifier | None = None  # A Fibre Channel LUN's WWID, or a Ceph cluster's fsid.
    size_bytes: int | None = None
    paths: tuple[DiskPath, ...] = ()
    monitors: tuple[Server, ...] = ()
    # For a disk without paths, the last reading that showed a completed request.
    completed_ns: int | None = None


class RemoteDisks(Struct, frozen=True):
    disks: dict[DeviceName, RemoteDisk]  # By the first of its devices.


class Portal(Struct, frozen=True):
    """The established TCP connections to the server of a path or of an NFS export."""

    server: Server
    connections: int
    rtt_us: int  # Of the connection that sent data last.
    retransmits: int


class Portals(Struct, frozen=True):
    portals: tuple[Portal, ...]


NFS = Source("nfs", NfsMounts)
REMOTE_FILESYSTEMS = Source("remote_fs", RemoteFilesystems)
REMOTE_DISKS = Source("remote_disks", RemoteDisks)
PORTALS = Source("portals", Portals)
SOURCES = (NFS, REMOTE_FILESYSTEMS, REMOTE_DISKS, PORTALS)
