"""One row for each VM that has ended lately, with the reason as far as the facts tell it."""

import re
import signal
from collections.abc import Mapping

from msgspec import Struct

from vmtop.model.counters import per
from vmtop.sample import endings as logged
from vmtop.sample.core import Sample
from vmtop.sample.endings import ENDINGS, KEPT_S, Ending, Growth, OomCounts
from vmtop.sample.kernel_log import CRASH, KMSG, OOM_KILL, LogEntry
from vmtop.sample.labels import VmLabel, name_of
from vmtop.sample.monitor import ENDED
from vmtop.sample.vms import VMS, Vm

DEATHS = OOM_KILLED, CRASHED, KILLED = "oom-killed", "crashed", "killed"
EXITED, STOPPED, MIGRATED, NOT_STARTED = "exited", "stopped", "migrated", "not-started"
UNKNOWN = "unknown"
ORDERLY_KEPT_S = 120
STARTING_MS = 5000  # An error exit this early is a refusal to start, which its caller has seen.
NEAR_NS = 5 * 10**9  # A message of the kernel this close to a VM's end may be about it.

# By Linux's numbers, because a recording may be replayed on another system.
_FAULTS = {4: "ILL", 5: "TRAP", 6: "ABRT", 7: "BUS", 8: "FPE", 11: "SEGV", 24: "XCPU", 25: "XFSZ"}
_FAULTS |= {31: "SYS"}
_REQUESTS = {1: "HUP", 2: "INT", 3: "QUIT", 15: "TERM"}
_SIGNALS = _FAULTS | _REQUESTS | {9: "KILL"}
# These send SIGKILL only after SIGTERM has failed, and log that they do. For others, such as
# Incus and the owners of Firecracker, it is an ordinary way to stop a VM.
_LOG_THEIR_KILLS = ("libvirt", "nova", "proxmox")
_BY_LOGGED_REASON = {
    logged.DESTROYED: (STOPPED, "its manager stopped it"),
    logged.SAVED: (STOPPED, "its manager saved it to disk"),
    logged.SHUTDOWN: (EXITED, "it was shut down"),
    logged.MIGRATED: (MIGRATED, "it moved to another host"),
    "from-snapshot": (STOPPED, "its manager reverted it to a snapshot"),
}
_QEMU_TASK = re.compile(r"qemu-system-.*|qemu-kvm|kvm|CPU \d+/(KVM|TCG)")


class EndedRow(Struct, gc=False, kw_only=True):
    key: str
    name: str
    ending: str
    reason: str
    age_s: float
    pid: int | None = None
    manager: str | None = None
    id: str | None = None
    project: str | None = None
    uuid: str | None = None
    exit_status: str | None = None
    runs_again: bool | None = None
    last_state: str | None = None
    uptime_s: float | None = None
    cpu_pct: float | None = None
    memory_bytes: int | None = None
    rss_bytes: int | None = None
    swap_bytes: int | None = None
    ios_per_s: float | None = None
    net_bytes_per_s: float | None = None
    has_own_monitor: bool = False
    ran_a_guest: bool = True
    is_settled: bool = True
    was_seen: bool = True  # If not, only the kernel's log tells of it.
    message: LogEntry | None = None  # The kernel's, about its end.
    oom: OomCounts = OomCounts()

    @property
    def has_died(self) -> bool:
        return self.ending in DEATHS

    @property
    def identity(self) -> tuple[str | None, str | None, str]:
        """The same for every run of a VM."""
        return self.manager, self.project, self.id or name_of(self.name)


