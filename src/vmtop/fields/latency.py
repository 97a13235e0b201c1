"""Fields that come from tracing: latency distributions, the waterfall, disk users and CPU holders."""

from vmtop.fields import limits
from vmtop.fields.field import Field, Table
from vmtop.fields.units import BYTE_RATE, MICROSECONDS, MILLISECONDS, PERCENT, RATE, TEXT
from vmtop.fields.vms import VM

# fmt: off
_SOURCE = Field("source", "SOURCE", TEXT, 6, "`bpf` or `ftrace`. The suffix `-sampled` means that only some events were counted.", width=14)

LATENCIES = Table("latencies", "Latencies", "One row for each device or VM and each measure. A VM's requests are those that its own threads submit, so its buffered writes are attributed to the kernel. Histogram buckets are 9% wide.", sort="p99_ms", fields=(
    Field("name", "NAME", TEXT, 0, "The device or VM.", width=18, key_id="vm_key"),
    Field("kind", "KIND", TEXT, 4, "`disk` or `vm`.", width=4),
    Field("measure", "MEASURE", TEXT, 0, "`queue` is the time from a request's allocation to its issue, `device` from issue to completion, and `host` the sum of both. `qemu` is a request's total time in QEMU, measured while the finer layers are timed. `runq` is the time that a vCPU, iothread or main loop waits for a CPU.", width=7),
    Field("per_s", "N/s", RATE, 2, "Requests or waits that completed.", "Δcount / Δt"),
    Field("min_ms", "min", MILLISECONDS, 3, "The shortest time.", "the middle of the lowest bucket"),
    Field("mean_ms", "mean", MILLISECONDS, 1, "The mean.", "Δtime / Δcount"),
    Field("p50_ms", "p50", MILLISECONDS, 1, "The median.", "the middle of its bucket"),
    Field("p90_ms", "p90", MILLISECONDS, 2, "The 90th percentile.", "as p50"),
    Field("p99_ms", "p99", MILLISECONDS, 0, "The 99th percentile.", "as p50", judge=limits.TAIL_LATENCY),
    Field("max_ms", "max", MILLISECONDS, 1, "The longest time.", "exact"),
    Field("deviation_ms", "stddev", MILLISECONDS, 3, "The standard deviation.", "from the middles of the buckets"),
    _SOURCE,
))

LAYERS = Table("layers", "Layers", "The waterfall: one row for each measured layer of each VM disk that had requests.", sort="", fields=(
    VM,
    Field("disk", "DISK", TEXT, 0, "The VM's disk.", width=14),
    Field("layer", "LAYER", TEXT, 0, "`switch` is the switch between guest and host. `wake` is the notification from KVM to QEMU and back. `qemu` is QEMU, its throttling, and everything else above the block layer, such as the page cache. `queue` is the host's queue, `device` the device, `store` the network and the server of a store that has no device, and `unattributed` the rest.", width=12),
    Field("mean_us", "TIME", MICROSECONDS, 0, "This layer's part of the mean time of a read, write or flush.", "its span - the span inside it"),
    Field("share_pct", "SHARE%", PERCENT, 0, "This layer's share of the total measured time.", "mean / the outermost span"),
    Field("source", "SOURCE", TEXT, 1, "The source that measured this layer's span. `diskstats` means the device's await, which covers all users' requests and includes the queue. `nfs` means the same of the NFS client. `qmp` or `libvirt` for `store` means that QEMU itself reaches the store, and its own time is included.", width=16),
    Field("store", "STORE", TEXT, 8, "The store that holds the image, as in `stores`.", width=24),
))

DISK_USERS = Table("disk_users", "Disk users", "One row for each device and each VM or program that sent requests to it.", sort="ios_per_s", fields=(
    Field("name", "WHO", TEXT, 0, "The VM or program. Page cache writeback for all processes appears as `kworker`.", width=18, key_id="vm_key"),
    Field("kind", "KIND", TEXT, 5, "`vm` or `process`.", width=7),
    Field("device", "DEVICE", TEXT, 0, "The device.", width=12),
    Field("ios_per_s", "IOPS", RATE, 0, "Reads and writes completed. Sampled counts are scaled to add up to diskstats.", "Δrequests / Δt"),
    Field("ios_pct", "IOPS%", PERCENT, 1, "This user's share of the device's requests whose sender is known.", "ios_per_s / the sum for the device"),
    Field("bytes_per_s", "IO/s", BYTE_RATE, 1, "Bytes read and written.", "Δbytes / Δt"),
    Field("bytes_pct", "IO%", PERCENT, 2, "This user's share of the bytes of those requests.", "bytes_per_s / the sum for the device"),
    Field("flushes_per_s", "f/s", RATE, 4, "Flushes that this user requested. Unknown while ftrace is sampling.", "Δflushes / Δt"),
    Field("queue_ms", "QUEUE", MILLISECONDS, 3, "Mean time from allocation to issue.", "Δtime / Δrequests"),
    Field("device_ms", "IN DEVICE", MILLISECONDS, 2, "Mean time from issue to completion.", "Δtime / Δrequests", judge=limits.LATENCY),
    _SOURCE,
))

CPU_HOLDERS = Table("cpu_holders", "CPU holders", "One row for each VM that waited for a CPU, and each VM or program that ran on that CPU meanwhile.", sort="held_pct", fields=(
    VM,
    Field("holder", "WAITED FOR", TEXT, 0, "The VM or program that had the CPU. `(idle)` means that the CPU was free, as happens under a quota. `(others)` combines those that account for less than 4% or 1 ms.", width=18, key_id="holder_key"),
    Field("kind", "KIND", TEXT, 3, "`vm` or `process`.", width=7),
    Field("held_pct", "WAIT%", PERCENT, 0, "Time that the VM's threads waited for this holder; 100 is one thread waiting all the time.", "Δtime / Δt", judge=limits.STEAL),
    Field("share_pct", "SHARE%", PERCENT, 1, "This holder's share of the VM's waiting time. Waits under 50 µs are not attributed to any holder.", "Δtime / Δall waiting"),
    _SOURCE,
))
# fmt: on
