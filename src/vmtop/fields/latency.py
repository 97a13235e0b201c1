from vmtop.fields import limits
from vmtop.fields.field import Field, Table
from vmtop.fields.units import BYTE_RATE, MICROSECONDS, MILLISECONDS, PERCENT, RATE, TEXT
from vmtop.fields.vms import VM

# fmt: off
_SOURCE = Field("source", "SOURCE", TEXT, 6, "`bpf` or `ftrace`, with `-sampled` if only some events were counted.", width=14)

LATENCIES = Table("latencies", "Latencies", "One row for each device or VM, and each measure of it. A VM's requests are those that its own threads submit, so buffered writes are the kernel's. Buckets are 9% wide.", sort="p99_ms", fields=(
    Field("name", "NAME", TEXT, 0, "The device or VM.", width=18, key_id="vm_key"),
    Field("kind", "KIND", TEXT, 4, "`disk` or `vm`.", width=4),
    Field("measure", "MEASURE", TEXT, 0, "`queue` is from a request's allocation to its issue, `device` from there to its completion, and `host` both. `qemu` is a request's whole time in QEMU, while the finer layers are on. `runq` is a wait of a vCPU, iothread or main loop for a CPU.", width=7),
    Field("per_s", "N/s", RATE, 2, "Requests or waits that ended.", "Δcount / Δt"),
    Field("min_ms", "min", MILLISECONDS, 3, "The shortest.", "the middle of the lowest bucket"),
    Field("mean_ms", "mean", MILLISECONDS, 1, "The mean.", "Δtime / Δcount"),
    Field("p50_ms", "p50", MILLISECONDS, 1, "The median.", "the middle of its bucket"),
    Field("p90_ms", "p90", MILLISECONDS, 2, "The 90th percentile.", "as p50"),
    Field("p99_ms", "p99", MILLISECONDS, 0, "The 99th percentile.", "as p50", judge=limits.TAIL_LATENCY),
    Field("max_ms", "max", MILLISECONDS, 1, "The longest.", "exact"),
    Field("deviation_ms", "stddev", MILLISECONDS, 3, "The standard deviation.", "from the middles of the buckets"),
    _SOURCE,
))

LAYERS = Table("layers", "Layers", "The waterfall: one row for each measured layer of each VM disk that had requests.", sort="", fields=(
    VM,
    Field("disk", "DISK", TEXT, 0, "The VM's disk.", width=14),
    Field("layer", "LAYER", TEXT, 0, "`switch` between guest and host; `wake`, the way from KVM to QEMU and back; `qemu`, with its throttling and all else above the block layer, such as the page cache; the host's `queue`; the `device`; and `unattributed`.", width=12),
    Field("mean_us", "TIME", MICROSECONDS, 0, "Its part of a mean read, write or flush.", "its span - the span inside it"),
    Field("share_pct", "SHARE%", PERCENT, 0, "Its share of all that was measured.", "mean / the outermost span"),
    Field("source", "SOURCE", TEXT, 1, "What measured its span. `diskstats` is the device's await, of everyone's requests and with the queue.", width=16),
))

DISK_USERS = Table("disk_users", "Disk users", "One row for each VM or program that sent requests to a device.", sort="ios_per_s", fields=(
    Field("name", "WHO", TEXT, 0, "The VM or program. `kworker` writes back everyone's page cache.", width=18, key_id="vm_key"),
    Field("kind", "KIND", TEXT, 5, "`vm` or `process`.", width=7),
    Field("device", "DEVICE", TEXT, 0, "The device.", width=12),
    Field("ios_per_s", "IOPS", RATE, 0, "Reads and writes completed. A sample is scaled to add up to diskstats.", "Δrequests / Δt"),
    Field("ios_pct", "IOPS%", PERCENT, 1, "Its share of the requests whose sender is known.", "ios_per_s / the sum for the device"),
    Field("bytes_per_s", "IO/s", BYTE_RATE, 1, "Bytes read and written.", "Δbytes / Δt"),
    Field("bytes_pct", "IO%", PERCENT, 2, "Its share of those bytes.", "bytes_per_s / the sum for the device"),
    Field("flushes_per_s", "f/s", RATE, 4, "Flushes that it asked for. Unknown while ftrace samples.", "Δflushes / Δt"),
    Field("queue_ms", "QUEUE", MILLISECONDS, 3, "Mean time from allocation to issue.", "Δtime / Δrequests"),
    Field("device_ms", "IN DEVICE", MILLISECONDS, 2, "Mean time from issue to completion.", "Δtime / Δrequests", judge=limits.LATENCY),
    _SOURCE,
))

CPU_HOLDERS = Table("cpu_holders", "CPU holders", "One row for each VM that waited for a CPU, and each VM or program that had this CPU meanwhile.", sort="held_pct", fields=(
    VM,
    Field("holder", "WAITED FOR", TEXT, 0, "The VM or program. `(idle)` means that the CPU was free, as under a quota, and `(others)` sums up those with under 4% or 1 ms.", width=18, key_id="holder_key"),
    Field("kind", "KIND", TEXT, 3, "`vm` or `process`.", width=7),
    Field("held_pct", "WAIT%", PERCENT, 0, "Time that the VM's threads waited for it; 100 is one thread all the time.", "Δtime / Δt", judge=limits.STEAL),
    Field("share_pct", "SHARE%", PERCENT, 1, "Its share of the VM's waiting. Waits under 50 µs are nobody's.", "Δtime / Δall waiting"),
    _SOURCE,
))
# fmt: on
