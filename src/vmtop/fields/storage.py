from vmtop.fields import limits
from vmtop.fields.field import Field, Table
from vmtop.fields.units import BYTE_RATE, BYTES, FLAG, INTEGER, NUMBER, PERCENT, RATE, SECONDS, TEXT
from vmtop.fields.vms import VM
from vmtop.model.storage.drive_setup import LimitRow


def _write_limit(row: LimitRow) -> str:
    return (BYTE_RATE if row.kind.endswith("bps") else RATE).show(row.limit)


def _write_used(row: LimitRow) -> str:
    return (BYTE_RATE if row.kind.endswith("bps") else RATE).show(row.used)


# fmt: off
VM_STORAGE = Table("vm_storage", "VM storage", "One row for each disk of a VM: how it is set up, and what it lies on.", sort="vm", fields=(
    VM,
    Field("name", "DISK", TEXT, 0, "As in `vm_disks`.", width=14),
    Field("format", "FORMAT", TEXT, 1, "The image's format.", width=6),
    Field("size_bytes", "SIZE", BYTES, 2, "Its size for the guest."),
    Field("allocated_bytes", "TAKES", BYTES, 3, "What the image file takes on the host."),
    Field("free_bytes", "FREE", BYTES, 1, "Free space on the filesystem under it, into which a thin image can grow. Unknown on a block device, even of a thin pool.", "statvfs"),
    Field("free_pct", "FREE%", PERCENT, 5, "That space's share of the filesystem.", "free / size", judge=limits.judge_free),
    Field("cache_mode", "CACHE", TEXT, 1, "The cache mode as configured. Unknown for a disk plugged in over QMP.", width=12, judge=limits.warn_of("unsafe")),
    Field("effective_cache_mode", "CACHE NOW", TEXT, 2, "The cache mode now: the guest can switch its write cache. Only QMP tells.", width=12, judge=limits.warn_of("unsafe")),
    Field("safety", "DATA SAFETY", TEXT, 8, "What that mode means for the guest's data.", width=26),
    Field("io_status", "STATUS", TEXT, 2, "`ok`, `failed` or `nospace`.", width=7, judge=limits.judge_io_status),
    Field("failures", "FAILED", INTEGER, 5, "Requests that have failed since QEMU started. One that pauses the VM has not."),
    Field("read_only", "RO", FLAG, 8, "Whether it is read-only."),
    Field("aio", "AIO", TEXT, 6, "`threads`, `native` or `io_uring`.", width=8),
    Field("iothread", "IOTHREAD", TEXT, 6, "The thread that serves it.", width=12),
    Field("queues", "QUEUES", INTEGER, 7, "Its virtqueues."),
    Field("backing_depth", "CHAIN", INTEGER, 4, "How many images lie below it: its external snapshots and its base."),
    Field("backing", "BACKING", TEXT, 9, "Those images, down to the base.", width=30),
    Field("snapshot_count", "SNAPS", INTEGER, 4, "How many snapshots are inside the image, up to 100."),
    Field("snapshots", "SNAPSHOTS", TEXT, 9, "Their names.", width=20),
    Field("file", "IMAGE", TEXT, 7, "The image, without any credentials.", width=30),
    Field("filesystem", "FS", TEXT, 7, "The type of the filesystem that holds it.", width=8),
    Field("mount", "MOUNT", TEXT, 8, "Where QEMU has that mounted.", width=20),
    Field("devices", "ON", TEXT, 5, "The host's block devices under it, from the top.", width=20),
))

IO_LIMITS = Table("io_limits", "I/O limits", "One row for each limit on a VM's disk.", sort="used_pct", fields=(
    VM,
    Field("disk", "DISK", TEXT, 0, "The VM's disk.", width=14),
    Field("set_by", "SET BY", TEXT, 0, "`qemu`, or `cgroup` for a limit on a device under it.", width=6),
    Field("kind", "KIND", TEXT, 0, "`iops` or `bps`, with `read_` or `write_` before it if it is for one direction.", width=10),
    Field("limit", "LIMIT", INTEGER, 0, "Requests or bytes in a second, without any burst.", write=_write_limit),
    Field("used", "USED", NUMBER, 1, "What the guest does now, in the same unit.", "from vm_disks", write=_write_used),
    Field("used_pct", "USED%", PERCENT, 0, "Its share of the limit.", "used / limit", judge=limits.AT_LIMIT),
))

VOLUMES = Table("volumes", "Volumes", "One row for each filesystem that holds an image.", sort="mount", fields=(
    Field("mount", "MOUNT", TEXT, 0, "Where QEMU has it mounted.", width=30),
    Field("filesystem", "FS", TEXT, 2, "Its type.", width=8),
    Field("size_bytes", "SIZE", BYTES, 1, "Its size."),
    Field("free_bytes", "FREE", BYTES, 0, "Free space, without what is reserved for root.", "statvfs"),
    Field("free_pct", "FREE%", PERCENT, 0, "That space's share.", "free / size", judge=limits.judge_free),
    Field("filling_bytes_per_s", "FILL/s", BYTE_RATE, 1, "How fast that space shrinks.", "-Δfree / Δt"),
    Field("hung", "HUNG", FLAG, 1, "Whether it has not answered for 2 s."),
))

JOBS = Table("jobs", "Jobs", "One row for each block job and migration. QEMU remembers how its last migration ended.", sort="vm", fields=(
    VM,
    Field("kind", "JOB", TEXT, 0, "`mirror`, `commit`, `stream`, `backup` or `migration`.", width=9),
    Field("disk", "DISK", TEXT, 2, "The disk, or the id of the block job.", width=14),
    Field("status", "STATUS", TEXT, 0, "QEMU's word. A mirror that is `ready` has caught up.", width=10, judge=limits.warn_of("failed")),
    Field("done_pct", "DONE%", PERCENT, 0, "Progress. It falls when the guest dirties what was copied.", "(total - remaining) / total"),
    Field("bytes_per_s", "RATE", BYTE_RATE, 0, "Bytes copied.", "Δcopied / Δt"),
    Field("eta_s", "ETA", SECONDS, 0, "Time left at this pace; in a migration's first pass, for that pass.", "remaining / the net rate", width=6),
    Field("converges", "GAINS", FLAG, 1, "Whether it gains on the guest's writes. A migration does not if, from its third pass, the guest dirties 80% of what is sent.", judge=limits.warn_of(False)),
    Field("remaining_bytes", "LEFT", BYTES, 3, "What is still to be copied."),
    Field("total_bytes", "TOTAL", BYTES, 5, "The whole."),
    Field("dirtied_bytes_per_s", "DIRTY/s", BYTE_RATE, 4, "Memory that the guest wrote to during the last pass.", "dirty pages × page size"),
    Field("passes", "PASS", INTEGER, 4, "Passes over the guest's memory."),
    Field("limit_bytes_per_s", "LIMIT", BYTE_RATE, 6, "A block job's speed limit."),
))
# fmt: on
