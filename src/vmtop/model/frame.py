"""A frame holds every table of one tick. Each table is derived when it is first read."""

import fnmatch
from collections.abc import Container, Sequence
from datetime import datetime, timedelta, timezone
from functools import cached_property

from msgspec.structs import replace

from vmtop.model.changes import derive_events
from vmtop.model.cpu.holders import CpuHolderRow, derive_cpu_holders
from vmtop.model.cpu.threads import VcpuRow
from vmtop.model.diagnosis_state import DiagnosisState
from vmtop.model.events import EventRow
from vmtop.model.findings import CheckRow, FindingRow, PendingSymptom
from vmtop.model.host import capacity as promises
from vmtop.model.host import usage
from vmtop.model.host.kernel_log import KernelMessages, KernelRow
from vmtop.model.host.own_cost import add_own_cost
from vmtop.model.host.programs import LockWaitRow, ProgramRow, derive_lock_waits, derive_programs
from vmtop.model.host.system import HostRow, derive_host
from vmtop.model.kvm.exit_times import VcpuExitRow, derive_vcpu_exits
from vmtop.model.kvm.exits import ExitRow
from vmtop.model.memo import Memo
from vmtop.model.memory.tables import MemoryTables
from vmtop.model.net.links import NicRow
from vmtop.model.net.tables import NetMemos, NetTables
from vmtop.model.sources import SourceRow, derive_sources
from vmtop.model.spans import Spans
from vmtop.model.storage.disk_users import DiskUserRow, derive_disk_users
from vmtop.model.storage.disks import DiskRow, DiskRows
from vmtop.model.storage.drive_setup import LimitRow, StorageRow, derive_limits, derive_storage
from vmtop.model.storage.drives import DriveRow
from vmtop.model.storage.layers import LayerRow, derive_layers
from vmtop.model.storage.volumes import VolumeRow, derive_volumes, places_of
from vmtop.model.stores.nfs import NfsOperationRow, derive_nfs_operations
from vmtop.model.stores.rows import MemberRow, StoreRow, StoreUserRow
from vmtop.model.stores.tables import StoreTables
from vmtop.model.stores.topology import TopologyCache
from vmtop.model.tracing.latency import (
    DEVICE,
    LatencyRow,
    Measured,
    Subject,
    derive_distributions,
    latency_row,
)
from vmtop.model.tracing.lines import LineRow, derive_lines
from vmtop.model.tracing.profile import (
    CallRow,
    Flame,
    LockRow,
    ProfileTables,
    StackRow,
    SymbolRow,
    derive_profile,
)
from vmtop.model.vms import resources
from vmtop.model.vms.endings import EndedRow, derive_ended
from vmtop.model.vms.health import HealthRow, derive_health
from vmtop.model.vms.jobs import JobRow, derive_jobs
from vmtop.model.vms.labels import Labeller
from vmtop.model.vms.row_cache import RowCache
from vmtop.model.vms.rows import VmRow, VmTables, build_rows, derive_vms, mark_victims
from vmtop.model.wall_clock import WallClock
from vmtop.sample.core import UNUSED, Sample
from vmtop.sample.disks import DISKSTATS
from vmtop.sample.host import HOST, PROGRAMS
from vmtop.sample.labels import key_of, name_of
from vmtop.sample.lines import LINES
from vmtop.sample.profile import PROFILE
from vmtop.sample.remote_stores import REMOTE_DISKS
from vmtop.sample.resources import RESOURCES, SPACE
from vmtop.sample.usage import USAGE
from vmtop.sample.vms import VMS, Vm, Vms

MAX_MISSING_SAMPLES = 2  # More are a gap, which a rate across it would hide.

_NO_VMS = Vms({})
_SET_FROM_OUTSIDE = "clock diagnosed all_findings findings muted pending finding_events unchecked"


class Model:
    """Turns consecutive samples into frames."""

    def __init__(self, vm_patterns: Sequence[str] = ()) -> None:
        self.vm_patterns = tuple(vm_patterns)
        self.net, self.places = NetMemos(), Memo(places_of)
        self.profile_tables = Memo(derive_profile)
        self.chosen_vms = Memo(_choose)
        self.disk_rows = DiskRows()
        self.row_cache = RowCache(build_rows)
        self.unfiltered_row_cache = RowCache(build_rows)
        self.setup_cache = RowCache(resources.setup_row)
        self.store_topology = TopologyCache()
        self._label = Labeller()
        self._spans = Spans()
        self._last: Sample | None = None

    def __reduce__(self) -> tuple[object, ...]:
        """Pickles it without its caches."""
        return Model, (self.vm_patterns,)

    def advance(self, sample: Sample) -> "Frame":
        last, sample = self._last, self._label(sample)
        if last and not _continues(last, sample):
            last, self._spans = None, Spans()
        self._last, self._spans = sample, self._spans.advanced(sample)
        return Frame(self, last, sample, self._spans)


