"""Fields of a VM's CPU and memory setup, its agent, shares and displays, and LXC containers."""

from vmtop.fields import limits
from vmtop.fields.field import Field, Table
from vmtop.fields.units import BYTES, FLAG, INTEGER, PERCENT, RATE, TEXT
from vmtop.fields.vms import VM
from vmtop.model.vms.resources import SetupRow
from vmtop.sample.resources import FROM_SAMPLE

_MEMORY_SOURCES = (
    "`proc`, `cgroup`, or `sample` for an estimate from about 1,000 of the VM's pages."
)


def _write_nodes(row: SetupRow) -> str:
    return "~" * (row.memory_nodes_source == FROM_SAMPLE) + TEXT.show(row.memory_nodes)


def _write_thp(row: SetupRow) -> str:
    return "~" * (row.thp_source == FROM_SAMPLE) + BYTES.show(row.thp_bytes)


# fmt: off
VM_SETUP = Table("vm_setup", "VM setup", "One row for each VM, with the configuration and placement of its CPUs and memory. Pinning and limits may be several seconds old, or several minutes for an idle VM. NUMA and page statistics are read once a minute, or every 10 s while the VM's memory grows quickly.", sort="vm", fields=(
    VM,
    Field("vcpus", "VCPU", INTEGER, 0, "vCPUs present.", width=4),
    Field("max_vcpus", "MAX", INTEGER, 0, "The maximum number of vCPUs, including those that can be hot-plugged."),
    Field("pinning", "PINNED", TEXT, 2, "The allowed host CPUs of each pinned vCPU, or `none` if no vCPU is pinned.", width=20),
    Field("quota_pct", "QUOTA%", PERCENT, 1, "The CPU time that the VM's cgroups allow; 100 is one core. The VM may share this quota with others. Unknown if no quota is set.", "quota / period"),
    Field("throttled_pct", "THROTTLED%", PERCENT, 1, "The share of quota periods in which the quota ran out.", "Δnr_throttled / Δnr_periods", judge=limits.THROTTLED),
    Field("vcpu_nodes", "CPU NODES", TEXT, 4, "The NUMA nodes on which the vCPUs last ran.", width=9),
    Field("memory_nodes", "MEM NODES", TEXT, 4, "The VM's memory by NUMA node. On screen `~` marks an estimate.", width=16, write=_write_nodes),
    Field("remote_memory_pct", "REMOTE%", PERCENT, 3, "The share of memory on nodes where none of the vCPUs ran.", judge=limits.REMOTE_MEMORY),
    Field("memory_limit_bytes", "MEM LIMIT", BYTES, 5, "The memory limit of the VM's cgroups. Unknown if no limit is set."),
    Field("balloon_bytes", "BALLOON", BYTES, 3, "The memory that the guest has at the balloon's current size."),
    Field("hugetlb_bytes", "HUGETLB", BYTES, 5, "Memory in reserved huge pages.", "HugetlbPages"),
    Field("thp_bytes", "THP", BYTES, 6, "Memory in transparent huge pages. On screen `~` marks an estimate.", "AnonHugePages + ShmemPmdMapped", write=_write_thp),
    Field("ksm_bytes", "KSM", BYTES, 6, "Memory that KSM has merged. Needs Linux 5.19.", "ksm_merging_pages"),
    Field("major_faults_per_s", "FAULT/s", RATE, 5, "Page faults that had to wait for a disk.", "Δmajflt / Δt"),
    Field("memory_nodes_source", "NODES FROM", TEXT, 7, f"The source of MEM NODES and REMOTE%: {_MEMORY_SOURCES}", width=10),
    Field("thp_source", "THP FROM", TEXT, 7, f"The source of THP: {_MEMORY_SOURCES}", width=8),
))

VM_SERVICES = Table("vm_services", "Agent, shares and displays", "One row for each guest agent, shared directory and display of a VM.", sort="vm", fields=(
    VM,
    Field("kind", "KIND", TEXT, 0, "`agent`, `9p`, `virtiofs`, `vnc`, `websocket` or `spice`.", width=9),
    Field("tag", "TAG", TEXT, 2, "A share's mount tag.", width=14),
    Field("address", "AT", TEXT, 0, "The address that a display listens on, a share's directory, or virtiofsd's socket.", width=28),
    Field("connected", "CONNECTED", FLAG, 1, "Whether the guest agent is connected, or the display has a client."),
    Field("clients", "CLIENTS", TEXT, 2, "The addresses of the display's clients.", width=16),
))

CONTAINERS = Table("containers", "Containers", "One row for each LXC container of libvirt.", sort="cpu_pct", fields=(
    Field("name", "NAME", TEXT, 0, "The container's name, taken from its cgroup.", width=24),
    Field("cpu_pct", "CPU%", PERCENT, 0, "CPU time; 100 is one core.", "Δusage / Δt"),
    Field("memory_bytes", "MEM", BYTES, 0, "Memory in use, including the page cache."),
    Field("tasks", "TASKS", INTEGER, 1, "The number of threads."),
))
# fmt: on
