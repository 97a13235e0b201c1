"""Rules for a QEMU that runs out of file descriptors, or emulates its guest by mistake."""

from collections.abc import Iterator

from vmtop.diagnosis import wording
from vmtop.diagnosis.advice import managers
from vmtop.formatting import name_some
from vmtop.model.events import INFO
from vmtop.model.findings import Advice, Symptom
from vmtop.model.frame import Frame
from vmtop.model.vms.rows import VmRow
from vmtop.sample.health import OPEN_FILES, OpenFiles
from vmtop.sample.host import HOST
from vmtop.sample.vms import BY_DEFAULT, BY_FALLBACK, BY_MANAGER, VMS

FILE_LIMIT, OUT_OF_FILES, EMULATED = "guest-file-limit", "guest-out-of-files", "guest-emulated"
NEAR_SHARE = 0.9  # Of the usual 1,024, this leaves a hundred: a few disks, or a Ceph pool's OSDs.
GROWTH = 4
_WHY_EMULATED = {
    BY_FALLBACK: ("it asked for KVM, and fell back", "Let its user open /dev/kvm"),
    BY_DEFAULT: ("it names no accelerator", "Add -accel kvm"),
    BY_MANAGER: ("its manager has it set so", "Unless that is meant, set it to use KVM"),
}


def few_files_left(frame: Frame) -> Iterator[Symptom]:
    counts = frame.spans.latest(OPEN_FILES)
    near = {
        key: (files, files.soft_limit)
        for key, files in (counts.vms.items() if counts else ())
        if files.soft_limit and files.count >= NEAR_SHARE * files.soft_limit
    }
    for vm in (vm for vm in frame.vms if vm.key in near) if near else ():
        files, limit = near[vm.key]
        is_full = files.count >= limit
        summary = (
            f"{vm.name}'s QEMU has run out of open files, at its limit of {limit:,}."
            if is_full
            else f"{vm.name}'s QEMU has {files.count:,} files open, and may have {limit:,}."
        )
        kinds = sorted(files.kinds.items(), key=lambda each: -each[1])[:3]
        evidence = (
            "At the limit it accepts no monitor or console client, and opens no image or "
            "connection to its storage",
            *([f"By kind: {', '.join(f'{n:,} {kind}' for kind, n in kinds)}"] if kinds else []),
        )
        yield Symptom(
            kind=OUT_OF_FILES if is_full else FILE_LIMIT,
            cause=f"files {vm.key}",
            severity=wording.severity(is_full),
            harm=0.5 if is_full else 0,
            victims=(vm.name,),
            culprit=None,
            summary=summary,
            evidence=evidence,
        ).advised(_raise_limit(vm, files, limit))


def _raise_limit(vm: VmRow, files: OpenFiles, limit: int) -> Advice:
    def command(soft: int, hard: int | None) -> str:
        return f"prlimit --pid {vm.pid} --nofile={soft}:{hard or ''}"

    hard = files.hard_limit
    # Linux refuses more than fs.nr_open, whose default this is.
    wanted = min(max(limit, files.count) * GROWTH, max(hard or 0, 2**20))
    lasting = "max_files in qemu.conf" if managers.is_known_to_virsh(vm) else "LimitNOFILE"
    text = f"Raise the limit, which works at once. For its next start, set {lasting}."
    return Advice(text, command(wanted, hard and max(hard, wanted)), command(limit, hard))


def emulated(frame: Frame) -> Iterator[Symptom]:
    """One symptom for each reason. On a host without KVM, only a VM that asked for it counts."""
    vms, host = frame.sample.reading(VMS).data, frame.sample.reading(HOST).data
    by_reason: dict[str, list[VmRow]] = {}
    has_kvm = bool(host and host.has_kvm) or any(vm.accelerator == "kvm" for vm in frame.vms)
    for vm in (vm for vm in frame.vms if vm.accelerator == "tcg"):
        reason = vms.vms[vm.key].unintended_tcg if vms else ""
        if reason in _WHY_EMULATED and (has_kvm or reason == BY_FALLBACK):
            by_reason.setdefault(reason, []).append(vm)
    for reason, group in by_reason.items():
        vm, (why, remedy) = group[0], _WHY_EMULATED[reason]
        rest = f" So it is with {name_some([each.name for each in group[1:]])}." * (len(group) > 1)
        remedy = remedy if has_kvm else "Enable virtualization in the firmware, and load KVM"
        command = wording.virsh(vm, "edit") if reason == BY_MANAGER else ""
        advice = Advice(f"{remedy}, and restart it.", command or "ls -l /dev/kvm")
        if command := managers.qm(vm, "set", "--kvm 1"):
            advice = Advice(advice.text, command, managers.qm(vm, "set", "--kvm 0"))
        yield Symptom(
            kind=EMULATED,
            cause=f"tcg {reason}",
            severity=INFO,
            harm=0,
            victims=tuple(each.name for each in group),
            culprit=None,
            summary=f"{vm.name} runs under TCG, many times slower than under KVM: {why}.{rest}",
            evidence=(
                f"Process {vm.pid} does not use /dev/kvm",
                f"The host {'has' if has_kvm else 'does not have'} KVM",
            ),
        ).advised(advice)
