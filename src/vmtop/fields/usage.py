"""Fields of the host's cores, processes, memory and capacity."""

from vmtop.fields import limits
from vmtop.fields.field import Field, Limits, Table
from vmtop.fields.units import BYTE_RATE, BYTES, INTEGER, PERCENT, RATE, TEXT
from vmtop.fields.vms import VM
from vmtop.model.host.capacity import CPUS, CapacityRow


def _amount(row: CapacityRow, value: int | None) -> str:
    return (INTEGER if row.unit == CPUS else BYTES).show(value)


def _write_promised(row: CapacityRow) -> str:
    is_partial = row.promised is None and row.known_promised
    return f">{_amount(row, row.known_promised)}" if is_partial else _amount(row, row.promised)


# fmt: off
CORES = Table("cores", "Cores", "One row for each CPU of the host. It is filled only while its view is open, or `dump` names it.", sort="busy_pct", fields=(
    Field("core", "CPU", INTEGER, 0, "The CPU's number."),
    Field("node", "NODE", INTEGER, 3, "Its NUMA node."),
    Field("busy_pct", "BUSY%", PERCENT, 0, "Time in which it ran anything.", "Δ(user + system + guest) / Δall, in /proc/stat", judge=limits.UTILISATION),
    Field("guest_pct", "GUEST%", PERCENT, 1, "Time in guest code."),
    Field("system_pct", "SYS%", PERCENT, 2, "Time in the kernel, with interrupts."),
    Field("waiting_pct", "WAIT%", PERCENT, 1, "The summed waits for a CPU of the vCPUs that last ran here; 100 is one that waits all the time.", judge=limits.STEAL),
    Field("vcpus", "VCPUS", INTEGER, 2, "The number of vCPUs that last ran here."),
    Field("vms", "VMS", TEXT, 0, "The VMs of those vCPUs, the busiest first. A vCPU that is not pinned may have run elsewhere too.", width=24),
))

PROCESSES = Table("processes", "Processes", "Every VM, and the 15 other processes each that use most CPU, memory and I/O. It is filled only while its view is open, or `dump` names it.", sort="cpu_pct", fields=(
    Field("name", "NAME", TEXT, 0, "The VM's or the process's name.", width=24, key_id="vm_key"),
    Field("kind", "KIND", TEXT, 1, "`vm` or `process`.", width=7),
    Field("pid", "PID", INTEGER, 1, "The process id."),
    Field("cpu_pct", "CPU%", PERCENT, 0, "CPU time; 100 is one core.", "Δ(utime + stime) / Δt"),
    Field("rss_bytes", "RSS", BYTES, 0, "Memory resident on the host."),
    Field("io_bytes_per_s", "IO/s", BYTE_RATE, 0, "Bytes that a VM's disks move, or that a process reads from and writes to storage. Unknown for other users' processes without root.", "Δ(read_bytes + write_bytes) / Δt, in /proc/PID/io"),
))

MEMORY_NODES = Table("memory_nodes", "Where the memory is", "The whole host, and each NUMA node if it has several. It is filled only while its view is open, or `dump` names it.", sort="", fields=(
    Field("name", "WHERE", TEXT, 0, "`host`, or the node.", width=8),
    Field("total_bytes", "TOTAL", BYTES, 0, "All of its memory."),
    Field("guest_bytes", "GUESTS", BYTES, 0, "Resident memory of the VMs, without hugetlb pages. On the host, pages that KSM has merged count once."),
    Field("cache_bytes", "CACHE", BYTES, 0, "The page cache, without shared memory."),
    Field("arc_bytes", "ARC", BYTES, 1, "ZFS's cache. On a node it is part of OTHER."),
    Field("hugetlb_bytes", "HUGE", BYTES, 1, "Reserved huge pages, used or not."),
    Field("other_bytes", "OTHER", BYTES, 1, "The rest: other processes and the kernel.", "total - guests - cache - ARC - huge - free"),
    Field("free_bytes", "FREE", BYTES, 0, "Memory that holds nothing."),
    Field("ksm_saved_bytes", "KSM", BYTES, 2, "Memory that KSM saves."),
    Field("swap_used_bytes", "SWAP", BYTES, 2, "Swap in use."),
))

