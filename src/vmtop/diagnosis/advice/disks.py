"""How to slow a disk's neighbour down, and how to raise a disk's own limit."""

import re

from vmtop.diagnosis.advice import targets
from vmtop.diagnosis.advice.managers import qm
from vmtop.diagnosis.advice.targets import Target, cgroup_file, set_property
from vmtop.diagnosis.wording import quote, size, virsh
from vmtop.model.findings import Advice
from vmtop.model.frame import Frame
from vmtop.model.storage.disks import DiskRow
from vmtop.model.storage.drive_setup import QEMU, LimitRow
from vmtop.model.storage.drives import DriveRow
from vmtop.model.stores import local
from vmtop.model.stores.topology import DiskKey
from vmtop.model.vms.rows import VmRow
from vmtop.sample.controls import ControlGroup
from vmtop.sample.disks import DISKSTATS
from vmtop.sample.labels import name_of
from vmtop.sample.resources import RESOURCES

LEFT_SHARE = 0.25  # A limit leaves the culprit this share of what it moves now.
LEAST_BYTES_PER_S = 64 << 10
_RESYNC = re.compile(r"(md\d+)_(resync|reshape|recover\w*)")
_PROXMOX_DRIVE = re.compile(r"(?:drive-)?((?:scsi|virtio|sata|ide)\d+)")
# A kind of limit, as Proxmox, cgroup v2 and systemd call it.
_PROXMOX = {"bps": "mbps", "read_bps": "mbps_rd", "write_bps": "mbps_wr"}
_PROXMOX |= {"iops": "iops", "read_iops": "iops_rd", "write_iops": "iops_wr"}
_IO_MAX = {"read_bps": "rbps", "write_bps": "wbps", "read_iops": "riops", "write_iops": "wiops"}
_SYSTEMD = {"read_bps": "IOReadBandwidthMax", "write_bps": "IOWriteBandwidthMax"}
_SYSTEMD |= {"read_iops": "IOReadIOPSMax", "write_iops": "IOWriteIOPSMax"}
_BOTH_WAYS = "read_bps", "write_bps"


def slow_down(frame: Frame, name: str, drive: DriveRow | None, disk: DiskRow | None) -> Advice:
    """`drive` is the culprit's busiest disk on the store, if it is a VM."""
    if resync := _RESYNC.fullmatch(name):
        return _slow_resync(resync[1], _left(None, disk))
    if (vm := frame.vm_of(name)) is None:
        target = targets.heaviest(frame, name, disk) if disk else None
        if disk is None or target is None:
            return targets.find(name, f"Slow {name} down.")
        return _slow_program(frame, name, target, disk)
    limit = _left(drive.bytes_per_s if drive else None, disk)
    text = (
        f"Limit {name} to {size(limit)}/s, or move it to another {'device' if disk else 'store'}."
    )
    if drive:
        was = _qemu_limits(frame, drive.key, "bps")
        kinds = ["bps"] if "bps" in was else _BOTH_WAYS  # QEMU refuses a total beside these.
        new = {kind: min(was.get(kind) or limit, limit) for kind in kinds}
        if command := _in_manager(vm, drive.name, new):
            return Advice(text, command, _in_manager(vm, drive.name, was))
    if vm.manager == "incus":
        return _in_incus(frame, vm, text, limit)
    target = targets.of_vm(frame, vm)
    if disk and target and (advice := _in_cgroup(frame, text, target, disk, limit)):
        return advice
    text += " Set the limit in its manager, or with QMP's block_set_io_throttle."
    return Advice(text, f"vmtop dump io_limits -n 1 --vm={quote(name)}")


def _slow_resync(array: str, limit: int) -> Advice:
    """md ignores its maximum speed while it is below its minimum."""
    files = " ".join(f"/sys/block/{array}/md/sync_speed_{end}" for end in ("min", "max"))
    text = f"Let {array} be rebuilt or checked at {size(limit)}/s, which takes longer."
    return Advice(text, *(f"echo {value} | tee {files}" for value in (limit >> 10, "system")))


def _left(bytes_per_s: float | None, disk: DiskRow | None) -> int:
    now = bytes_per_s or (disk and local.bytes_per_s(disk)) or 0
    return max(round(now * LEFT_SHARE), LEAST_BYTES_PER_S)


