"""The order of CSV's columns. A released column never moves, so later ones follow the keys."""

from collections.abc import Sequence

from vmtop.fields.field import Table

# How many of a table's fields come before the key columns. Never change these.
_BEFORE_KEYS = {
    "findings": 9, "unchecked": 4, "system": 21, "vms": 37, "vcpus": 7, "vm_disks": 15,
    "vm_nics": 12, "disks": 36, "exits": 10, "links": 21, "fdb": 14, "vm_setup": 15,
    "vm_storage": 24, "io_limits": 7, "jobs": 13, "vm_services": 6, "containers": 4,
    "paths": 16, "endpoints": 8, "routes": 6, "vcpu_exits": 9, "latencies": 12, "layers": 6,
    "disk_users": 11, "cpu_holders": 6, "lock_waits": 4, "programs": 3, "volumes": 7,
    "symbols": 7, "stacks": 2, "locks": 6, "syscalls": 8, "trace": 7, "events": 4, "sources": 5,
}  # fmt: skip


def columns_of(tables: Sequence[Table]) -> list[str]:
    first = [table for table in tables if table.id in _BEFORE_KEYS]
    names = [field.id for table in first for field in table.fields[: _BEFORE_KEYS[table.id]]]
    names += (field.key_id for table in first for field in table.naming_vms)
    names += (field.id for table in tables for field in table.fields)
    names += (field.key_id for table in tables for field in table.naming_vms)
    return list(dict.fromkeys(names))
