"""The rule for VMs that lose time because their memory is swapped, reclaimed or limited."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vmtop.diagnosis import wording
from vmtop.diagnosis.advice import memory as remedies
from vmtop.diagnosis.memory.losses import FAULTS_PER_S, HOST_PRESSURE_PCT, Loss, compacts, losses
from vmtop.diagnosis.memory.takers import Taker, culprit_among, grower_among, takers
from vmtop.diagnosis.vms.blocked_threads import is_held_by_memory, waits_for_host_memory
from vmtop.diagnosis.wording import others, pct, quote, rate, size
from vmtop.model.counters import growth, per
from vmtop.model.findings import Advice, Symptom
from vmtop.model.frame import Frame
from vmtop.model.host.programs import VM
from vmtop.model.memory.limits import MemoryLimitRow
from vmtop.sample.labels import identity

SWAPPING, STALLED = "swapping", "memory-stalled"
AT_LIMIT_PCT = 90
# A host with less of its memory available is short: while it reclaims, and even between reclaims.
RECLAIMING_SHARE, SHORT_SHARE = 0.2, 0.05
NOTABLE_SHARE = 0.1  # Of the host's memory, for a use that no process shows.
_LIMIT, _HOST, _FRAGMENTED, _UNKNOWN = "limit", "host", "fragmented", "unknown"


class _Reason(NamedTuple):
    cause: str
    sort: str
    limit: MemoryLimitRow | None = None  # A limit may also be known from the VM's setup alone.


def shortages(frame: Frame) -> Iterator[Symptom]:
    groups: dict[str, list[tuple[_Reason, Loss]]] = {}
    for loss in losses(frame):
        reason = _reason_for(frame, loss)
        groups.setdefault(reason.cause, []).append((reason, loss))
    for group in groups.values():
        yield _symptom(frame, group[0][0], [loss for _, loss in group])


def _reclaims(frame: Frame) -> bool:
    host = frame.host_memory[0]
    return bool(host.kswapd_bytes_per_s or host.direct_reclaims_per_s)


def _swaps(frame: Frame) -> bool:
    """A cgroup at its limit swaps too, but its reclaim is not counted as the host's."""
    return _reclaims(frame) and bool(frame.host_memory[0].swap_out_bytes_per_s)


def _is_short(frame: Frame) -> bool:
    """The host's pressure is no proof, because stalls at a cgroup's limit count in it too."""
    host, memory = frame.system[0], frame.host_memory[0]
    is_pressed = (host.memory_pressure_pct or 0) >= HOST_PRESSURE_PCT
    is_unknown = memory.direct_reclaims_per_s is None
    if is_pressed and (_reclaims(frame) or memory.swap_out_bytes_per_s or is_unknown):
        return True
    # kswapd also runs on any host that reads files through the page cache.
    return _available_share(frame) < (RECLAIMING_SHARE if _reclaims(frame) else SHORT_SHARE)


def _available_share(frame: Frame) -> float:
    """Of the memory that is not reserved as huge pages. It includes what ZFS would give back."""
    host = frame.system[0]
    available = growth(host.memory_used_bytes, host.memory_bytes)
    share = per(available, frame.host_memory[0].unreserved_bytes)
    return 1 if share is None else share


def _reason_for(frame: Frame, loss: Loss) -> _Reason:
    vm, own = loss.vm, f"memory {loss.vm.key}"
    limits = [row for row in frame.memory_limits if vm.key in row.vm_keys]
    limit = max(limits, key=lambda row: (row.hits_per_s or 0, row.used_pct or 0), default=None)
    is_held = bool(vm.blocked_in) and is_held_by_memory(frame, vm)
    if limit and (limit.used_pct is not None or limit.hits_per_s is not None):
        own = own if len(limit.vm_keys) == 1 else f"memory limit {limit.key}"
        # A cgroup that is full of page cache is at its limit whatever the trouble.
        swapped_pct = per(vm.swap_bytes, limit.lowest_bytes, 100) if loss.reads_back else 0
        is_near = (limit.used_pct or 0) + (swapped_pct or 0) >= AT_LIMIT_PCT
        is_roomy = (limit.lowest_bytes or 0) > (vm.memory_bytes or 0) and len(limit.vm_keys) == 1
        is_the_host = _reclaims(frame) and _is_short(frame)
        is_hit = limit.hits_per_s and not (is_roomy and is_the_host)
        if is_held or is_hit or (is_near and not is_the_host):
            return _Reason(own, _LIMIT, limit)
    elif is_held or (loss.row.limit_bytes or 2**64) < (vm.memory_bytes or 0) + (vm.swap_bytes or 0):
        return _Reason(own, _LIMIT, limit)
    host = frame.host_memory[0]
    is_full = host.swap_out_bytes_per_s or _available_share(frame) < SHORT_SHARE
    if compacts(frame) and not (loss.reads_back or is_full):
        return _Reason("memory", _FRAGMENTED)
    # Between two reclaims, a host is still short if it has no room for the pages to come back.
    has_no_room = host.available_bytes is not None and host.available_bytes < (vm.swap_bytes or 0)
    if _is_short(frame) or waits_for_host_memory(vm) or (loss.reads_back and has_no_room):
        return _Reason("memory", _HOST)
    # What a past shortage has evicted is read back under the same finding.
    return _Reason("memory" if vm.swap_bytes and not limit else own, _UNKNOWN)


