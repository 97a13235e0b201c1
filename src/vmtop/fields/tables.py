from vmtop.fields.disks import DISKS
from vmtop.fields.events import EVENTS
from vmtop.fields.exits import EXITS
from vmtop.fields.host import SYSTEM
from vmtop.fields.net import FDB, LINKS, VM_NICS
from vmtop.fields.sources import SOURCES
from vmtop.fields.vms import VCPUS, VM_DISKS, VMS

TABLES = {
    table.id: table
    for table in (SYSTEM, VMS, VCPUS, VM_DISKS, VM_NICS, DISKS, EXITS, LINKS, FDB, EVENTS, SOURCES)
}