def _qemu_limits(frame: Frame, disk: DiskKey, unit: str) -> dict[str, int]:
    """The disk's limits of one unit, bps or iops. A total of 0 if it has none."""
    rows = (row for row in frame.io_limits if row.key[:3] == (*disk, QEMU))
    return {row.kind: row.limit for row in rows if row.kind.endswith(unit)} or {unit: 0}


def _in_manager(vm: VmRow, drive: str, limits: dict[str, int]) -> str:
    """A command that replaces all of QEMU's limits of one unit. libvirt removes those that a
    command leaves out."""
    words = {k: (k if "_" in k else f"total_{k}").replace("bps", "bytes") for k in limits}
    options = " ".join(f"--{words[k].replace('_', '-')}-sec {n}" for k, n in limits.items())
    if command := virsh(vm, "blkdeviotune", f"{quote(drive)} --live {options}"):
        return command
    if not (match := _PROXMOX_DRIVE.fullmatch(drive)):
        return ""
    # qm takes only a disk's whole line, with its volume and its other options.
    unit = "mbps" if any(kind.endswith("bps") for kind in limits) else "iops"
    values = {k: f"{n / 2**20:.3f}" if unit == "mbps" else n for k, n in limits.items() if n}
    added = "".join(f",{_PROXMOX[kind]}={value}" for kind, value in values.items())
    # Snapshots follow in [sections].
    script = f"/^[[]/q; s/,{unit}(_rd|_wr)?=[^,]*//g; s/^{match[1]}: //p"
    line = f"$(sed -En '{script}' {quote(f'/etc/pve/qemu-server/{vm.id}.conf')})"
    return qm(vm, "set", f'--{match[1]} "{line}{added}"')


def _in_incus(frame: Frame, vm: VmRow, text: str, limit: int) -> Advice:
    """Only Incus knows its names for a VM's disks. The first is `root` by convention."""
    disk = f"--project={quote(vm.project or 'default')} -- {quote(name_of(vm.name))} root"

    def device(action: str, setting: str) -> str:
        return f"incus config device {action} {disk} {setting}"

    # `override` is needed, and works, only if the disk comes from a profile.
    command = "; ".join(device(action, f"limits.max={limit}B") for action in ("override", "set"))
    # In some versions, `unset` alone leaves the limit of a running VM.
    undo = f"{device('set', 'limits.max=0')} && {device('unset', 'limits.max')}"
    text += " This replaces any limits.max of its root disk."
    if sum(not row.read_only for row in frame.storage_of({vm.key})) > 1:
        text += " If the load is on another of its disks, use that device's name instead of root."
    return Advice(text, command, undo)


def _slow_program(frame: Frame, name: str, target: Target, disk: DiskRow) -> Advice:
    limit = _left(target.bytes_per_s, disk)
    if advice := _in_cgroup(frame, f"Limit {name} to {size(limit)}/s.", target, disk, limit):
        return advice
    has_bfq = target.host.schedulers.get(disk.name) == "bfq"
    if (
        has_bfq
        and _is_unbuffered(frame, name, disk)
        and _others_wait_in_scheduler(frame, name, disk)
    ):
        threads = f"--pid $(ls /proc/{target.pid}/task)"
        text = f"Let {name} use {disk.name} only while nobody else does."
        return Advice(text, f"ionice --class idle {threads}", f"ionice --class none {threads}")
    text = f"No priority or limit can reach {name} here. Pause it, or end it."
    return targets.pause(text, target.pid)


def _others_wait_in_scheduler(frame: Frame, name: str, disk: DiskRow) -> bool:
    """A priority has no effect on a request that waits in the device's own queue."""
    rows = (row for row in frame.disk_users if row.device == disk.name and row.name != name)
    return any((row.queue_ms or 0) > (row.device_ms or 0) for row in rows)


def _is_unbuffered(frame: Frame, name: str, disk: DiskRow) -> bool:
    """Whether the program sends its requests itself. Writeback ignores its priority."""
    return any(row.key == (name, disk.name) for row in frame.disk_users)