def _symptom(frame: Frame, reason: _Reason, found: list[Loss]) -> Symptom:
    limit, holders, culprit = reason.limit, list[Taker](), None
    if limit or reason.sort == _HOST:
        room = limit.lowest_bytes if limit else frame.host_memory[0].unreserved_bytes
        holders = takers(frame, limit.key if limit else None, found)
        culprit = culprit_among(holders, room, found) if room else None
    elif reason.sort == _UNKNOWN and _swaps(frame):
        # One NUMA node may be full. What a process has always held does not explain that.
        holders, room = takers(frame, None, found), frame.host_memory[0].unreserved_bytes
        culprit = grower_among(holders, room, found) if room else None
    victims = [loss for loss in found if not culprit or loss.vm.key != identity(culprit.name)]
    worst, names = victims[0], tuple(loss.vm.name for loss in victims)
    shown = [culprit] * bool(culprit) + [each for each in holders if each is not culprit]
    return Symptom(
        kind=SWAPPING if worst.reads_back else STALLED,
        cause=reason.cause,
        severity=wording.severity(worst.is_severe),
        harm=worst.share,
        victims=names,
        culprit=culprit.name if culprit else None,
        summary=_summary(frame, reason, worst, culprit) + others(names),
        evidence=(
            *(fact for loss in victims[:2] for fact in _describe_vm(loss)),
            *(_describe_limit(limit) if limit else _describe_host(frame)),
            *(map(str, shown[:3]) if len(holders) > 1 or culprit else ()),
        ),
        only_sustains=all(loss.only_sustains for loss in found),
    ).advised(_advice(frame, reason, worst, culprit))


def _summary(frame: Frame, reason: _Reason, loss: Loss, culprit: Taker | None) -> str:
    vm, row = loss.vm, loss.row
    usually = f" (usually {pct(row.usual_pressure_pct)})" if loss.has_risen else ""
    waits = f"waits for memory {pct(row.pressure_pct)} of the time{usually}"
    limit_bytes = reason.limit.lowest_bytes if reason.limit else row.limit_bytes
    of_size = f" of {size(limit_bytes)}" if limit_bytes else ""
    if loss.reads_back:
        how = f"swapped, with {size(vm.swap_bytes)} out" if vm.swap_bytes else "reclaimed"
        effect = f"tasks wait for memory {pct(frame.system[0].memory_pressure_pct)} of the time"
        if (row.faults_per_s or 0) >= FAULTS_PER_S:
            effect = f"{rate(row.faults_per_s)} faults a second wait for a disk"
        is_told = loss.is_measured and (row.pressure_pct or 0) >= 50 * loss.share
        opening = f"{vm.name}'s memory is being {how}: {f'it {waits}' if is_told else effect}."
    elif loss.is_measured:
        opening = f"{vm.name} {waits}."
    elif reason.sort == _LIMIT and not culprit:
        return f"{vm.name} is held by its cgroup's memory limit{of_size}."
    else:
        opening = f"{vm.name} waits for the kernel to free memory."
    return f"{opening} {_why(frame, reason, loss, culprit, of_size)}"


def _why(frame: Frame, reason: _Reason, loss: Loss, culprit: Taker | None, of_size: str) -> str:
    available = frame.host_memory[0].available_bytes
    who = ""
    if culprit:
        is_new = culprit.taken_bytes >= culprit.size_bytes / 2
        amount = size(culprit.taken_bytes if is_new else culprit.size_bytes)
        who = f", and {culprit.name} {'has taken' if is_new else 'holds'} {amount}"
    if reason.sort == _LIMIT and (culprit or (reason.limit and len(reason.limit.vm_keys) > 1)):
        return f"It shares a memory limit{of_size}{who}."
    if reason.sort == _LIMIT:
        return f"It is at its cgroup's memory limit{of_size}."
    is_roomy = _available_share(frame) >= RECLAIMING_SHARE and not culprit
    if reason.sort in (_HOST, _UNKNOWN) and is_roomy and _reclaims(frame):
        return f"The host reclaims although {size(available)} is available: its page cache or a NUMA node is full."
    if reason.sort == _HOST:
        return f"The host is short of memory{who}."
    if culprit:
        return f"The host swaps although {size(available)} is available{who}."
    if reason.sort == _FRAGMENTED:
        return "The host's memory is fragmented, and is compacted to make huge pages."
    room = f"The host has {size(available)} available" if available else "No shortage is seen"
    return f"{room}, so these pages were evicted earlier." if loss.reads_back else f"{room}."


