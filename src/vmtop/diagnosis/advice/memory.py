"""What to do about memory, in the terms of the VM's manager or of systemd."""

import os

from vmtop.diagnosis import wording
from vmtop.diagnosis.advice.managers import proxmox_id
from vmtop.diagnosis.advice.targets import pause, set_property, unit_at
from vmtop.diagnosis.memory.takers import Taker
from vmtop.diagnosis.wording import quote, size
from vmtop.model.findings import Advice
from vmtop.model.frame import Frame
from vmtop.model.memory.limits import MemoryLimitRow
from vmtop.model.vms.rows import VmRow

MIB = 1 << 20
QEMU_SHARE, QEMU_BYTES = 0.05, 128 * MIB  # What QEMU and the kernel need beside a guest's memory.
LOOK = "vmtop dump memory_holders host_memory -n 3"
_DEFRAG = "/sys/kernel/mm/transparent_hugepage/defrag"


def raise_limit(frame: Frame, limit: MemoryLimitRow, vm: VmRow, taken_bytes: int) -> Advice:
    """`taken_bytes` is what a program holds under the limit beside the VMs."""
    old = limit.lowest_bytes or 0
    is_high = old == limit.high_bytes
    guests = sum(each.memory_bytes or 0 for each in frame.vms if each.key in limit.vm_keys)
    wanted = guests * (1 + QEMU_SHARE) + QEMU_BYTES + taken_bytes
    new = int(max(wanted, old * 1.25, (limit.used_bytes or 0) * 1.1)) // MIB * MIB + MIB
    if is_high and limit.max_bytes and new > limit.max_bytes:
        # At memory.max, a cgroup that cannot reclaim has a process killed.
        commands = _set(limit, vm, max=new + new // 8 // MIB * MIB, high=new)
        undo = _set(limit, vm, high=old, max=limit.max_bytes)
    elif not is_high and limit.high_bytes:
        commands = _set(limit, vm, max=new, high=max(new, limit.high_bytes))
        undo = _set(limit, vm, high=limit.high_bytes, max=old)
    elif limit.with_swap_bytes:  # Version 1 keeps it at or above the limit on memory alone.
        commands = _set(limit, vm, memsw=limit.with_swap_bytes + new - old, max=new)
        undo = _set(limit, vm, max=old, memsw=limit.with_swap_bytes)
    else:
        name = "high" if is_high else "max"
        commands, undo = _set(limit, vm, **{name: new}), _set(limit, vm, **{name: old})
    available = frame.host_memory[0].available_bytes
    text = f"Raise the limit to {size(new)}."
    if available is not None and available < new - old:
        text += f" The host has only {size(available)} available, so first move a VM away."
    return Advice(text, commands, undo)


def _set(limit: MemoryLimitRow, vm: VmRow, **sizes: int) -> str:
    """systemd and libvirt would overwrite a value that was written behind their backs."""
    if limit.is_v2 and (unit := unit_at(limit.cgroup)):
        return set_property(unit, *(f"Memory{name.title()}={n}" for name, n in sizes.items()))
    if limit.is_v2 and os.path.basename(limit.key) == "libvirt":
        options = {"max": "--hard-limit", "high": "--soft-limit"}
        settings = " ".join(f"{options[name]} {value >> 10}" for name, value in sizes.items())
        if command := wording.virsh(vm, "memtune", f"--live {settings}"):
            return command
    files = {"max": "limit_in_bytes", "memsw": "memsw.limit_in_bytes"}
    paths = {name: f"{limit.key}/memory.{name if limit.is_v2 else files[name]}" for name in sizes}
    return " && ".join(f"echo {value} > {quote(paths[name])}" for name, value in sizes.items())


def hold_back(frame: Frame, culprit: Taker) -> Advice:
    """For a host that is short of memory."""
    name, host = culprit.name, frame.system[0]
    if vm := frame.vm_of(name):
        held = frame.memory_of(vm).ballooned_bytes  # None if it has no balloon.
        now = _left(vm, held or 0)
        new = max(now - (culprit.taken_bytes or now // 4), now // 2)
        if held is not None and (command := set_balloon(vm, new)):
            text = f"Move {name} to another host, or take memory back with its balloon."
            text += " A guest that is left too little swaps, or kills its programs."
            return Advice(text, command, set_balloon(vm, now))
        return Advice(f"Move {name} or another VM to another host.", LOOK)
    pid = culprit.largest.pid
    more = (
        f" It is one of {culprit.processes} processes of that name."
        if culprit.processes > 1
        else ""
    )
    half = culprit.largest.size_bytes / 2
    if culprit.largest.locked_bytes >= half:
        why = "Its memory is locked"
    elif (host.swap_bytes or 0) - (host.swap_used_bytes or 0) < half:
        why = "Swap has no room for it"
    else:
        text = f"If {name} can wait, pause it, so that its pages are swapped out instead.{more}"
        return pause(text, pid)
    return Advice(f"If {name} can go, end it, which is final. {why}.{more}", f"kill {pid}")


def _left(vm: VmRow, ballooned_bytes: int) -> int:
    return (vm.memory_bytes or 0) - ballooned_bytes


def deflate(vm: VmRow, ballooned_bytes: int) -> Advice:
    text = "Give its memory back, if the host has room."
    if proxmox_id(vm):
        text += (
            " pvestatd shrinks it again while the host is over 80% full, unless its shares are 0."
        )
    if command := set_balloon(vm, vm.memory_bytes or 0):
        return Advice(text, command, set_balloon(vm, _left(vm, ballooned_bytes)))
    look = f"vmtop dump vm_memory -n 3 --vm={quote(vm.name)}"
    return Advice(f"{text} QMP's balloon command does that.", look)


def set_balloon(vm: VmRow, size_bytes: int) -> str:
    """The command that leaves the guest so much, or "" if its manager has none."""
    if number := proxmox_id(vm):
        return f"pvesh create /nodes/localhost/qemu/{number}/monitor --command 'balloon {size_bytes // MIB}'"
    return wording.virsh(vm, "setmem", f"--live --size {size_bytes >> 10}")


def defer_compaction(setting: str | None) -> Advice:
    if setting not in ("always", "madvise", "defer+madvise"):
        return Advice("Free memory on the host, so that huge pages are easier to make.", LOOK)
    text = "Let faults take small pages when no huge page is free."
    return Advice(text, f"echo defer > {_DEFRAG}", f"echo {setting} > {_DEFRAG}")