def derive_ended(sample: Sample, running: Mapping[str, Vm]) -> list[EndedRow]:
    """The deaths first, and the latest first among equals."""
    endings, log = sample.reading(ENDINGS).data, sample.reading(KMSG).data
    messages = [
        entry
        for entry in (log.entries.values() if log else ())
        if entry.kind in (OOM_KILL, CRASH) and sample.time_ns - entry.last_ns < KEPT_S * 10**9
    ]
    has_own_pids = bool((vms := sample.reading(VMS).data) and vms.in_pid_namespace)
    rows = [
        _row(key, ending, messages, has_own_pids, sample.time_ns)
        for key, ending in (endings.vms if endings else {}).items()
        if key not in running
    ]
    keys, pids = {row.key for row in rows}, {row.pid for row in rows}
    rows += [
        _from_the_log(entry, sample.time_ns)
        for entry in messages
        if entry.is_old and _is_of_a_qemu(entry)
        if not (entry.vm in running or entry.vm in keys or entry.pid in pids)
    ]
    rows = [
        row for row in rows if row.has_died or row.ending == UNKNOWN or row.age_s < ORDERLY_KEPT_S
    ]
    _mark_restarts(rows, running)
    # With -daemonize, a QEMU's first process exits once its child runs the guest.
    rows = [row for row in rows if row.has_died or row.ran_a_guest or not row.runs_again]
    return sorted(rows, key=lambda row: (not row.has_died, row.age_s))


def _rate(growth: Growth | None, scale: float = 1e9) -> float | None:
    return per(growth.amount, growth.span_ns, scale) if growth else None


def _row(
    key: str, ending: Ending, messages: list[LogEntry], has_own_pids: bool, now_ns: int
) -> EndedRow:
    near = [each for each in messages if abs(each.last_ns - ending.time_ns) < NEAR_NS]
    own = [each for each in messages if each.vm == key]
    own += [each for each in near if each.pid == ending.pid]
    if has_own_pids and ending.oom.suggest_a_kill:  # The log has the host's pids.
        own = [each for each in near if each.kind == OOM_KILL and _is_of_a_qemu(each)]
    message = own[-1] if own else None
    # If the log names the victims of all the kills that were counted, it was none of them.
    others_killed = sum(each.kind == OOM_KILL and bool(each.pid) for each in near)
    is_counted = ending.oom.suggest_a_kill and others_killed < (
        ending.oom.host_kills or ending.oom.cgroup_kills or 0
    )
    how, reason = _classified(ending, message, is_counted)
    last = ending.last
    return EndedRow(
        key=key,
        name=VmLabel(ending.name, key, ending.name),
        ending=how,
        reason=reason,
        age_s=max(now_ns - ending.time_ns, 0) / 1e9,
        pid=ending.pid,
        manager=ending.manager,
        id=ending.id,
        project=ending.project,
        uuid=ending.uuid,
        exit_status=_describe_status(ending.wait_status),
        last_state=last.state,
        uptime_s=per(last.uptime_ms, 1000),
        cpu_pct=_rate(last.cpu_ns, 100),
        memory_bytes=ending.memory_bytes,
        rss_bytes=last.rss_bytes,
        swap_bytes=last.swap_bytes,
        ios_per_s=_rate(last.requests),
        net_bytes_per_s=_rate(last.net_bytes),
        ran_a_guest=last.had_vcpus or last.state is not None,
        has_own_monitor=ending.has_own_monitor,
        is_settled=ending.is_settled or how not in (KILLED, UNKNOWN),
        message=message,
        oom=ending.oom,
    )


def _describe_status(status: int | None) -> str | None:
    if status is None:
        return None
    if number := status & 0x7F:
        return f"SIG{_SIGNALS[number]}" if number in _SIGNALS else f"signal {number}"
    return f"exit {status >> 8}"


