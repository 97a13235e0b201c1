"""What each kind of store reports about itself, before VMs are matched to it."""

from msgspec import Struct

# A store's health. None means unknown.
HEALTHY = "ok"
DEGRADED = "degraded"  # It works, but has lost a disk or a path.
REBUILDING = "rebuilding"
FULL = "full"
READ_ONLY = "read-only"
STALLED = "stalled"  # Requests wait and none completes, or it is reconnecting.
FAILED = "failed"


class Member(Struct, frozen=True, gc=False):
    """A disk of a pool or an array, a path to a LUN, or a server."""

    role: str  # disk, log, cache, spare, path or server
    name: str
    state: str | None = None  # In the subsystem's own words.
    works: bool | None = None
    device: str | None = None  # Its name in diskstats.
    address: str | None = None
    rtt_ms: float | None = None
    retransmits_per_s: float | None = None
    # Of the TCP connections to a server.
    bytes_per_s: float | None = None
    connections: int | None = None
    send_queue_bytes: int | None = None
    unacked: int | None = None
    silent_s: float | None = None
    waited_s: float | None = None


class Store(Struct, frozen=True, gc=False):
    key: str  # Unique on the host, and the same in every frame.
    kind: str
    name: str  # As an operator knows it: server and export, pool and image, target and LUN.
    devices: tuple[str, ...] = ()  # The block devices that it provides, as diskstats names them.
    volumes: tuple[str, ...] = ()  # The st_dev of each of its filesystems that has no block device.
    disks: tuple[str, ...] = ()  # The block devices that it lies on.
    members: tuple[Member, ...] = ()
    health: str | None = None
    detail: str | None = None  # Why it is not healthy, or why that is unknown.
    size_bytes: int | None = None
    used_pct: float | None = None
    metadata_used_pct: float | None = None
    rebuilt_pct: float | None = None
    # From the store's own counters, if it has any. They include users other than VMs.
    ios_per_s: float | None = None
    bytes_per_s: float | None = None
    await_ms: float | None = None
    queue_ms: float | None = None  # The part of await_ms before a request is sent.
    rtt_ms: float | None = None
    retransmits_per_s: float | None = None
    errors_per_s: float | None = None
    in_flight: int | None = None
    timeouts_per_s: float | None = None
    group: str | None = None  # What it shares with other stores, such as a target or a server.
    layout: str | None = None  # Such as raid1, mirror or raidz2.
    activity: str | None = None  # What rebuilt_pct is the progress of, such as recovery or scrub.
    rebuild_bytes_per_s: float | None = None
    tcp: Member | None = None  # Of an NFS export, whose own figures are those of its calls.
    full_pct: float = 100  # The used_pct from which it counts as full.
