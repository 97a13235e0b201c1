"""Fields of a VM's storage: disk setup, I/O limits, filesystems and jobs."""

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
VM_STORAGE = Table("vm_storage", "VM storage", "One row for each disk of a VM, with its configuration and the storage under it.", sort="vm", fields=(
    VM,
    Field("name", "DISK", TEXT, 0, "The disk's name, as in `vm_disks`.", width=14),
    Field("format", "FORMAT", TEXT, 1, "The image's format.", width=6),
    Field("size_bytes", "SIZE", BYTES, 2, "The disk's size as the guest sees it."),
    Field("allocated_bytes", "ON-HOST", BYTES, 3, "The space that the image file uses on the host.", former_title="TAKES"),
    Field("free_bytes", "FREE", BYTES, 1, "Free space on the filesystem that holds the image, into which a thin image can grow. Unknown for an image on a block device, even one in a thin pool.", "statvfs"),
    Field("free_pct", "FREE%", PERCENT, 5, "Free space as a share of the filesystem's size.", "free / size", judge=limits.judge_free),
    Field("cache_mode", "CACHE", TEXT, 1, "The configured cache mode. Unknown for a disk that was hot-plugged over QMP.", width=12, judge=limits.warn_of("unsafe")),
    Field("effective_cache_mode", "CACHE NOW", TEXT, 2, "The current cache mode, which differs if the guest has switched its write cache. Needs QMP and `--blocking-queries`.", width=12, judge=limits.warn_of("unsafe")),
    Field("safety", "DATA SAFETY", TEXT, 8, "What the cache mode means for the safety of the guest's data.", width=26),
    Field("io_status", "STATUS", TEXT, 2, "`ok`, `failed` or `nospace`.", width=7, judge=limits.judge_io_status),
    Field("failures", "FAILED", INTEGER, 5, "Requests that have failed since QEMU started. A request that pauses the VM does not count as failed."),
    Field("read_only", "RO", FLAG, 8, "Whether the disk is read-only."),
    Field("aio", "AIO", TEXT, 6, "`threads`, `native` or `io_uring`.", width=8),
    Field("iothread", "IOTHREAD", TEXT, 6, "The iothread that serves the disk, or `main loop`.", width=12),
    Field("queues", "QUEUES", INTEGER, 7, "The number of virtqueues."),
    Field("backing_depth", "CHAIN", INTEGER, 4, "The number of images in the backing chain: external snapshots and the base image."),
    Field("backing", "BACKING", TEXT, 9, "The images of the backing chain, down to the base.", width=30),
    Field("snapshot_count", "SNAPS", INTEGER, 4, "The number of internal snapshots, counted up to 100."),
    Field("snapshots", "SNAPSHOTS", TEXT, 9, "The names of the internal snapshots.", width=20),
    Field("file", "IMAGE", TEXT, 7, "The image's path or URL, with credentials removed.", width=30),
    Field("filesystem", "FS", TEXT, 7, "The type of the filesystem that holds the image.", width=8),
    Field("mount", "MOUNT", TEXT, 8, "That filesystem's mount point, as QEMU sees it.", width=20),
    Field("devices", "ON", TEXT, 5, "The host's block devices under the image, from the top of the stack down.", width=20),
    Field("store", "STORE", TEXT, 5, "The store that holds the image, as in `stores`.", width=24),
    Field("failures_per_s", "FAILS/s", RATE, 3, "Requests that QEMU reports to the guest as failed. Unknown under libvirt, which does not pass the counters on.", "Δfailed_(rd + wr + flush)_operations / Δt", judge=limits.FAILURES),
))

IO_LIMITS = Table("io_limits", "I/O limits", "One row for each limit on a VM's disk.", sort="used_pct", fields=(
    VM,
    Field("disk", "DISK", TEXT, 0, "The VM's disk.", width=14),
    Field("set_by", "SET BY", TEXT, 0, "`qemu`, or `cgroup` for a limit on a host device under the disk.", width=6),
    Field("kind", "KIND", TEXT, 0, "`iops` or `bps`, prefixed with `read_` or `write_` if the limit applies to one direction.", width=10),
    Field("limit", "LIMIT", INTEGER, 0, "Requests or bytes per second, excluding any burst allowance.", write=_write_limit),
    Field("used", "USED", NUMBER, 1, "The guest's current rate, in the same unit as the limit.", "from vm_disks", write=_write_used),
    Field("used_pct", "USED%", PERCENT, 0, "The current rate as a share of the limit.", "used / limit", judge=limits.AT_LIMIT),
    Field("as_of", "AS OF", TEXT, 2, "`now`, or `start` for a limit from QEMU's command line, which may have been changed since: only a blocking query would tell.", width=5),
))

VOLUMES = Table("volumes", "Volumes", "One row for each filesystem that holds an image.", sort="mount", fields=(
    Field("mount", "MOUNT", TEXT, 0, "The mount point, as QEMU sees it.", width=30),
    Field("filesystem", "FS", TEXT, 2, "The filesystem's type.", width=8),
    Field("size_bytes", "SIZE", BYTES, 1, "The filesystem's size."),
    Field("free_bytes", "FREE", BYTES, 0, "Free space, excluding the space reserved for root.", "statvfs"),
    Field("free_pct", "FREE%", PERCENT, 0, "Free space as a share of the size.", "free / size", judge=limits.judge_free),
    Field("filling_bytes_per_s", "FILL/s", BYTE_RATE, 1, "How fast the free space is shrinking.", "-Δfree / Δt"),
    Field("hung", "HUNG", FLAG, 1, "Whether the filesystem has not responded for 2 s."),
))

JOBS = Table("jobs", "Jobs", "One row for each block job and migration. A finished migration stays listed, because QEMU keeps the result of its last one.", sort="vm", fields=(
    VM,
    Field("kind", "JOB", TEXT, 0, "`mirror`, `commit`, `stream`, `backup` or `migration`.", width=9),
    Field("disk", "DISK", TEXT, 2, "The disk, or the id of the block job.", width=14),
    Field("status", "STATUS", TEXT, 0, "The status as QEMU reports it. A mirror that is `ready` has caught up.", width=10, judge=limits.warn_of("failed")),
    Field("done_pct", "DONE%", PERCENT, 0, "Progress. It falls when the guest overwrites data that was already copied.", "(total - remaining) / total"),
    Field("bytes_per_s", "RATE", BYTE_RATE, 0, "Bytes copied.", "Δcopied / Δt"),
    Field("eta_s", "ETA", SECONDS, 0, "Time left at the current rate. During a migration's first pass, the time left for that pass.", "remaining / the net rate", width=6),
    Field("converges", "GAINS", FLAG, 1, "Whether the job copies faster than the guest writes. From its third pass on, a migration does not converge if the guest dirties memory at 80% of the transfer rate or more.", judge=limits.warn_of(False)),
    Field("remaining_bytes", "LEFT", BYTES, 3, "Bytes still to be copied."),
    Field("total_bytes", "TOTAL", BYTES, 5, "Total bytes to copy."),
    Field("dirtied_bytes_per_s", "DIRTY/s", BYTE_RATE, 4, "How fast the guest dirtied its memory during the last pass.", "dirty pages × page size"),
    Field("passes", "PASS", INTEGER, 4, "Passes over the guest's memory."),
    Field("limit_bytes_per_s", "LIMIT", BYTE_RATE, 6, "A block job's speed limit."),
))
# fmt: on
