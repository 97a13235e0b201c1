"""What the host has promised against what it has, totals by owner, and who presses on whom."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from vmtop.model.counters import per, total
from vmtop.model.cpu.holders import CpuHolderRow
from vmtop.model.host.programs import VM
from vmtop.model.host.system import HostRow
from vmtop.model.memory.vms import VmMemoryRow
from vmtop.model.storage.drive_setup import StorageRow
from vmtop.model.stores.rows import StoreUserRow
from vmtop.model.stores.tables import StoreTables
from vmtop.model.vms.rows import VmRow
from vmtop.sample.labels import key_of

CPUS, BYTES = "cpus", "bytes"


class CapacityRow(Struct, gc=False):
    key: str
    resource: str
    unit: str
    promised: int | None
    known_promised: int
    size: int | None
    promised_pct: float | None
    used_pct: float | None
    vm_count: int


class PressureRow(Struct, gc=False):
    key: str
    vm: str
    causes_pct: float | None
    suffers_pct: float | None
    causes_cpu_pct: float | None
    causes_io_pct: float | None
    suffers_cpu_pct: float | None
    suffers_io_pct: float | None
    suffers_memory_pct: float | None
    vcpus: int | None
    memory_bytes: int | None


class GroupRow(Struct, gc=False):
    key: tuple[str, str]
    name: str
    kind: str
    vm_count: int
    vcpus: int | None
    memory_bytes: int | None
    rss_bytes: int | None
    cpu_pct: float | None
    ios_per_s: float | None
    net_bytes_per_s: float | None


def _whole(amounts: Iterable[int | None]) -> int | None:
    return None if (found := total(amounts)) is None else int(found)


def _capacity(
    key: str,
    name: str,
    unit: str,
    promises: list[int | None],
    size: int | None,
    used_pct: float | None,
    vm_count: int,
) -> CapacityRow:
    promised, known = _whole(promises), sum(filter(None, promises))
    return CapacityRow(
        key, name, unit, promised, known, size, per(promised, size, 100), used_pct, vm_count
    )


def derive_capacity(
    host: HostRow, vms: Sequence[VmRow], stores: StoreTables, disks: Sequence[StorageRow]
) -> Iterator[CapacityRow]:
    vcpus, memory = [vm.vcpus for vm in vms], [vm.memory_bytes for vm in vms]
    yield _capacity("cpu", "vCPUs", CPUS, vcpus, host.cpus, host.cpu_pct, len(vms))
    used_pct = per(host.memory_used_bytes, host.memory_bytes, 100)
    yield _capacity("memory", "memory", BYTES, memory, host.memory_bytes, used_pct, len(vms))
    by_key = {disk.key: disk for disk in disks}
    for store in (store for store in stores.rows if store.used_pct is not None):
        users = filter(None, map(by_key.get, stores.topology.users[store.key].disks))
        # An image that several VMs share counts once.
        sizes = {disk.file or disk.key: disk.size_bytes for disk in users if not disk.read_only}
        if sizes:
            promises = list(sizes.values())
            yield _capacity(
                store.key,
                store.name,
                BYTES,
                promises,
                store.size_bytes,
                store.used_pct,
                store.vm_count,
            )


def _caused_io_pcts(users: Sequence[StoreUserRow]) -> dict[str, float]:
    """The time that other VMs wait on each store, divided by the shares of its load."""
    by_store = defaultdict[str, list[StoreUserRow]](list)
    for user in (user for user in users if user.through is None):
        by_store[user.store_key].append(user)
    caused = defaultdict[str, float](float)
    for each in by_store.values():
        waiting = defaultdict[str, float](float)
        for user in each:
            waiting[user.key[0]] = min(waiting[user.key[0]] + (user.queue_depth or 0), 1)
        all_waiting = sum(waiting.values())
        for user in each:
            load_pct = ((user.ios_pct or 0) + (user.bytes_pct or 0)) / 2
            caused[user.key[0]] += load_pct * max(all_waiting - waiting[user.key[0]], 0)
    return caused


def derive_pressure(
    vms: Sequence[VmRow],
    holders: Sequence[CpuHolderRow] | None,
    users: Sequence[StoreUserRow],
    memory: Sequence[VmMemoryRow],
) -> Iterator[PressureRow]:
    """`holders` is None without a trace of the run queues."""
    held = defaultdict[str | None, float](float)
    for row in holders or ():
        if row.kind == VM and key_of(row.holder) != row.key[0]:
            held[key_of(row.holder)] += row.held_pct
    caused, stalls = _caused_io_pcts(users), {row.key: row.pressure_pct for row in memory}
    unshared = {user.key[0] for user in users if user.ios_pct is None}
    for vm in vms:
        causes_cpu = None if holders is None else held[vm.key]
        causes_io = suffers_io = None
        if vm.ios_per_s == 0 or not vm.has_disks:
            causes_io = suffers_io = 0.0
        elif vm.ios_per_s and vm.await_ms is not None:
            causes_io = None if vm.key in unshared else caused[vm.key]
            suffers_io = min(vm.ios_per_s * vm.await_ms / 10, 100)
        causes, suffers = (causes_cpu, causes_io), (vm.steal_pct, suffers_io, stalls.get(vm.key))
        sums = _sum_of_known(causes), _sum_of_known(suffers)
        yield PressureRow(vm.key, vm.name, *sums, *causes, *suffers, vm.vcpus, vm.memory_bytes)


def _sum_of_known(values: Sequence[float | None]) -> float | None:
    """It is 0 only if every part is known to be."""
    return sum(filter(None, values)) or total(values)


def derive_groups(vms: Sequence[VmRow], with_nics: set[str]) -> Iterator[GroupRow]:
    groups = defaultdict[tuple[str, str], list[VmRow]](list)
    for vm in vms:
        groups["manager", vm.manager or "none"].append(vm)
        if vm.project:
            groups["project", vm.project].append(vm)
    for (kind, name), each in groups.items():
        yield GroupRow(
            (kind, name),
            name,
            kind,
            len(each),
            _whole(vm.vcpus for vm in each),
            _whole(vm.memory_bytes for vm in each),
            _whole(vm.rss_bytes for vm in each),
            total(vm.cpu_pct for vm in each),
            total(vm.ios_per_s for vm in each if vm.has_disks),
            total(vm.net_bytes_per_s for vm in each if vm.key in with_nics),
        )
