"""The rule for a guest that swaps, or has stopped, because its balloon has taken its memory."""

from collections.abc import Iterator
from typing import NamedTuple

from vmtop.diagnosis import wording
from vmtop.diagnosis.advice import memory as remedies
from vmtop.diagnosis.memory.losses import HARMLESS_PCT, SEVERE_PCT
from vmtop.diagnosis.memory.shortage import STALLED, SWAPPING
from vmtop.diagnosis.wording import ms, rate, size
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.model.vms.health import age_s, overdue_report
from vmtop.model.vms.rows import VmRow

BALLOONED_SHARE = 0.1  # A guest that swaps with nearly all of its memory is simply too small.
SWAPPED_BYTES_PER_S = 1 << 20
EXHAUSTED_SHARE = 0.05  # Of its memory. A Linux guest that swaps reports 2 to 3% as available.


class _Harm(NamedTuple):
    kind: str
    share: float  # Of the guest's time.
    what: str
    evidence: tuple[str, ...]
    more_advice: str = ""


def squeezed_guests(frame: Frame) -> Iterator[Symptom]:
    """Only the guest's own report tells swapping from other I/O, and a hang from idleness."""
    keys = {
        key
        for key, each in frame.spans.monitors.items()
        if each.monitor.guest_swap or each.monitor.overdue_report
    }
    for vm in (vm for vm in frame.vms if vm.key in keys) if keys else ():
        held, whole = frame.memory_of(vm).ballooned_bytes or 0, vm.memory_bytes or 0
        harm = _swapping(frame, vm) if vm.ios_per_s else _stopped(frame, vm, whole - held)
        if harm and held > whole * BALLOONED_SHARE:
            advice = remedies.deflate(vm, held)
            yield Symptom(
                kind=harm.kind,
                cause=f"balloon {vm.key}",
                severity=wording.severity(100 * harm.share >= SEVERE_PCT),
                harm=harm.share,
                victims=(vm.name,),
                culprit=None,
                summary=f"{vm.name} {harm.what}. Its balloon leaves it only {size(whole - held)} "
                f"of {size(whole)}.",
                evidence=(
                    *harm.evidence,
                    f"The host has {size(frame.host_memory[0].available_bytes)} available",
                ),
            ).advised(advice._replace(text=advice.text + harm.more_advice))


def _swapping(frame: Frame, vm: VmRow) -> _Harm | None:
    swapped = frame.memory_of(vm).guest_swap_in_bytes_per_s or 0
    waited = min((vm.ios_per_s or 0) * (vm.await_ms or 0) / 1000, 1)
    share = waited * min(2 * swapped / max(vm.io_bytes_per_s or 0, 1), 1)  # In, and out again.
    if swapped < SWAPPED_BYTES_PER_S or 100 * share < HARMLESS_PCT:
        return None
    evidence = (f"{vm.name}: {rate(vm.ios_per_s)} IOPS, await {ms(vm.await_ms)}",)
    return _Harm(SWAPPING, share, f"reads {size(swapped)}/s from its own swap", evidence)


def _stopped(frame: Frame, vm: VmRow, left_bytes: int) -> _Harm | None:
    """A guest that cannot swap fast enough kills its programs, and may panic or deadlock."""
    report = overdue_report(frame.spans, vm)
    if report is None or report.available_bytes is None or report.total_bytes is None:
        return None
    taken_since = max(report.total_bytes - left_bytes, 0)  # At least.
    is_exhausted = report.available_bytes - taken_since < (vm.memory_bytes or 0) * EXHAUSTED_SHARE
    if vm.tx_bytes_per_s or vm.blocked_in or not is_exhausted:
        return None
    evidence = (
        wording.unreported(age_s(report, frame.sample), report.period_s),
        f"It then had {size(report.available_bytes)} of {size(report.total_bytes)} available",
    )
    advice = " If it stays stopped, its kernel has panicked and needs a reset."
    return _Harm(STALLED, 1, "ran out of memory and has stopped", evidence, advice)
