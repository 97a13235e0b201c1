"""Fields of the host as a whole."""

from vmtop.fields import limits
from vmtop.fields.field import Field, Table
from vmtop.fields.units import BYTE_RATE, BYTES, INTEGER, NUMBER, PERCENT, RATE

# fmt: off
SYSTEM = Table("system", "Host", "The host as a whole, in one row.", sort="cpus", fields=(
    Field("cpus", "CPUS", INTEGER, 1, "CPUs online."),
    Field("cpu_pct", "CPU%", PERCENT, 1, "Busy time; 100 is every CPU. Unknown for a moment when a CPU comes or goes, or the kernel's idle time steps back.", "guest + user + system"),
    Field("guest_pct", "GUEST%", PERCENT, 1, "Time in guest code.", "Δguest / Δall, in /proc/stat"),
    Field("user_pct", "USER%", PERCENT, 2, "Time in the host's user-space programs.", "Δ(user + nice - guest) / Δall"),
    Field("system_pct", "SYS%", PERCENT, 2, "Time in the host's kernel.", "Δ(system + irq + softirq) / Δall"),
    Field("iowait_pct", "IOWAIT%", PERCENT, 2, "Idle time with I/O outstanding.", "Δiowait / Δall"),
    Field("steal_pct", "STEAL%", PERCENT, 3, "Time taken by the hypervisor, if the host is itself a VM.", "Δsteal / Δall"),
    Field("load", "LOAD", NUMBER, 2, "Load average over one minute.", "/proc/loadavg"),
    Field("memory_bytes", "MEM", BYTES, 1, "Total memory.", "MemTotal"),
    Field("memory_used_bytes", "USED", BYTES, 1, "Memory that cannot be freed without swapping.", "MemTotal - MemAvailable - arc_reclaimable_bytes"),
    Field("swap_bytes", "SWAP", BYTES, 3, "Total swap space.", "SwapTotal"),
    Field("swap_used_bytes", "SWAPPED", BYTES, 2, "Swap space in use.", "SwapTotal - SwapFree"),
    Field("cpu_pressure_pct", "PSI-CPU", PERCENT, 1, "Time in which some task waited for a CPU.", "Δsome / Δt, in /proc/pressure/cpu", judge=limits.PRESSURE),
    Field("memory_pressure_pct", "PSI-MEM", PERCENT, 1, "Time in which some task waited for memory.", "Δsome / Δt, in /proc/pressure/memory", judge=limits.PRESSURE),
    Field("io_pressure_pct", "PSI-IO", PERCENT, 1, "Time in which some task waited for I/O.", "Δsome / Δt, in /proc/pressure/io", judge=limits.PRESSURE),
    Field("disk_ios_per_s", "IOPS", RATE, 1, "Reads and writes of all disks. Stacked devices are not counted twice.", "sum over disks with in_total"),
    Field("disk_read_bytes_per_s", "READ/s", BYTE_RATE, 1, "Bytes read from all disks.", "sum over disks with in_total"),
    Field("disk_write_bytes_per_s", "WRITE/s", BYTE_RATE, 1, "Bytes written to all disks.", "sum over disks with in_total"),
    Field("own_cpu_pct", "VMTOP%", PERCENT, 4, "CPU time of vmtop's agent and viewer; 100 is one core. It excludes the second or two that bcc takes to compile.", "Δprocess CPU clocks / Δt"),
    Field("probes_cpu_pct", "PROBES%", PERCENT, 4, "Estimated CPU time of the standing BPF probes, which the guests and the host pay for.", "events × the cost of one / Δt"),
    Field("lost_events_per_s", "LOST/s", RATE, 4, "Trace events that the kernel dropped for lack of buffer space. Events skipped by sampling do not count.", "Δlost / Δt", judge=limits.LOSS),
    Field("arc_bytes", "ARC", BYTES, 3, "The size of ZFS's cache. Unknown on a host without ZFS.", "size, in /proc/spl/kstat/zfs/arcstats"),
    Field("arc_target_bytes", "ARC-TARGET", BYTES, 4, "The size that the ARC aims for. It falls under memory pressure.", "c"),
    Field("arc_max_bytes", "ARC-MAX", BYTES, 4, "The largest that the target can be.", "c_max"),
    Field("arc_reclaimable_bytes", "ARC-RECL", BYTES, 4, "The part of the ARC that ZFS gives back under memory pressure. It does not count as used.", "size - c_min, at least 0"),
    Field("arc_reads_per_s", "ARC-READ/s", RATE, 4, "Reads of data and metadata from the ARC.", "Δ(hits + iohits + misses) / Δt"),
    Field("arc_hit_pct", "ARC-HIT%", PERCENT, 3, "The share of those reads that needed no disk. Unknown if there were none.", "Δhits / Δ(hits + iohits + misses)"),
))
# fmt: on
