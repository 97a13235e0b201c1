from vmtop.fields import limits
from vmtop.fields.field import Field, Table
from vmtop.fields.units import BYTES, FLAG, INTEGER, PERCENT, RATE, TEXT
from vmtop.fields.vms import VM

# fmt: off
VM_SETUP = Table("vm_setup", "VM setup", "One row for each VM: its CPUs and memory as they are set up and placed. Pinning and limits may be some seconds old, and for an idle VM a minute, as may the kinds of pages.", sort="vm", fields=(
    VM,
    Field("vcpus", "VCPU", INTEGER, 0, "vCPUs present.", width=4),
    Field("max_vcpus", "MAX", INTEGER, 0, "The most that can be plugged in."),
    Field("pinning", "PINNED", TEXT, 2, "The host CPUs of each vCPU that may not run on all, or `none`.", width=20),
    Field("quota_pct", "QUOTA%", PERCENT, 1, "The CPU time that its cgroups allow, which it may share with others; 100 is one core. Unknown if none is set.", "quota / period"),
    Field("throttled_pct", "THROTTLED%", PERCENT, 1, "Periods in which a quota ran out.", "Δnr_throttled / Δnr_periods", judge=limits.THROTTLED),
    Field("vcpu_nodes", "CPU NODES", TEXT, 4, "The NUMA nodes on which its vCPUs last ran.", width=9),
    Field("memory_nodes", "MEM NODES", TEXT, 4, "Its memory by node. Above 2 GiB it is known only for a VM with a cgroup of its own.", width=16),
    Field("remote_memory_pct", "REMOTE%", PERCENT, 3, "Memory on nodes with none of its vCPUs.", judge=limits.REMOTE_MEMORY),
    Field("memory_limit_bytes", "MEM LIMIT", BYTES, 5, "Its cgroups' limit. Unknown if none is set."),
    Field("balloon_bytes", "BALLOON", BYTES, 3, "The memory that its balloon leaves the guest."),
    Field("hugetlb_bytes", "HUGETLB", BYTES, 5, "Memory in reserved huge pages.", "HugetlbPages"),
    Field("thp_bytes", "THP", BYTES, 6, "Memory in transparent huge pages; known as for the nodes.", "AnonHugePages"),
    Field("ksm_bytes", "KSM", BYTES, 6, "Memory that KSM has merged. It needs Linux 5.19.", "ksm_merging_pages"),
    Field("major_faults_per_s", "FAULT/s", RATE, 5, "Page faults that had to wait for a disk.", "Δmajflt / Δt"),
))

VM_SERVICES = Table("vm_services", "Agent, shares and displays", "One row for each way into a guest or out of it.", sort="vm", fields=(
    VM,
    Field("kind", "KIND", TEXT, 0, "`agent`, `9p`, `virtiofs`, `vnc`, `websocket` or `spice`.", width=9),
    Field("tag", "TAG", TEXT, 2, "A share's mount tag.", width=14),
    Field("address", "AT", TEXT, 0, "Where a display listens; a share's directory, or virtiofsd's socket.", width=28),
    Field("connected", "CONNECTED", FLAG, 1, "Whether the guest agent is there, or a display has a client."),
    Field("clients", "CLIENTS", TEXT, 2, "Their addresses.", width=16),
))

CONTAINERS = Table("containers", "Containers", "One row for each LXC container of libvirt.", sort="cpu_pct", fields=(
    Field("name", "NAME", TEXT, 0, "As its cgroup has it.", width=24),
    Field("cpu_pct", "CPU%", PERCENT, 0, "CPU time; 100 is one core.", "Δusage / Δt"),
    Field("memory_bytes", "MEM", BYTES, 0, "Memory, with its page cache."),
    Field("tasks", "TASKS", INTEGER, 1, "Its threads."),
))
# fmt: on