def _advice(frame: Frame, reason: _Reason, loss: Loss, culprit: Taker | None) -> Advice:
    vm = loss.vm
    if reason.limit:
        held = culprit.size_bytes if culprit and culprit.largest.kind != VM else 0
        advice = remedies.raise_limit(frame, reason.limit, vm, held)
        text = (
            f"{advice.text} Or move {culprit.name} out of that cgroup." if culprit else advice.text
        )
        return advice._replace(text=text)
    if reason.sort == _LIMIT:
        text = "Raise the limit, in memory.high or memory.max of its cgroup."
        return Advice(text, f"cat /proc/{vm.pid}/cgroup")
    if reason.sort == _FRAGMENTED:
        return remedies.defer_compaction(frame.host_memory[0].thp_defrag)
    if culprit:
        return remedies.hold_back(frame, culprit)
    if _available_share(frame) >= RECLAIMING_SHARE and (_reclaims(frame) or not loss.reads_back):
        return Advice("See which NUMA node is full, and whether with files.", "numastat -m")
    if reason.sort == _HOST or not loss.reads_back:
        return Advice("Free memory on the host, or move a VM away.", remedies.LOOK)
    look = f"vmtop dump vm_memory host_memory -n 5 --vm={quote(vm.name)}"
    return Advice("It ends when the pages that the guest uses are back.", look)


def _figures(figures: Sequence[tuple[float | None, str]]) -> str:
    return "".join(f", {text}" for value, text in figures if value)


def _describe_vm(loss: Loss) -> Iterator[str]:
    vm, row = loss.vm, loss.row
    figures = (
        (row.pressure_pct, f"memory pressure {pct(row.pressure_pct)}"),
        (row.faults_per_s, f"{rate(row.faults_per_s)} major faults/s"),
        (row.async_faults_per_s, f"about {rate(row.async_faults_per_s)} of them asynchronous"),
        (row.ballooned_bytes, f"{size(row.ballooned_bytes)} ballooned"),
    )
    yield f"{vm.name}: {size(vm.memory_bytes)} of memory, {size(vm.rss_bytes)} resident{_figures(figures)}"
    if vm.blocked_in and not loss.reads_back:
        yield f"Its threads are blocked in {vm.blocked_in}"


def _describe_limit(limit: MemoryLimitRow) -> Iterator[str]:
    figures = (
        (limit.used_bytes, f"{size(limit.used_bytes)} used"),
        (limit.high_bytes, f"high {size(limit.high_bytes)}"),
        (limit.max_bytes, f"max {size(limit.max_bytes)}"),
        (limit.hits_per_s, f"hit {rate(limit.hits_per_s)} times a second"),
    )
    yield f"Its cgroup is {limit.cgroup}{_figures(figures)}"


def _describe_host(frame: Frame) -> Iterator[str]:
    host, memory = frame.system[0], frame.host_memory[0]
    figures = (
        (host.memory_pressure_pct, f"memory pressure {pct(host.memory_pressure_pct)}"),
        (memory.direct_reclaims_per_s, f"{rate(memory.direct_reclaims_per_s)} direct reclaims/s"),
        (memory.compactions_per_s, f"{rate(memory.compactions_per_s)} compactions/s"),
        (memory.swap_out_bytes_per_s, f"{size(memory.swap_out_bytes_per_s)}/s to swap"),
    )
    yield f"The host uses {size(host.memory_used_bytes)} of {size(host.memory_bytes)}{_figures(figures)}"
    if (memory.hugetlb_bytes or 0) >= NOTABLE_SHARE * (host.memory_bytes or 1):
        yield f"{size(memory.hugetlb_bytes)} of that is reserved as huge pages"
    if (memory.shmem_bytes or 0) >= NOTABLE_SHARE * (memory.unreserved_bytes or 1):
        yield f"Files in tmpfs and shared memory hold {size(memory.shmem_bytes)}"
    if host.arc_bytes:
        yield (
            f"ZFS's ARC holds {size(host.arc_bytes)}, of which {size(host.arc_reclaimable_bytes)}"
            " can be reclaimed and is not counted as used"
        )
