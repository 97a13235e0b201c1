"""Every table of `vmtop dump`, by id, in output order."""

from vmtop.fields.disks import DISKS
from vmtop.fields.events import EVENTS
from vmtop.fields.exits import EXITS, VCPU_EXITS
from vmtop.fields.findings import FINDINGS, UNCHECKED
from vmtop.fields.health import ENDED_VMS, VM_HEALTH
from vmtop.fields.host import SYSTEM
from vmtop.fields.kernel_log import KERNEL_LOG
from vmtop.fields.latency import CPU_HOLDERS, DISK_USERS, LATENCIES, LAYERS
from vmtop.fields.lines import TRACE
from vmtop.fields.memory import HOST_MEMORY, MEMORY_HOLDERS, MEMORY_LIMITS, VM_MEMORY, WRITERS
from vmtop.fields.net import ENDPOINTS, FDB, IP_CONFLICTS, LINKS, NET_STACK, PATHS, ROUTES, VM_NICS
from vmtop.fields.nfs import NFS_OPERATIONS
from vmtop.fields.profile import LOCKS, STACKS, SYMBOLS, SYSCALLS
from vmtop.fields.programs import LOCK_WAITS, PROGRAMS
from vmtop.fields.resources import CONTAINERS, VM_SERVICES, VM_SETUP
from vmtop.fields.sources import SOURCES
from vmtop.fields.storage import IO_LIMITS, JOBS, VM_STORAGE, VOLUMES
from vmtop.fields.stores import STORE_MEMBERS, STORE_USERS, STORES
from vmtop.fields.usage import CAPACITY, CORES, MEMORY_NODES, PROCESSES, VM_GROUPS, VM_PRESSURE
from vmtop.fields.vms import VCPUS, VM_DISKS, VMS

TABLES = {
    table.id: table
    for table in (
        *(FINDINGS, UNCHECKED, SYSTEM, VMS, VCPUS, VM_DISKS, VM_NICS, DISKS, EXITS, LINKS, FDB),
        *(VM_SETUP, VM_STORAGE, IO_LIMITS, JOBS, VM_SERVICES, CONTAINERS, PATHS, ENDPOINTS, ROUTES),
        *(VCPU_EXITS, LATENCIES, LAYERS, DISK_USERS, CPU_HOLDERS, LOCK_WAITS, PROGRAMS, VOLUMES),
        *(SYMBOLS, STACKS, LOCKS, SYSCALLS, TRACE, EVENTS, SOURCES),
        *(STORES, STORE_USERS, STORE_MEMBERS, NFS_OPERATIONS, NET_STACK),
        KERNEL_LOG,
        *(VM_MEMORY, HOST_MEMORY, MEMORY_LIMITS, MEMORY_HOLDERS, WRITERS),
        IP_CONFLICTS,
        *(ENDED_VMS, VM_HEALTH),
        *(CORES, PROCESSES, MEMORY_NODES, CAPACITY, VM_PRESSURE, VM_GROUPS),
    )
}