def _choose(vms: dict[str, Vm], patterns: Sequence[str]) -> dict[str, Vm]:
    return (
        {key: vm for key, vm in vms.items() if matches_vm(vm.name, patterns)} if patterns else vms
    )


def matches_vm(label: str, patterns: Sequence[str]) -> bool:
    """A name matches all VMs that have it. A label or a key matches one."""
    texts = (label, name_of(label))
    return not patterns or any(
        p in (*texts, key_of(label)) or any(fnmatch.fnmatchcase(text, p) for text in texts)
        for p in patterns
    )


def _continues(last: Sample, sample: Sample) -> bool:
    """Whether rates can be taken between the samples. The agent's totals restart with the agent,
    and the kernel's with a reboot."""
    same_run = (last.boot_id, last.run) == (sample.boot_id, sample.run)
    follows = 0 < last.seq < sample.seq <= last.seq + 1 + MAX_MISSING_SAMPLES
    return same_run and follows and last.time_ns < sample.time_ns


class Frame(NetTables, MemoryTables):
    def __init__(self, model: Model, last: Sample | None, sample: Sample, spans: Spans) -> None:
        self.sample, self._last = sample, last
        self.interval_s = (sample.time_ns - last.time_ns) / 1e9 if last else None
        self.vm_patterns = model.vm_patterns
        self.clock = WallClock()  # Replaced with the clock of the frame's timeline.
        self._model, self._net, self._spans = model, model.net, spans
        self._all_vms = (sample.reading(VMS).data or _NO_VMS).vms
        self.checkpoint: object = None  # The stored state of the diagnosis before this frame.
        # The diagnosis fills these in, using earlier frames too.
        self.diagnosed = False
        self.state_before = DiagnosisState()
        self.all_findings: list[FindingRow] = []
        self.findings: list[FindingRow] = []  # Without the muted ones.
        self.muted = 0
        self.pending: list[PendingSymptom] = []
        self.finding_events: list[EventRow] = []
        self.unchecked: list[CheckRow] = []
        self.red_cells: dict[str, list[str]] = {}  # By table; filled on first use.

    def __reduce__(self) -> tuple[object, ...]:
        """Pickles it without its tables, which are derived again."""
        kept = {name: vars(self)[name] for name in _SET_FROM_OUTSIDE.split()}
        return Frame, (self._model, self._last, self.sample, self._spans), kept

    @cached_property
    def time(self) -> datetime:
        """The sample's time, in the host's time zone."""
        return self.in_host_zone(self.sample.wall_ns // 1000)

    def local_time(self, time_us: int) -> datetime:
        """What the host's clock showed at this time of the timeline."""
        return self.in_host_zone(self.clock.wall_us(time_us))

    def in_host_zone(self, wall_us: int) -> datetime:
        zone = timezone(timedelta(seconds=self.sample.utc_offset_s), self.sample.zone)
        return datetime.fromtimestamp(wall_us // 1000 / 1000, zone)

    def shows_vm(self, label: str | None) -> bool:
        """Whether --vm selects this VM. A recording's marks store a label as plain text."""
        if label is None or not self.vm_patterns:
            return True
        known = label if key_of(label) else self._labels.get(label, label)
        return matches_vm(known, self.vm_patterns)

    @cached_property
    def _labels(self) -> dict[str, str]:
        return {str(vm.name): vm.name for vm in self._all_vms.values()}

    def vm_of(self, label: str | None) -> VmRow | None:
        """None for a program, even if a VM has its name."""
        key = key_of(label)
        return next((vm for vm in self.vms if vm.key == key), None) if key else None

    @cached_property
    def unmatched_patterns(self) -> list[str]:
        vms = self._chosen_vms.values()
        return [p for p in self.vm_patterns if not any(matches_vm(vm.name, [p]) for vm in vms)]

    @property
    def spans(self) -> Spans:
        """The pairs of raw readings that are still valid."""
        return self._spans

    @property
    def _chosen_vms(self) -> dict[str, Vm]:
        return self._model.chosen_vms(self._all_vms, self.vm_patterns)

    @cached_property
    def _vm_tables(self) -> VmTables:
        tables = derive_vms(self._chosen_vms, self._spans, self._nic_inputs, self._model.row_cache)
        if self.findings:  # It was unpickled.
            mark_victims(tables.vms, self.findings)
        return tables

    @cached_property
    def _whole_host(self) -> VmTables:
        """Regardless of --vm."""
        if not self.vm_patterns:
            return self._vm_tables
        return derive_vms(
            self._all_vms, self._spans, self._nic_inputs, self._model.unfiltered_row_cache
        )

    @property
    def vms(self) -> list[VmRow]:
        return self._vm_tables.vms

    @property
    def vcpus(self) -> list[VcpuRow]:
        return self._vm_tables.vcpus

    @cached_property
    def vm_disks(self) -> list[DriveRow]:
        """Copies, because a VM's cached rows depend on that VM alone."""
        name_of_store = self.store_tables.topology.top_names.get
        return [replace(row, store=name_of_store(row.key)) for row in self._vm_tables.drives]

    @property
    def vm_nics(self) -> list[NicRow]:
        return self._vm_tables.nics

    @cached_property
    def exits(self) -> list[ExitRow]:
        return [row for each in self._vm_tables.exits.values() for row in each.rows]

    def exits_of(self, vm: VmRow) -> Sequence[ExitRow]:
        """Quicker than `exits`, which derives the rows of every VM."""
        return found.rows if (found := self._vm_tables.exits.get(vm.key)) else ()

    @cached_property
    def disks(self) -> list[DiskRow]:
        if (span := self._spans.of(DISKSTATS)) is None:
            return []
        return self._model.disk_rows.derive(span, self._spans.block_trace, self._all_vms)

    @cached_property
    def store_tables(self) -> StoreTables:
        model, vms, drives = self._model, self._all_vms, self._whole_host.drives
        reading = self.sample.sources.get(REMOTE_DISKS.name)  # Older recordings lack it.
        known = reading is None or reading.status == UNUSED or bool(self._spans.of(REMOTE_DISKS))
        return StoreTables(self._spans, vms, drives, self.disks, model.store_topology, known)

    @property
    def stores(self) -> list[StoreRow]:
        return self.store_tables.rows

    @property
    def store_users(self) -> list[StoreUserRow]:
        return self.store_tables.users

    @property
    def store_members(self) -> list[MemberRow]:
        return self.store_tables.members

    @cached_property
    def nfs_operations(self) -> list[NfsOperationRow]:
        return derive_nfs_operations(self._spans)

    @cached_property
    def vcpu_exits(self) -> list[VcpuExitRow]:
        names = {vm.key: vm.name for vm in self.vms}
        return list(derive_vcpu_exits(self._spans.exit_trace, names, self.vcpus))

    @cached_property
    def distributions(self) -> dict[Subject, Measured]:
        return derive_distributions(self._spans, self._chosen_vms)

    @cached_property
    def device_distributions(self) -> dict[Subject, Measured]:
        return derive_distributions(self._spans, self._chosen_vms, (DEVICE,))

    @cached_property
    def latencies(self) -> list[LatencyRow]:
        return [latency_row(*item) for item in self.distributions.items()]

    @cached_property
    def disk_users(self) -> list[DiskUserRow]:
        trace = self._spans.block_trace
        return derive_disk_users(trace, self._spans.latest(DISKSTATS), self.disks, self._all_vms)

    @cached_property
    def cpu_holders(self) -> list[CpuHolderRow]:
        rows = derive_cpu_holders(self._spans.runq_trace, self._all_vms)
        return [row for row in rows if self.shows_vm(row.vm)]

    @cached_property
    def layers(self) -> list[LayerRow]:
        return derive_layers(
            self._all_vms,
            self.vm_disks,
            self.disks,
            self.disk_users,
            self.store_tables,
            self._spans,
        )

    @cached_property
    def trace(self) -> list[LineRow]:
        return derive_lines(self._spans.of(LINES), self._all_vms, self.shows_vm)

    @property
    def _profile(self) -> ProfileTables:
        return self._model.profile_tables(self.sample.reading(PROFILE).data)

    @property
    def symbols(self) -> list[SymbolRow]:
        return self._profile.symbols

    @property
    def stacks(self) -> list[StackRow]:
        return self._profile.stacks

    @property
    def locks(self) -> list[LockRow]:
        return self._profile.locks

    @property
    def syscalls(self) -> list[CallRow]:
        return self._profile.calls

    @property
    def flame(self) -> Flame:
        return self._profile.flame

    @cached_property
    def system(self) -> list[HostRow]:
        return [add_own_cost(derive_host(self._spans.of(HOST), self.disks), self._spans)]

    @cached_property
    def vm_storage(self) -> list[StorageRow]:
        return self.storage_of(self._chosen_vms)

    def storage_of(self, keys: Container[str]) -> list[StorageRow]:
        """Quicker than `vm_storage`, which derives the rows of every VM."""
        vms = {key: vm for key, vm in self._chosen_vms.items() if key in keys}
        rows = list(derive_storage(vms, self._spans))
        for row in rows:
            row.store = self.store_tables.topology.top_names.get(row.key)
        return rows

    @cached_property
    def io_limits(self) -> list[LimitRow]:
        return list(derive_limits(self._all_vms, self.vm_storage, self.vm_disks, self._spans))

    @cached_property
    def jobs(self) -> list[JobRow]:
        return list(derive_jobs(self._chosen_vms, self._spans))

    @cached_property
    def vm_setup(self) -> list[resources.SetupRow]:
        inputs = resources.gather_setup(self.vms, self._all_vms, self._spans)
        return [row for _, row in self._model.setup_cache.rows_of(inputs)]

    @cached_property
    def vm_health(self) -> list[HealthRow]:
        return list(derive_health(self.vms, self._spans, self.sample))

    @cached_property
    def ended_vms(self) -> list[EndedRow]:
        rows = derive_ended(self.sample, self._all_vms)
        return [row for row in rows if self.shows_vm(row.name)]

    @cached_property
    def vm_services(self) -> list[resources.ServiceRow]:
        return list(resources.derive_services(self._chosen_vms, self._spans))

    @cached_property
    def containers(self) -> list[resources.ContainerRow]:
        return list(resources.derive_containers(self._spans))

    @cached_property
    def sources(self) -> list[SourceRow]:
        return derive_sources(self.sample, self.vms)

    @cached_property
    def programs(self) -> list[ProgramRow]:
        return list(derive_programs(self._spans.of(PROGRAMS)))

    @cached_property
    def cores(self) -> list[usage.CoreRow]:
        return list(usage.derive_cores(self._spans.of(USAGE), self._whole_host.vcpus))

    @cached_property
    def processes(self) -> list[usage.ProcessRow]:
        return list(usage.derive_processes(self._spans.of(USAGE), self.vms))

    @cached_property
    def memory_nodes(self) -> list[usage.NodeRow]:
        found, saved = self._spans.latest(RESOURCES), self.host_memory[0].ksm_saved_bytes
        tables = self.system[0], self._whole_host.vms, found.vms if found else {}
        return list(usage.derive_nodes(self._spans.latest(USAGE), *tables, saved))

    @cached_property
    def capacity(self) -> list[promises.CapacityRow]:
        disks = list(derive_storage(self._all_vms, self._spans))
        return list(
            promises.derive_capacity(self.system[0], self._whole_host.vms, self.store_tables, disks)
        )

    @cached_property
    def vm_pressure(self) -> list[promises.PressureRow]:
        trace = self._spans.runq_trace
        holders = derive_cpu_holders(trace, self._all_vms) if trace else None
        return list(promises.derive_pressure(self.vms, holders, self.store_users, self.vm_memory))

    @cached_property
    def vm_groups(self) -> list[promises.GroupRow]:
        with_nics = {key for key, vm in self._all_vms.items() if vm.macs or vm.nics}
        return list(promises.derive_groups(self.vms, with_nics))

    @cached_property
    def lock_waits(self) -> list[LockWaitRow]:
        rows = derive_lock_waits(self._spans.lock_trace, self._all_vms)
        return [row for row in rows if self.shows_vm(row.vm)]

    @cached_property
    def volumes(self) -> list[VolumeRow]:
        return list(derive_volumes(self._spans.of(SPACE), self._model.places(self._all_vms)))

    @property
    def has_quotas(self) -> bool:
        found = self._spans.latest(RESOURCES)
        return found is not None and any(placement.quotas for placement in found.vms.values())

    @cached_property
    def kernel_messages(self) -> KernelMessages:
        return KernelMessages(self.sample, self._all_vms, self.store_tables, self.time)

    @cached_property
    def kernel_log(self) -> list[KernelRow]:
        return [row for row in self.kernel_messages.rows() if self.shows_vm(row.vm)]

    @cached_property
    def _changes(self) -> list[EventRow]:
        if self._last is None:
            return []
        return [*derive_events(self._last, self.sample), *self.kernel_messages.events(self._last)]

    @property
    def all_events(self) -> list[EventRow]:
        """The events of all VMs, regardless of --vm. A recording stores these as marks."""
        return self._changes + self.finding_events

    @property
    def events(self) -> list[EventRow]:
        return [event for event in self.all_events if self.shows_vm(event.vm)]
