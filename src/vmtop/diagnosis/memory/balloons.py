"""The rules for a guest that swaps, or has stopped, because its balloon has taken its memory."""

from collections.abc import Iterator

from vmtop.diagnosis import wording
from vmtop.diagnosis.advice import memory as remedies
from vmtop.diagnosis.memory.losses import HARMLESS_PCT, SEVERE_PCT
from vmtop.diagnosis.memory.shortage import STALLED, SWAPPING
from vmtop.diagnosis.wording import ms, rate, size
from vmtop.model.events import CRITICAL
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.model.vms.health import age_s, overdue_report

BALLOONED_SHARE = 0.1  # A guest that swaps with nearly all of its memory is simply too small.
SWAPPED_BYTES_PER_S = 1 << 20
EXHAUSTED_SHARE = 0.05  # Of its memory. A Linux guest that swaps reports 2 to 3% as available.


def squeezed_guests(frame: Frame) -> Iterator[Symptom]:
    """Only the guest's own report tells swapping from other I/O."""
    keys = {key for key, each in frame.spans.monitors.items() if each.monitor.guest_swap}
    for vm in (vm for vm in frame.vms if vm.key in keys and vm.ios_per_s) if keys else ():
        row, whole = frame.memory_of(vm), vm.memory_bytes or 0
        held, swapped = row.ballooned_bytes or 0, row.guest_swap_in_bytes_per_s or 0
        waited = min((vm.ios_per_s or 0) * (vm.await_ms or 0) / 1000, 1)
        share = waited * min(2 * swapped / max(vm.io_bytes_per_s or 0, 1), 1)  # In, and out again.
        if (
            held > whole * BALLOONED_SHARE
            and swapped >= SWAPPED_BYTES_PER_S
            and 100 * share >= HARMLESS_PCT
        ):
            yield Symptom(
                kind=SWAPPING,
                cause=f"balloon {vm.key}",
                severity=wording.severity(100 * share >= SEVERE_PCT),
                harm=share,
                victims=(vm.name,),
                culprit=None,
                summary=f"{vm.name} reads {size(swapped)}/s from its own swap. Its balloon leaves "
                f"it only {size(whole - held)} of {size(whole)}.",
                evidence=(
                    f"{vm.name}: {rate(vm.ios_per_s)} IOPS, await {ms(vm.await_ms)}",
                    f"The host has {size(frame.host_memory[0].available_bytes)} available",
                ),
            ).advised(remedies.deflate(vm, held))


def stopped_guests(frame: Frame) -> Iterator[Symptom]:
    """A guest that cannot swap fast enough kills its programs, and may panic or deadlock."""
    keys = {key for key, each in frame.spans.monitors.items() if each.monitor.overdue_report}
    for vm in (vm for vm in frame.vms if vm.key in keys) if keys else ():
        report = overdue_report(frame.spans, vm)
        if report is None or report.available_bytes is None or report.total_bytes is None:
            continue
        if vm.ios_per_s or vm.tx_bytes_per_s or vm.blocked_in:
            continue
        held, whole = frame.memory_of(vm).ballooned_bytes or 0, vm.memory_bytes or 0
        taken_since = max(report.total_bytes - (whole - held), 0)  # At least.
        is_exhausted = report.available_bytes - taken_since < whole * EXHAUSTED_SHARE
        if is_exhausted and held > whole * BALLOONED_SHARE:
            advice = remedies.deflate(vm, held)
            text = f"{advice.text} If it stays stopped, its kernel has panicked and needs a reset."
            yield Symptom(
                kind=STALLED,
                cause=f"balloon {vm.key}",
                severity=CRITICAL,
                harm=1,
                victims=(vm.name,),
                culprit=None,
                summary=f"{vm.name} ran out of memory and has stopped. Its balloon leaves it only "
                f"{size(whole - held)} of {size(whole)}.",
                evidence=(
                    wording.unreported(age_s(report, frame.sample), report.period_s),
                    f"It then had {size(report.available_bytes)} of {size(report.total_bytes)} available",
                    f"The host has {size(frame.host_memory[0].available_bytes)} available",
                ),
            ).advised(advice._replace(text=text))