CAPACITY = Table("capacity", "Promised and real", "What the running VMs were promised of the CPUs, the memory and each store that can fill.", sort="", fields=(
    Field("resource", "RESOURCE", TEXT, 0, "`vCPUs`, `memory`, or a store.", width=24),
    Field("promised", "PROMISED", INTEGER, 0, "The sum of the VMs' vCPUs, memory, or writable disks' sizes. If one is unknown, the screen shows the sum of the others after `>`.", write=_write_promised),
    Field("size", "REAL", INTEGER, 0, "What the host has.", write=lambda row: _amount(row, row.size)),
    Field("promised_pct", "SOLD%", PERCENT, 0, "Above 100, the resource is oversold.", "promised / size"),
    Field("used_pct", "USED%", PERCENT, 0, "How much of it is in use, by anything.", judge=Limits(90, 98)),
    Field("vm_count", "VMS", INTEGER, 1, "The number of VMs that share it."),
    Field("unit", "UNIT", TEXT, 8, "`cpus` or `bytes`."),
    Field("known_promised", "KNOWN", INTEGER, 8, "The sum of the promises that are known.", write=lambda row: _amount(row, row.known_promised)),
))

VM_PRESSURE = Table("vm_pressure", "Pressure", "The waiting that each VM causes others, and suffers itself. 100 is one VM that waits all the time. Moving the first one away helps most.", sort="causes_pct", fields=(
    VM,
    Field("causes_pct", "CAUSES%", PERCENT, 0, "The sum of the known parts of what it causes.", judge=limits.PRESSURE),
    Field("causes_cpu_pct", "BY-CPU%", PERCENT, 1, "Time for which it ran while other VMs waited for that CPU. Needs tracing."),
    Field("causes_io_pct", "BY-IO%", PERCENT, 1, "An estimate: the time that other VMs wait on its stores, times its share of their requests and bytes."),
    Field("suffers_pct", "SUFFERS%", PERCENT, 0, "The sum of the known parts of what it suffers."),
    Field("suffers_cpu_pct", "STEAL%", PERCENT, 2, "Time for which its vCPUs waited for a CPU.", judge=limits.STEAL),
    Field("suffers_io_pct", "IOWAIT%", PERCENT, 2, "Time for which it waited for its disks, up to 100.", "IOPS x await"),
    Field("suffers_memory_pct", "MEMWAIT%", PERCENT, 3, "Time for which it waited for memory.", judge=limits.PRESSURE),
    Field("vcpus", "VCPUS", INTEGER, 4, "The vCPUs that another host would need for it."),
    Field("memory_bytes", "MEM", BYTES, 4, "The memory that another host would need for it."),
))

VM_GROUPS = Table("vm_groups", "Totals", "Sums over the VMs of each project and each manager. A sum is unknown if one of its parts is.", sort="cpu_pct", fields=(
    Field("name", "GROUP", TEXT, 0, "The project or the manager; `none` for VMs without a manager.", width=24),
    Field("kind", "KIND", TEXT, 1, "`project` or `manager`.", width=7),
    Field("vm_count", "VMS", INTEGER, 0, "The number of its VMs."),
    Field("vcpus", "VCPUS", INTEGER, 0, "Their vCPUs."),
    Field("memory_bytes", "MEM", BYTES, 0, "The memory that they were given."),
    Field("rss_bytes", "RSS", BYTES, 1, "Their memory that is resident."),
    Field("cpu_pct", "CPU%", PERCENT, 0, "Their CPU time; 100 is one core."),
    Field("ios_per_s", "IOPS", RATE, 2, "Their reads and writes."),
    Field("net_bytes_per_s", "NET/s", BYTE_RATE, 2, "Their traffic, both ways."),
))
# fmt: on

ON_REQUEST = CORES.id, PROCESSES.id, MEMORY_NODES.id
