"""Fields of stores, of the VM disks on them, and of their members."""

from collections.abc import Callable

from vmtop.fields import limits
from vmtop.fields.field import Field, Level, Limits, Table
from vmtop.fields.units import (
    BYTE_RATE,
    BYTES,
    FLAG,
    INTEGER,
    MILLISECONDS,
    NUMBER,
    PERCENT,
    RATE,
    SECONDS,
    TEXT,
    Unit,
)
from vmtop.fields.vms import VM
from vmtop.model.stores.rows import StoreRow
from vmtop.model.stores.store import DEGRADED, HEALTHY, READ_ONLY, REBUILDING

_FILLED = Limits(90, 98)
_RETRANSMITS = Limits(1)


def judge_health(health: str) -> Level:
    if health == HEALTHY:
        return Level.NORMAL
    return Level.WARNING if health in (DEGRADED, REBUILDING, READ_ONLY) else Level.CRITICAL


def _or_at_least(name: str, unit: Unit) -> Callable[[StoreRow], str]:
    def write(row: StoreRow) -> str:
        if row.unmeasured_disks and (least := getattr(row, f"measured_{name}")):
            return f">{unit.show(least)}"
        return unit.show(getattr(row, name))

    return write


# fmt: off
_STORE = Field("store", "STORE", TEXT, 1, "The store's name, as in `stores`.", width=24)

STORES = Table("stores", "Stores", "One row for each store: whatever VMs' disks lie on, and each pool, array and export that the host has. A VM counts on every store of a stack, so do not add up the rows.", sort="ios_per_s", is_routine=lambda row: row.health == HEALTHY, fields=(
    Field("name", "STORE", TEXT, 0, "The pool, the server and export, the target, the mount point and device, or the disk.", width=32),
    Field("kind", "KIND", TEXT, 0, "The protocol, the type of pool or filesystem, or `disk`.", width=9),
    Field("health", "HEALTH", TEXT, 0, "`ok`, `degraded`, `rebuilding`, `full`, `read-only`, `stalled` or `failed`. It is this store's own, whatever the state of those below it.", width=10, judge=judge_health),
    Field("vm_count", "VMS", INTEGER, 1, "The number of VMs with a disk on it."),
    Field("ios_per_s", "IOPS", RATE, 0, "Reads and writes of the VMs' disks. Unknown if any of them is unmeasured; the screen then shows the sum of the others after `>`.", "the sum from vm_disks", write=_or_at_least("ios_per_s", RATE)),
    Field("bytes_per_s", "IO/s", BYTE_RATE, 1, "Bytes that they read and wrote. Unknown as IOPS is.", "the sum from vm_disks", write=_or_at_least("bytes_per_s", BYTE_RATE)),
    Field("await_ms", "await", MILLISECONDS, 0, "Mean time of a read or write of the measured disks, as QEMU sees it.", "Δtime / Δrequests", judge=limits.LATENCY),
    Field("flushes_per_s", "f/s", RATE, 8, "Flushes of the VMs' disks.", "the sum from vm_disks"),
    Field("flush_await_ms", "f_await", MILLISECONDS, 7, "Mean time of a flush of the measured disks.", "Δtime / Δflushes"),
    Field("queue_depth", "DEPTH", NUMBER, 6, "The mean number of the VMs' requests and flushes in flight.", "Δtime / Δt"),
    Field("used_pct", "USED%", PERCENT, 2, "The share of its space that is not available.", judge=_FILLED),
    Field("metadata_used_pct", "META%", PERCENT, 5, "The share of a thin pool's metadata space that is used.", judge=_FILLED),
    Field("size_bytes", "SIZE", BYTES, 6, "Its capacity."),
    Field("layout", "LAYOUT", TEXT, 8, "Its redundancy, such as `raid1` or `raidz2`.", width=8),
    Field("activity", "ACTIVITY", TEXT, 7, "The rebuild or check that runs, in the words of its subsystem.", width=9),
    Field("rebuilt_pct", "DONE%", PERCENT, 7, "The progress of that activity."),
    Field("rebuild_bytes_per_s", "REBUILD/s", BYTE_RATE, 8, "Its speed."),
    Field("own_ios_per_s", "ALL IOPS", RATE, 5, "Requests by the store's own counters, which include users other than VMs."),
    Field("own_bytes_per_s", "ALL IO/s", BYTE_RATE, 7, "Bytes by the store's own counters."),
    Field("own_await_ms", "ALL await", MILLISECONDS, 4, "Mean time of a request by the store's own counters.", judge=limits.LATENCY),
    Field("queue_ms", "QUEUE", MILLISECONDS, 8, "The part of that time before a request is sent to the server."),
    Field("rtt_ms", "RTT", MILLISECONDS, 3, "For NFS, the time from a request to its reply. For a disk inside QEMU, TCP's round trip, which leaves out the server's work."),
    Field("retransmits_per_s", "RETR/s", RATE, 4, "NFS requests or TCP segments that were sent again.", judge=_RETRANSMITS),
    Field("errors_per_s", "ERR/s", RATE, 8, "Requests that failed, by the store's own counters.", judge=limits.LOSS),
    Field("timeouts_per_s", "TIMEOUT/s", RATE, 8, "Requests that timed out, by the store's own counters.", judge=limits.LOSS),
    Field("in_flight", "IN FLIGHT", INTEGER, 8, "Requests that wait now, by the store's own counters."),
    Field("below", "ON", TEXT, 5, "The stores and disks directly below it.", width=16),
    Field("vms", "USED BY", TEXT, 6, "The VMs with a disk on it, or on a store above it.", width=20),
    Field("detail", "DETAIL", TEXT, 7, "Why it is not healthy, or why its health is unknown.", width=30),
    Field("images", "IMAGES", TEXT, 9, "The images of those disks.", width=30),
    Field("unmeasured_disks", "UNMEASURED", INTEGER, 9, "Disks whose I/O on this store is unknown: QEMU's counters are missing, or the disk is spread over several stores."),
    Field("measured_ios_per_s", "KNOWN IOPS", RATE, 9, "Reads and writes of the other disks."),
    Field("measured_bytes_per_s", "KNOWN IO/s", BYTE_RATE, 9, "Bytes of the other disks."),
    Field("group", "GROUP", TEXT, 9, "The server, target or subsystem that it shares with the other stores of that group.", width=24),
    Field("key", "KEY", TEXT, 9, "Identifies the store, also if another has its name.", width=24),
))

