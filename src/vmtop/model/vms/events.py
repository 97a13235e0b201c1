"""Events for VMs between two samples."""

from collections.abc import Iterator

from vmtop.model.events import CRITICAL, INFO, WARNING, EventRow, changed, pairs, vm_name
from vmtop.model.vms.states import DEAD_STATES, is_migrating, state_reason
from vmtop.sample.core import OK, Sample
from vmtop.sample.monitor import LIBVIRT, MIGRATION, QMP, Monitor
from vmtop.sample.resources import RESOURCES
from vmtop.sample.vms import THREADS, VMS, Drive

VmEvent = tuple[str, str, str]  # Its kind, the text after the VM's name, and its severity.


def vm_events(old: Sample, new: Sample) -> Iterator[EventRow]:
    yield from _starts_and_exits(old, new)
    if threads := changed(THREADS, old, new):
        for key, now in threads[1].vms.items():
            if (was := threads[0].vms.get(key)) is None:
                continue
            if (was.state == "T") != (stopped := now.state == "T"):
                text = "was stopped by a signal" if stopped else "was continued"
                yield from _events_of(new, key, ("vm-state", text, CRITICAL if stopped else INFO))
            if was.vcpus and now.vcpus and len(was.vcpus) != len(now.vcpus):
                text = f"went from {len(was.vcpus)} to {len(now.vcpus)} vCPUs"
                yield from _events_of(new, key, ("vcpus", text, INFO))
    for before, after in filter(None, (changed(source, old, new) for source in (QMP, LIBVIRT))):
        for key, monitor in after.vms.items():
            earlier = before.vms.get(key)
            if earlier and earlier.state and earlier != monitor:
                yield from _events_of(new, key, *_state(earlier, monitor), *_jobs(earlier, monitor))
                yield from _events_of(new, key, *_memory(earlier, monitor))
                if earlier.drives != monitor.drives:
                    yield from _events_of(new, key, *_drives(earlier, monitor))


def _events_of(sample: Sample, key: str, *changes: VmEvent) -> Iterator[EventRow]:
    if changes and (name := vm_name(sample, key)):
        for kind, text, severity in changes:
            yield EventRow(kind, f"{name} {text}", severity, name)


def _starts_and_exits(old: Sample, new: Sample) -> Iterator[EventRow]:
    monitors = [data.vms for source in (QMP, LIBVIRT) if (data := old.reading(source).data)]
    vms = changed(VMS, old, new)
    for key, was, now in pairs(vms[0].vms, vms[1].vms) if vms else ():
        if now and not was:
            yield EventRow("vm-started", f"{now.name} started", INFO, now.name)
        elif was and not now:
            last = next((each[key] for each in monitors if key in each), None)
            if last and (is_migrating(last) or last.state == "postmigrate"):
                yield EventRow("vm-ended", f"{was.name} ended here on migrating", INFO, was.name)
            else:
                yield EventRow("vm-ended", f"{was.name} ended", WARNING, was.name)
    found = changed(RESOURCES, old, new)
    for _, left, came in pairs(found[0].containers, found[1].containers) if found else ():
        if not (left and came) and (container := left or came):
            yield EventRow(
                "container", f"Container {container.name} {'started' if came else 'ended'}"
            )


def _state(was: Monitor, now: Monitor) -> Iterator[VmEvent]:
    if now.state and was.state != now.state:
        severity = CRITICAL if now.state in DEAD_STATES else WARNING
        reason = f": {why}" if (why := state_reason(now)) else ""
        text = f"went from {was.state} to {now.state}{reason}"
        yield "vm-state", text, INFO if now.state == "running" else severity


def _memory(was: Monitor, now: Monitor) -> Iterator[VmEvent]:
    if was.memory_bytes and now.memory_bytes and was.memory_bytes != now.memory_bytes:
        old_mib, new_mib = was.memory_bytes >> 20, now.memory_bytes >> 20
        yield "vm-memory", f"went from {old_mib:,} to {new_mib:,} MiB of memory", INFO


def _jobs(was: Monitor, now: Monitor) -> Iterator[VmEvent]:
    for name, old, new in pairs(was.jobs, now.jobs) if now.status == OK else ():
        job = new or old
        if job is None or (old and new and (old.kind, old.status) == (new.kind, new.status)):
            continue
        status = new.status if new else "ended"
        severity = WARNING if status in ("failed", "cancelled") else INFO
        if job.kind == MIGRATION:
            yield MIGRATION, f"migration: {status}", severity
        else:
            yield "job", f"{job.kind} of {name}: {status}", severity


def _drives(was: Monitor, now: Monitor) -> Iterator[VmEvent]:
    for name, old, new in pairs(was.drives, now.drives):
        if old and new:
            yield from _drive(name, old, new)
        else:
            yield "vm-disk", f"{'got' if new else 'lost'} disk {name}", INFO


def _drive(name: str, old: Drive, new: Drive) -> Iterator[VmEvent]:
    if old.backing is None and new.effective_cache_mode:  # Only the command line was known.
        return
    both_chains = old.backing is not None and new.backing is not None
    if old.file != new.file and both_chains and len(new.backing or ()) > len(old.backing or ()):
        yield "snapshot", f"got an external snapshot: {name} now writes to {new.file}", INFO
    elif old.file != new.file:
        yield "vm-disk", f"disk {name} is now {new.file or 'on another image'}", INFO
    elif old.snapshots is not None and new.snapshots is not None:
        for snapshot, had, has in pairs(*({n: n for n in d.snapshots or ()} for d in (old, new))):
            if not (had and has):
                yield "snapshot", f"{'got' if has else 'lost'} snapshot {snapshot} of {name}", INFO
    modes = old.effective_cache_mode, new.effective_cache_mode
    if all(modes) and modes[0] != modes[1]:
        yield "vm-disk", f"disk {name} is now in cache mode {new.effective_cache_mode}", INFO
    if old.limits != new.limits:
        limits = ", ".join(f"{kind} {limit:,}" for kind, limit in (new.limits or {}).items())
        yield (
            "vm-disk",
            f"disk {name} now has {f'the limit {limits}' if limits else 'no limit'}",
            INFO,
        )
