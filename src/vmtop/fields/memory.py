"""Fields of memory pressure, limits and reclaim, and of those who hold or dirty memory."""

from vmtop.fields.field import Field, Limits, Table
from vmtop.fields.units import BYTE_RATE, BYTES, FLAG, INTEGER, PERCENT, RATE, SECONDS, TEXT
from vmtop.fields.vms import VM

_STALLED = Limits(8, 50)
_ON_A_SIGN = "It is read only while there is a sign of memory trouble, or the VM is open."

# fmt: off
VM_MEMORY = Table("vm_memory", "VM memory", "One row for each VM, with its waits for memory and its page faults. Pressure needs a version 2 cgroup that holds only that VM.", sort="pressure_pct", fields=(
    VM,
    Field("pressure_pct", "STALL%", PERCENT, 0, "The share of time in which some of its threads waited for memory.", "Δsome / Δt, in memory.pressure", judge=_STALLED),
    Field("full_pct", "FULL%", PERCENT, 5, "The share of time in which all of its threads that had work waited for memory.", "Δfull / Δt"),
    Field("usual_pressure_pct", "USUAL%", PERCENT, 3, "STALL% as a mean since the VM started.", "some / uptime"),
    Field("memory_bytes", "MEM", BYTES, 2, "The guest's memory."),
    Field("rss_bytes", "RSS", BYTES, 1, "QEMU's resident memory.", "VmRSS"),
    Field("swap_bytes", "SWAP", BYTES, 1, "QEMU's memory in the host's swap.", "VmSwap"),
    Field("limit_bytes", "LIMIT", BYTES, 1, "The lowest memory limit of its cgroups. Unknown if none is set."),
    Field("faults_per_s", "FAULT/s", RATE, 0, "Page faults that had to wait for a disk, with the asynchronous ones if those are known.", "max(Δpgmajfault, Δmajflt) / Δt", judge=Limits(50)),
    Field("async_faults_per_s", "ASYNC/s", RATE, 2, f"An estimate of those faults that KVM left to a kernel worker. Their wait is not in STALL%. {_ON_A_SIGN}", "(Δpgmajfault - Δmajflt) / Δt"),
    Field("reclaimed_bytes_per_s", "RECLAIM/s", BYTE_RATE, 4, f"Memory that direct reclaim took from its cgroup. {_ON_A_SIGN}", "Δpgsteal_direct / Δt"),
    Field("minor_faults_per_s", "MINOR/s", RATE, 6, f"Page faults that needed no disk. {_ON_A_SIGN}", "Δminflt / Δt"),
    Field("numa_faults_per_s", "NUMA/s", RATE, 6, f"Faults that NUMA balancing provoked to see where a page is used. Needs Linux 6.12. {_ON_A_SIGN}", "Δnuma_hint_faults / Δt"),
    Field("ballooned_bytes", "BALLOONED", BYTES, 3, "The memory that the balloon has taken from the guest."),
    Field("guest_swap_in_bytes_per_s", "GUEST IN/s", BYTE_RATE, 5, "What the guest reads from its own swap, as its balloon driver reports to Proxmox or to a libvirt that polls it."),
    Field("ksm_bytes", "KSM", BYTES, 4, "Memory that KSM has merged. Needs Linux 5.19.", "ksm_merging_pages"),
))

