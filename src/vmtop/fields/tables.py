from vmtop.fields.disks import DISKS
from vmtop.fields.events import EVENTS
from vmtop.fields.exits import EXITS, VCPU_EXITS
from vmtop.fields.host import SYSTEM
from vmtop.fields.latency import CPU_HOLDERS, DISK_USERS, LATENCIES, LAYERS
from vmtop.fields.lines import TRACE
from vmtop.fields.net import FDB, LINKS, VM_NICS
from vmtop.fields.profile import LOCKS, STACKS, SYMBOLS, SYSCALLS
from vmtop.fields.sources import SOURCES
from vmtop.fields.vms import VCPUS, VM_DISKS, VMS

TABLES = {
    table.id: table
    for table in (
        *(SYSTEM, VMS, VCPUS, VM_DISKS, VM_NICS, DISKS, EXITS, LINKS, FDB),
        *(VCPU_EXITS, LATENCIES, LAYERS, DISK_USERS, CPU_HOLDERS),
        *(SYMBOLS, STACKS, LOCKS, SYSCALLS, TRACE, EVENTS, SOURCES),
    )
}