def _in_cgroup(frame: Frame, text: str, target: Target, disk: DiskRow, limit: int) -> Advice | None:
    """Needs a cgroup that holds no other VM. Version 1 does not limit writeback."""
    cgroup, stats = target.facts.io, frame.spans.latest(DISKSTATS)
    whole = disk.below if disk.kind == "partition" else disk.name
    if cgroup is None or stats is None or whole not in stats.devices or target.facts.io_limited:
        return None
    is_vm = any(vm.pid == target.pid for vm in frame.vms)
    if not (cgroup.is_v2 or is_vm or _is_unbuffered(frame, target.facts.name, disk)):
        return None
    others = (targets.of_vm(frame, vm) for vm in frame.vms if vm.pid != target.pid)
    paths = [each.facts.io.path for each in others if each and each.facts.io]
    if not paths and any(vm.pid != target.pid for vm in frame.vms):
        return None  # The victim's cgroup has not been read yet, and may be the same.
    number, unit = stats.devices[whole].number, target.unit(cgroup)
    if cgroup.is_v2 and unit and not any(targets.is_within(path, unit.path) for path in paths):
        values = (f"/dev/{whole} {limit}", "")
        settings = ([f"{_SYSTEMD[kind]}={value}" for kind in _BOTH_WAYS] for value in values)
        text += f" This applies to all of {unit.name}."
        return Advice(text, *(set_property(unit.name, *each) for each in settings))
    if cgroup.is_v2:
        path = cgroup.effective
        if any(targets.is_within(each, path) for each in paths) or path == "/":
            return None
        file = cgroup_file(cgroup, path, "io.max")
        return Advice(text, *(f"echo {number} rbps={n} wbps={n} > {file}" for n in (limit, "max")))
    return _in_new_cgroup(text, target.pid, cgroup, f"{number} {limit}")


def _in_new_cgroup(text: str, pid: int, cgroup: ControlGroup, limit: str) -> Advice:
    new = quote(f"{cgroup.top}/limited-{pid}")
    steps = [f"echo {limit} > blkio.throttle.{kind}_device" for kind in _BOTH_WAYS]
    command = f"mkdir {new} && (cd {new} && {' && '.join(steps)} && echo {pid} > cgroup.procs)"
    undo = f"echo {pid} > {cgroup_file(cgroup, cgroup.path, 'cgroup.procs')}; rmdir {new}"
    return Advice(text, command, undo)


def raise_limit(frame: Frame, vm: VmRow, limit: LimitRow) -> Advice:
    text, values = "The device is not at fault. Double the limit.", (2 * limit.limit, limit.limit)
    if limit.set_by == QEMU:
        was = _qemu_limits(frame, limit.key[:2], limit.kind.rpartition("_")[2])
        if command := _in_manager(vm, limit.disk, was | {limit.kind: 2 * limit.limit}):
            return Advice(text, command, _in_manager(vm, limit.disk, was))
        text = "The device is not at fault. Raise the limit with QMP's block_set_io_throttle."
        return Advice(text, f"vmtop dump io_limits -n 1 --vm={quote(vm.name)}")
    target, number = targets.of_vm(frame, vm), _limited_device(frame, vm, limit)
    if not (
        target and number and (cgroup := target.facts.io) and (path := target.facts.io_limited)
    ):
        return Advice(text, f"cat /proc/{vm.pid}/cgroup")
    if not cgroup.is_v2:
        file = cgroup_file(cgroup, path, f"blkio.throttle.{limit.kind}_device")
        return Advice(text, *(f"echo {number} {value} > {file}" for value in values))
    if target.host.has_systemd and (unit := targets.unit_at(path)):
        settings = (f"{_SYSTEMD[limit.kind]}=/dev/block/{number} {value}" for value in values)
        return Advice(text, *(set_property(unit, each) for each in settings))
    file = cgroup_file(cgroup, path, "io.max")
    return Advice(text, *(f"echo {number} {_IO_MAX[limit.kind]}={n} > {file}" for n in values))


def _limited_device(frame: Frame, vm: VmRow, limit: LimitRow) -> str | None:
    resources = frame.spans.latest(RESOURCES)
    placement = resources.vms.get(vm.key) if resources else None
    limits = (placement.io_limits if placement else None) or {}
    return next(
        (number for number, own in limits.items() if own.get(limit.kind) == limit.limit), None
    )