HOST_MEMORY = Table("host_memory", "Host memory", "The host's reclaim, swapping, compaction, KSM and NUMA balancing.", sort="", fields=(
    Field("available_bytes", "AVAIL", BYTES, 0, "Memory that can be used without swapping.", "MemAvailable"),
    Field("full_pct", "FULL%", PERCENT, 1, "The share of time in which all tasks that had work waited for memory.", "Δfull / Δt, in /proc/pressure/memory"),
    Field("major_faults_per_s", "FAULT/s", RATE, 1, "Page faults that had to wait for a disk.", "Δpgmajfault / Δt"),
    Field("swap_in_bytes_per_s", "IN/s", BYTE_RATE, 0, "Read from swap.", "Δpswpin / Δt"),
    Field("swap_out_bytes_per_s", "OUT/s", BYTE_RATE, 0, "Written to swap.", "Δpswpout / Δt"),
    Field("kswapd_bytes_per_s", "KSWAPD/s", BYTE_RATE, 2, "Memory that is freed in the background.", "Δpgsteal_kswapd / Δt"),
    Field("direct_reclaims_per_s", "DIRECT/s", RATE, 0, "Allocations that had to free memory first. Reclaim for a cgroup's limit is not counted.", "Δallocstall / Δt"),
    Field("compactions_per_s", "COMPACT/s", RATE, 0, "Allocations that had to defragment memory first, as for a huge page.", "Δcompact_stall / Δt"),
    Field("thp_defrag", "DEFRAG", TEXT, 4, "When a fault waits for a transparent huge page to be made.", width=13),
    Field("ksm_runs", "KSM", FLAG, 3, "Whether KSM scans for equal pages."),
    Field("ksm_saved_bytes", "SAVED", BYTES, 2, "The memory that KSM saves.", "pages_sharing"),
    Field("ksm_copies_per_s", "COPY/s", RATE, 3, "Writes to merged pages, each of which is a fault and a copy. Needs Linux 5.19.", "Δcow_ksm / Δt"),
    Field("numa_balancing", "NUMA", INTEGER, 3, "The mode of automatic NUMA balancing; 0 is off.", "kernel.numa_balancing"),
    Field("numa_faults_per_s", "HINT/s", RATE, 2, "Faults that NUMA balancing provoked.", "Δnuma_hint_faults / Δt"),
    Field("numa_migrated_bytes_per_s", "MOVED/s", BYTE_RATE, 3, "Memory that NUMA balancing moved to another node.", "Δnuma_pages_migrated / Δt"),
    Field("hugetlb_bytes", "HUGETLB", BYTES, 4, "Memory that is reserved as huge pages, used or not. Nothing else can use it.", "Hugetlb"),
    Field("shmem_bytes", "SHMEM", BYTES, 4, "Files in tmpfs and shared memory, which can only be swapped.", "Shmem"),
))

MEMORY_LIMITS = Table("memory_limits", "Memory limits", "One row for each cgroup that limits the memory of a VM. On a host with many busy VMs, its hits are read only while some task waits for memory.", sort="used_pct", fields=(
    Field("vms", "VMS", TEXT, 0, "The VMs in the cgroup.", width=18),
    Field("high_bytes", "HIGH", BYTES, 0, "The size above which it is slowed. Unknown if none is set.", "memory.high"),
    Field("max_bytes", "MAX", BYTES, 0, "The size at which it must reclaim, or a process is killed. Unknown if none is set.", "memory.max or memory.limit_in_bytes"),
    Field("used_bytes", "USED", BYTES, 2, "Its memory, including the page cache.", "memory.current or memory.usage_in_bytes"),
    Field("used_pct", "USED%", PERCENT, 0, "That as a share of the lower limit."),
    Field("high_per_s", "HIGH/s", RATE, 1, "How often it went over HIGH.", "Δhigh / Δt, in memory.events.local"),
    Field("max_per_s", "MAX/s", RATE, 1, "How often it reached MAX.", "Δmax / Δt, or Δmemory.failcnt / Δt"),
    Field("cgroup", "CGROUP", TEXT, 1, "Its path below /sys/fs/cgroup.", width=22),
))

MEMORY_HOLDERS = Table("memory_holders", "Memory holders", "The largest, fastest growing and youngest processes and VMs, of the host and under each limit. They are listed only while a VM waits for memory or is being swapped.", sort="size_bytes", fields=(
    Field("name", "HOLDER", TEXT, 0, "The VM or program.", width=18, key_id="vm_key"),
    Field("kind", "KIND", TEXT, 1, "`vm` or `process`.", width=7),
    Field("pid", "PID", INTEGER, 1, "The process id.", width=7),
    Field("size_bytes", "SIZE", BYTES, 0, "Resident and swapped memory, without hugetlb pages and the files that a program maps.", "VmRSS - RssFile + VmSwap"),
    Field("grown_bytes", "GROWN", BYTES, 0, "A VM's growth since a minute or two before the trouble, or a program's since its smallest size in it."),
    Field("uptime_s", "UP", SECONDS, 2, "The time since it started.", width=7),
))

WRITERS = Table("writers", "Writers through the page cache", "One row for each process, other than a VM, that dirties at least 1 MiB of page cache a second, and each device that gets it. Kernel threads do these writes, so tracing does not show them as its own.", sort="pending_bytes", fields=(
    Field("name", "PROGRAM", TEXT, 0, "The process's name.", width=18),
    Field("pid", "PID", INTEGER, 1, "The process id. Unknown once it has exited.", width=7),
    Field("device", "DEVICE", TEXT, 0, "The device of the files that it writes.", width=10),
    Field("dirtied_bytes_per_s", "DIRTIED/s", BYTE_RATE, 0, "What it writes to the page cache.", "Δ(write_bytes - cancelled_write_bytes) / Δt"),
    Field("pending_bytes", "PENDING", BYTES, 0, "An estimate of what it has dirtied and the device has yet to write."),
))
# fmt: on
