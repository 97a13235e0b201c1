"""The rule for a guest that swaps because its balloon has taken its memory."""

from collections.abc import Iterator

from vmtop.diagnosis import wording
from vmtop.diagnosis.advice import memory as remedies
from vmtop.diagnosis.memory.losses import HARMLESS_PCT, SEVERE_PCT
from vmtop.diagnosis.memory.shortage import SWAPPING
from vmtop.diagnosis.wording import ms, rate, size
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame

BALLOONED_SHARE = 0.1  # A guest that swaps with nearly all of its memory is simply too small.
SWAPPED_BYTES_PER_S = 1 << 20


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
