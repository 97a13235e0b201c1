"""Adds the kernel's related messages to the evidence of symptoms."""

from collections.abc import Iterable, Iterator

from vmtop.formatting import format_duration
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.model.host.kernel_log import KernelRow
from vmtop.sample import kernel_log as log
from vmtop.sample.kernel_log import LogEntry
from vmtop.sample.labels import key_of

MAX_LINES = 3
RECENT_S = 300  # The kernel reports a hung task again every 2 minutes.
LASTING_S = 6 * 3600
# The kernel logs these once. Each holds until its counterpart is logged.
_ENDED_BY = {
    log.POOL_FULL: log.POOL_OK,
    log.POOL_FAILED: log.POOL_OK,
    log.SERVER_DOWN: log.SERVER_UP,
    log.LINK_DOWN: log.LINK_UP,
}
_OF_PROCESS = (log.OOM_KILL, log.CRASH, log.HUNG_TASK, log.LOCKUP, log.KVM_ERROR)
_OF_STORAGE = (
    *(log.HUNG_TASK, log.IO_ERROR, log.IO_TIMEOUT, log.DISK_RESET, log.FS_ERROR, log.PATH_DOWN),
    *(log.ARRAY_DEGRADED, log.SERVER_DOWN, log.POOL_LOW, log.POOL_FULL, log.POOL_FAILED),
)
# For each layer, the messages that can explain its symptoms.
_BEAR_ON = {
    "disk": _OF_STORAGE,
    "net": (log.LINK_DOWN, log.TX_HANG, log.BRIDGE_LOOP, log.TABLE_FULL),
    "memory": (log.OOM_KILL, log.NO_MEMORY, log.HUNG_TASK),
    "cpu": (log.SPLIT_LOCK, log.LOCKUP),
    "exit": (log.SPLIT_LOCK, log.KVM_ERROR, log.KVM_NOTICE),
    "guest": (*_OF_PROCESS, log.HARDWARE),
    "unresponsive": (*_OF_PROCESS, *_OF_STORAGE),
}
# The kinds of symptoms that do not begin with their layer.
_LAYERS = {"io": "disk", "swapping": "memory", "lock": "cpu", "iothread": "cpu"}
_LAYERS |= dict.fromkeys(("mac", "fdb", "mtu"), "net")


def with_kernel_log(frame: Frame, symptoms: Iterable[Symptom]) -> list[Symptom]:
    """A message is related if it bears on the symptom's layer, and concerns one of its VMs, a store
    or a link that they use, or the whole host."""
    symptoms = list(symptoms)
    current = list(_current(frame)) if symptoms else []
    return [_with_lines(frame, each, current) for each in symptoms] if current else symptoms


def _current(frame: Frame) -> Iterator[tuple[int, LogEntry]]:
    """The latest first."""
    messages, later = frame.kernel_messages, set[tuple[str | None, ...]]()
    for number, entry in sorted(messages.entries.items(), key=lambda e: (-e[1].last_ns, -e[0])):
        subject = entry.device_number, entry.server, entry.link
        later.add((entry.kind, *subject))
        lasts = entry.kind in _ENDED_BY and (_ENDED_BY[entry.kind], *subject) not in later
        if messages.age_s(entry.last_ns) < (LASTING_S if lasts and any(subject) else RECENT_S):
            yield number, entry


def _with_lines(frame: Frame, symptom: Symptom, current: list[tuple[int, LogEntry]]) -> Symptom:
    word = symptom.kind.partition("-")[0]
    layer = _LAYERS.get(word, word)
    if not (candidates := [each for each in current if each[1].kind in _BEAR_ON.get(layer, ())]):
        return symptom
    names = (*symptom.victims, symptom.culprit, *symptom.culprits)
    vm_keys = {key for key in map(key_of, names) if key}
    stores, links = _stores_of(frame, symptom), _links_of(frame, symptom) if layer == "net" else ()
    said = " ".join((symptom.summary, *symptom.evidence))
    lines: dict[str, str] = {}
    for number, entry in candidates:
        row = frame.kernel_messages.row(number)
        is_related = (
            entry.vm in vm_keys
            or not stores.isdisjoint(row.store_keys)
            or row.link in links
            or not {row.link, row.device, entry.master}.isdisjoint(symptom.cause.split()[1:])
            or _concerns_the_host(entry, layer)
        )
        if is_related and row.text not in said:
            lines.setdefault(row.text, _sentence(row))
    return symptom._replace(evidence=(*symptom.evidence, *list(lines.values())[:MAX_LINES]))


def _concerns_the_host(entry: LogEntry, layer: str) -> bool:
    if entry.oom:
        return layer == "memory" and entry.oom.scope != "cgroup"
    if entry.kind == log.TABLE_FULL:
        return "in netns" not in entry.text
    return entry.kind in (log.NO_MEMORY, log.LOCKUP, log.HARDWARE)


def _stores_of(frame: Frame, symptom: Symptom) -> set[str]:
    """Those below the disk that suffers, or else below any disk of a victim."""
    topology, victims = frame.store_tables.topology, set(symptom.victim_keys)
    disks = [symptom.disk] if symptom.disk else [d for d in topology.places if d[0] in victims]
    below = {key for d in disks if d in topology.places for key in topology.places[d].stores}
    return below | {key for key in topology.users if symptom.cause.endswith(f" {key}")}


def _links_of(frame: Frame, symptom: Symptom) -> set[str]:
    victims = set(symptom.victim_keys)
    taps = [nic.name for nic in frame.vm_nics if nic.key[0] in victims]
    return {*taps, *(hop.name for tap in taps for hop in frame.topology.path(tap))}


def _sentence(row: KernelRow) -> str:
    times = f"{row.count:,} times, last " if row.count > 1 else ""
    return f"The kernel logged {times}{format_duration(row.age_s)} ago: {row.text}"
