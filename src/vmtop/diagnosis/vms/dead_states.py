"""Rules for guests that QEMU has stopped for good, while its process lives on."""

from collections.abc import Iterator

from vmtop.diagnosis.advice import managers
from vmtop.model.events import CRITICAL
from vmtop.model.findings import Advice, Symptom
from vmtop.model.frame import Frame
from vmtop.model.vms.rows import VmRow

DEAD, HALTED = "guest-dead", "guest-halted"
_STATES = {
    "guest-panicked": ("its kernel has panicked", "Its console shows why."),
    "internal-error": ("KVM could not go on running it", "QEMU's log has its registers."),
    "watchdog": ("it hung, and its watchdog paused it", "Its console may show why."),
}
# libvirt has no state for an internal error. It only sees that QEMU has stopped the guest.
_LIBVIRT_PAUSES = {
    "unknown": "QEMU has stopped it unasked, as it does after an internal error of KVM",
    "post-copy failed": "its post-copy migration broke off, and its memory is on two hosts",
}


def dead_guests(frame: Frame) -> Iterator[Symptom]:
    for vm in frame.vms:
        if vm.state in _STATES:
            why, where = _STATES[vm.state or ""]
            advice = f"{where} Keep that, then reset the guest. What is in its memory is lost."
            symptom = _symptom(DEAD, vm, f"{vm.name} is dead: {why} ({vm.state}).")
            yield symptom.advised(Advice(advice, managers.reboot(vm) or managers.qemu_log(vm)))
        elif vm.state == "paused" and (pause := _LIBVIRT_PAUSES.get(vm.state_reason or "")):
            symptom = _symptom(HALTED, vm, f"{vm.name} stands still: {pause}.")
            advice = "Read QEMU's log before you resume or reset the guest."
            yield symptom.advised(Advice(advice, managers.qemu_log(vm)))


def _symptom(kind: str, vm: VmRow, summary: str) -> Symptom:
    evidence = (
        f"Its state over {vm.monitor} is {vm.state}",
        f"Its process {vm.pid} lives, but runs no guest code",
    )
    return Symptom(kind, f"dead {vm.key}", CRITICAL, 1, (vm.name,), None, summary, evidence)