def _classified(ending: Ending, message: LogEntry | None, is_counted: bool) -> tuple[str, str]:
    """The kernel's word comes first, then the manager's, and then what the last state suggests."""
    status, last, told = ending.wait_status, ending.last, _describe_status(ending.wait_status)
    number = None if status is None else status & 0x7F
    if last.state == "postmigrate":  # A migration stays "completed" at its destination too.
        return _BY_LOGGED_REASON[logged.MIGRATED]
    if last.state == "shutdown":
        return EXITED, "the guest had shut down"
    if message and message.kind == OOM_KILL:
        return OOM_KILLED, "the kernel killed it for memory"
    if number in _FAULTS or (message and status is None):
        return CRASHED, f"its process crashed with {told}" if told else "its process crashed"
    if orderly := _BY_LOGGED_REASON.get(ending.logged_reason or ""):
        return orderly
    if is_counted and number == signal.SIGKILL:
        return OOM_KILLED, "the kernel killed it for memory"
    if is_counted and status is None:
        return OOM_KILLED, "it vanished just as the kernel killed for memory"
    if last.state in ("inmigrate", "prelaunch"):
        return NOT_STARTED, "it ended before its guest ran here"
    if number:
        return _by_signal(ending, number, told or "")
    is_young = last.rss_bytes is None if last.uptime_ms is None else last.uptime_ms < STARTING_MS
    if status and is_young:
        return NOT_STARTED, f"it failed to start, with {told}"
    if status:
        return CRASHED, f"its process failed with exit status {status >> 8}"
    return _without_an_error(ending)


def _by_signal(ending: Ending, number: int, told: str) -> tuple[str, str]:
    if number in _REQUESTS:
        return STOPPED, f"it was told to end, with {told}"
    is_bare = ending.manager is None and not ending.has_own_monitor
    is_logged = ending.manager in _LOG_THEIR_KILLS and not ending.has_own_monitor
    if number != signal.SIGKILL or is_bare or is_logged:
        return KILLED, f"its process was killed with {told}"
    return UNKNOWN, f"it got {told}, as it would if its manager stopped it"


def _without_an_error(ending: Ending) -> tuple[str, str]:
    status, last = ending.wait_status, ending.last
    if ending.logged_reason == logged.CRASHED:
        # With <on_crash>destroy</on_crash>, libvirt ends the QEMU of a guest that has panicked.
        return CRASHED, f"libvirt logged that {'its guest' if status == 0 else 'it'} crashed"
    if ending.logged_reason == logged.FAILED:
        return STOPPED, "libvirt stopped it when an operation failed"
    if last.migration and last.migration not in ENDED:
        return MIGRATED, "it ended while it moved to another host"
    if status == 0:
        return EXITED, "it shut down, or was told to quit"
    return UNKNOWN, "its exit status is unknown, and no log tells why"


def _is_of_a_qemu(entry: LogEntry) -> bool:
    return any(_QEMU_TASK.fullmatch(name or "") for name in (entry.task, entry.binary))


def _from_the_log(entry: LogEntry, now_ns: int) -> EndedRow:
    """A QEMU that died before the agent could see it. Only a cgroup tells such a VM's name."""
    key, name = f"{entry.pid}@log", entry.vm_name or f"qemu-{entry.pid}"
    is_oom, manager = entry.kind == OOM_KILL, None
    if entry.vm_name and not entry.vm:
        manager = "proxmox" if entry.task == "kvm" and name.isdecimal() else "libvirt"
    return EndedRow(
        key=key,
        name=VmLabel(name, key, name),
        ending=OOM_KILLED if is_oom else CRASHED,
        reason="the kernel killed it for memory" if is_oom else "its process crashed",
        age_s=max(now_ns - entry.last_ns, 0) / 1e9,
        pid=entry.pid if is_oom else None,
        manager=manager,
        id=name if manager == "proxmox" else None,
        rss_bytes=entry.oom.rss_bytes if entry.oom else None,
        was_seen=False,
        message=entry,
    )


def _in_a_cgroup_name(name: str) -> str:
    return re.sub(r"[^0-9A-Za-z]", "", name)  # libvirt drops or merges the other characters.


def _mark_restarts(rows: list[EndedRow], running: Mapping[str, Vm]) -> None:
    vms = running.values() if rows else ()
    identities = {(vm.manager, vm.project, vm.id or name_of(vm.name)) for vm in vms}
    unseen = any(row.manager and not row.was_seen for row in rows)
    in_cgroups = {_in_a_cgroup_name(name) for _, _, name in identities} if unseen else set()
    for row in rows:
        if row.was_seen:
            row.runs_again = row.identity in identities
        elif row.manager:
            row.runs_again = _in_a_cgroup_name(row.name) in in_cgroups