STORE_USERS = Table("store_users", "Store users", "One row for each VM disk and each store that it lies on. Shares are of the VMs' sum, and are unknown while any disk on the store is unmeasured.", sort="ios_per_s", fields=(
    VM,
    Field("disk", "DISK", TEXT, 2, "The disk's name, as in `vm_disks`.", width=14),
    _STORE,
    Field("ios_per_s", "IOPS", RATE, 0, "Reads and writes.", "from vm_disks"),
    Field("ios_pct", "IOPS%", PERCENT, 0, "Its share of the reads and writes.", "ios_per_s / the store's"),
    Field("bytes_per_s", "IO/s", BYTE_RATE, 1, "Bytes read and written.", "from vm_disks"),
    Field("bytes_pct", "IO%", PERCENT, 1, "Its share of the bytes.", "bytes_per_s / the store's"),
    Field("flushes_per_s", "f/s", RATE, 5, "Flushes.", "from vm_disks"),
    Field("queue_depth", "DEPTH", NUMBER, 5, "The mean number of its requests and flushes in flight.", "Δtime / Δt"),
    Field("time_pct", "TIME%", PERCENT, 2, "Its share of the time that requests and flushes took.", "queue_depth / the store's"),
    Field("await_ms", "await", MILLISECONDS, 0, "Mean time of a read or write, as QEMU sees it.", "from vm_disks", judge=limits.LATENCY),
    Field("image", "IMAGE", TEXT, 3, "The file or device, the pool and image, the target and LUN, or the server and export.", width=30),
    Field("through", "THROUGH", TEXT, 6, "The store that holds the image, if that is one above this store.", width=20),
    Field("store_key", "STORE KEY", TEXT, 9, "The store's key, as in `stores`.", width=24),
))

STORE_MEMBERS = Table("store_members", "Store members", "One row for each disk, path or server of a store.", sort="", fields=(
    Field("name", "MEMBER", TEXT, 0, "The disk, the path, or the server's address and port.", width=24),
    _STORE,
    Field("role", "ROLE", TEXT, 1, "Such as `disk`, `log`, `cache`, `spare`, `metadata`, `path` or `server`. Ceph has `monitor` and `osd`, and Gluster has `brick`.", width=8),
    Field("state", "STATE", TEXT, 0, "Its state, in the words of its subsystem.", width=14),
    Field("works", "WORKS", FLAG, 4, "Whether that state is a working one.", judge=limits.warn_of(False)),
    Field("ios_per_s", "IOPS", RATE, 1, "Reads and writes of its block device.", "from disks"),
    Field("bytes_per_s", "IO/s", BYTE_RATE, 2, "Bytes of its block device, or of the connections to it."),
    Field("await_ms", "await", MILLISECONDS, 1, "Mean time of a request on its block device.", "from disks", judge=limits.LATENCY),
    Field("util_pct", "%util", PERCENT, 3, "The share of time with a request in flight.", "from disks", judge=limits.UTILISATION),
    Field("rtt_ms", "RTT", MILLISECONDS, 1, "The round trip, as in `stores`."),
    Field("retransmits_per_s", "RETR/s", RATE, 2, "Retransmissions, as in `stores`.", judge=_RETRANSMITS),
    Field("connections", "CONNS", INTEGER, 5, "The TCP connections that all QEMUs have to it."),
    Field("send_queue_bytes", "SEND-Q", BYTES, 3, "Bytes on those connections that its host has not acknowledged."),
    Field("unacked", "UNACKED", INTEGER, 6, "Segments that were sent and are not acknowledged."),
    Field("silent_s", "SILENT", SECONDS, 5, "Time since it last sent data to any QEMU."),
    Field("waited_s", "WAITED", SECONDS, 3, "The longest time for which a VM of this store has had no reply from it. Counted from 1 s."),
    Field("device", "DEVICE", TEXT, 7, "Its name in `disks`.", width=12),
    Field("address", "ADDRESS", TEXT, 7, "Its address.", width=20),
    Field("store_key", "STORE KEY", TEXT, 9, "The store's key, as in `stores`.", width=24),
))
# fmt: on
