"""One row for each VM, which sums up its vCPUs, disks, NICs and exits."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import asdict, astuple, replace

from vmtop.model.counters import growth, per, total, totals
from vmtop.model.cpu.threads import (
    VcpuRow,
    derive_loops,
    derive_split,
    derive_vcpus,
    derive_vhost_wait,
)
from vmtop.model.findings import FindingRow
from vmtop.model.kvm.exits import ExitInputs, Exits
from vmtop.model.net.links import NicInputs, NicRow, derive_nic
from vmtop.model.spans import Change, Spans
from vmtop.model.storage.drives import AT_START, DriveRow, derive_drives, is_host_source
from vmtop.model.storage.host_io import HostIo
from vmtop.model.vms.inputs import VmInputs, gather_inputs
from vmtop.model.vms.row_cache import RowCache
from vmtop.model.vms.states import state_reason
from vmtop.sample.core import MISSING, OK, STARTING
from vmtop.sample.host import HOST
from vmtop.sample.labels import key_of
from vmtop.sample.vms import Process, Vm

SOMEWHERE = "the kernel"  # Stands for a blocked thread's wchan if that is hidden.
_NET_FIGURES = attrgetter("bytes_per_s", "rx_bytes_per_s", "tx_bytes_per_s", "drops_per_s")


class VmRow(Struct, gc=False):
    key: str
    name: str
    pid: int
    accelerator: str | None
    vcpus: int | None
    memory_bytes: int | None
    manager: str | None
    id: str | None
    project: str | None
    uuid: str | None = None
    uptime_s: float | None = None
    state: str | None = None
    state_reason: str | None = None
    monitor: str | None = None
    monitor_status: str | None = None
    monitor_detail: str | None = None
    cpu_pct: float | None = None
    guest_pct: float | None = None
    vcpu_host_pct: float | None = None
    emulator_pct: float | None = None
    iothread_pct: float | None = None
    steal_pct: float | None = None
    vhost_pct: float | None = None
    loop_pct: float | None = None
    loop_wait_pct: float | None = None
    blocked_in: str | None = None
    major_faults_per_s: float | None = None
    swapped_bytes_per_s: float | None = None  # Negative during swap-in.
    finding: str | None = None
    rss_bytes: int | None = None
    swap_bytes: int | None = None
    ios_per_s: float | None = None
    io_bytes_per_s: float | None = None
    await_ms: float | None = None
    net_bytes_per_s: float | None = None
    rx_bytes_per_s: float | None = None
    tx_bytes_per_s: float | None = None
    drops_per_s: float | None = None
    exits_per_s: float | None = None
    user_exits_per_s: float | None = None
    exits_source: str | None = None
    has_disks: bool = False
    # The longest time for which one of its threads has been blocked.
    blocked_s: float | None = None
    io_stopped_ns: int | None = None
    main_loop_pct: float | None = None
    waiting_loop_pct: float | None = None  # CPU time of the loop that waits longest for a CPU.
    memory_source: str | None = None
    vhost_wait_pct: float | None = None
    io_source: str | None = None

    @property
    def has_qemu_io(self) -> bool:
        """Whether its disk figures are known, and are QEMU's rather than the host's."""
        return self.ios_per_s is not None and not is_host_source(self.io_source)


@dataclass
class VmTables:
    vms: list[VmRow] = field(default_factory=list)
    vcpus: list[VcpuRow] = field(default_factory=list)
    drives: list[DriveRow] = field(default_factory=list)
    nics: list[NicRow] = field(default_factory=list)
    exits: dict[str, Exits] = field(default_factory=dict)  # By VM.


class VmRows(Struct, gc=False):
    vm: VmRow
    vcpus: list[VcpuRow]
    drives: list[DriveRow]
    nics: list[NicRow]
    exits: Exits | None


def derive_vms(
    vms: dict[str, Vm],
    spans: Spans,
    nics: Mapping[str, list[NicInputs]],
    row_cache: RowCache[VmInputs, VmRows],
) -> VmTables:
    tables = VmTables()
    uptime_ms = host.after.uptime_ms if (host := spans.of(HOST)) else None
    for inputs, rows in row_cache.rows_of(gather_inputs(vms, spans, nics)):
        # The uptime changes in every frame, so it is set on a copy of the cached row.
        uptime_s = per(growth(inputs.vm.started_ms, uptime_ms), 1000)
        tables.vms.append(replace(rows.vm, uptime_s=uptime_s))
        tables.vcpus += rows.vcpus
        tables.drives += rows.drives
        tables.nics += rows.nics
        if rows.exits:
            tables.exits[inputs.key] = rows.exits
    return tables


def mark_victims(vms: list[VmRow], findings: list[FindingRow]) -> None:
    rows = [row for row in reversed(findings) if row.is_trouble]
    kinds = {key_of(vm): row.kind for row in rows for vm in row.victims}
    for vm in vms:
        vm.finding = kinds.get(vm.key)


def build_rows(inputs: VmInputs) -> VmRows:
    """Must depend on `inputs` alone, because the result is cached under that value."""
    key, vm, process, monitored = inputs.key, inputs.vm, inputs.process, inputs.monitored
    row = VmRow(
        key,
        vm.name,
        vm.pid,
        vm.accelerator,
        vm.vcpus,
        vm.memory_bytes,
        vm.manager,
        vm.id,
        vm.project,
        vm.uuid,
    )
    row.memory_source = AT_START if vm.memory_bytes else None
    if monitored and monitored.monitor.memory_bytes:
        row.memory_bytes, row.memory_source = monitored.monitor.memory_bytes, monitored.source
    vcpus = []
    if process:
        vcpus = derive_vcpus(key, vm.name, process.before, process.after, process.seconds)
        _add_process(row, process, vcpus)
    vcpu_pct = total([vcpu.cpu_pct for vcpu in vcpus]) if vcpus else None
    _add_state(row, inputs, vcpus_ran=bool(vcpu_pct))
    drives = derive_drives(key, vm, monitored)
    # A VMM other than QEMU may name no disks on its command line.
    row.has_disks = bool(drives or (vm.max_vcpus is None and vm.devices))
    if monitored and monitored.io and monitored.io.seconds:
        _add_io(row, drives)
        row.io_source = monitored.source
    elif inputs.host_io:
        _add_host_io(row, drives, vm, inputs.host_io)
    if nics := [derive_nic(key, vm.name, nic) for nic in inputs.nics]:
        _add_net(row, nics)
    exits = None
    if vm.accelerator == "kvm":
        slept = 0 in (vcpu_pct, row.cpu_pct)
        exits = Exits(key, vm.name, inputs.exits or ExitInputs(), monitored, vcpus, slept)
        row.exits_per_s, row.user_exits_per_s = exits.per_s, exits.user_per_s
        row.exits_source = exits.source
    return VmRows(row, vcpus, drives, nics, exits)


def _add_process(row: VmRow, process: Change[Process], vcpus: list[VcpuRow]) -> None:
    old, new, seconds = process.before, process.after, process.seconds
    row.rss_bytes, row.swap_bytes = new.rss_bytes, new.swap_bytes
    row.vcpus = len(vcpus) or row.vcpus
    if new.blocked:
        row.blocked_in = ", ".join(sorted(set(new.blocked.values()) - {"", "0"})) or SOMEWHERE
        row.blocked_s = per(max(new.blocked_ms.values(), default=None), 1000)
    row.io_stopped_ns = new.io_stopped_ns
    if old:
        loops = astuple(derive_loops(old, new, seconds))
        row.loop_pct, row.loop_wait_pct, row.main_loop_pct, row.waiting_loop_pct = loops
        row.vhost_wait_pct = derive_vhost_wait(old, new, seconds)
        row.major_faults_per_s = per(growth(old.major_faults, new.major_faults), seconds)
        if old.swap_bytes is not None and new.swap_bytes is not None:
            row.swapped_bytes_per_s = per(new.swap_bytes - old.swap_bytes, seconds)
    (
        row.cpu_pct,
        row.guest_pct,
        row.vcpu_host_pct,
        row.emulator_pct,
        row.iothread_pct,
        row.steal_pct,
        row.vhost_pct,
    ) = astuple(derive_split(old, new, vcpus, seconds))


def _add_state(row: VmRow, inputs: VmInputs, vcpus_ran: bool) -> None:
    """Without a monitor, a paused guest cannot be distinguished from one that is asleep."""
    monitored, process = inputs.monitored, inputs.process.after if inputs.process else None
    source, monitor = (monitored.source, monitored.monitor) if monitored else (None, None)
    if monitor and monitor.status != STARTING:
        row.monitor, row.monitor_status = source, monitor.status
        row.monitor_detail = monitor.detail or None
    elif monitor is None and inputs.vm.no_monitor:
        row.monitor_status, row.monitor_detail = MISSING, inputs.vm.no_monitor
    if process and process.state in ("T", "t"):
        row.state, row.state_reason = "stopped", "by a signal"
    elif monitor and monitor.status == OK:
        row.state, row.state_reason = monitor.state, state_reason(monitor)
    elif process and (vcpus_ran or process.halted):
        row.state = "running"


def _add_io(row: VmRow, drives: list[DriveRow]) -> None:
    ios_per_s = bytes_per_s = waited_ms = 0.0
    for drive in drives:
        if drive.ios_per_s is None or drive.bytes_per_s is None:
            return
        ios_per_s += drive.ios_per_s
        bytes_per_s += drive.bytes_per_s
        waited_ms += (drive.await_ms or 0) * drive.ios_per_s
    row.ios_per_s, row.io_bytes_per_s = ios_per_s, bytes_per_s
    row.await_ms = per(waited_ms, ios_per_s)


def _add_host_io(row: VmRow, drives: list[DriveRow], vm: Vm, io: HostIo) -> None:
    if whole := io.whole:
        row.ios_per_s, row.io_bytes_per_s = whole.ios_per_s, whole.bytes_per_s
        row.await_ms, row.io_source = whole.await_ms, whole.source
    for drive in drives:
        rates = whole if len(drives) == 1 else None  # Its other images are that disk's too.
        if rates := rates or io.by_image.get(vm.open_path(drive.file) or ""):
            for name, value in asdict(rates).items():
                setattr(drive, name, value)


def _add_net(row: VmRow, nics: list[NicRow]) -> None:
    sums = totals(nics, _NET_FIGURES)
    row.net_bytes_per_s, row.rx_bytes_per_s, row.tx_bytes_per_s, row.drops_per_s = sums
