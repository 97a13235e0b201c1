"""Which of a VM's exits are accesses to a device's registers, and which are page faults."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from vmtop.model.kvm.devices import IN_KERNEL, LOCAL_APIC, device_at_address
from vmtop.sample.exits import ARM64_ABORT, FAULTS_OR_MMIO, ONLY_MMIO, REMAINDER, PciRegion

USER_WEIGHT = 10  # An access that QEMU handles costs about this many that KVM handles.


class Mmio(NamedTuple):
    per_s: float
    user_per_s: float  # The part that QEMU handles.
    address: str | None
    device: str | None


def split_mmio(
    reasons: Mapping[str, float],
    addresses: Mapping[str, float],
    user_per_s: float,
    regions: Sequence[PciRegion],
) -> dict[str, Mmio]:
    """The MMIO among the exits of each reason that may have some. All arguments are rates.

    AMD and arm64 have one reason for both. There, only KVM's events tell how many are MMIO.
    """
    found = {why: rate for why, rate in reasons.items() if why in ONLY_MMIO}
    accesses_per_s = max(sum(addresses.values()), user_per_s)
    # One exit can make several accesses, so a small excess means nothing.
    left_per_s = accesses_per_s - sum(found.values())
    left_per_s = left_per_s if left_per_s > accesses_per_s / 2 else 0.0
    for why in (*FAULTS_OR_MMIO, REMAINDER):
        if why in reasons and (left_per_s or why != REMAINDER):
            found[why] = min(reasons[why], left_per_s)
            left_per_s -= found[why]
    if not found:
        return {}
    devices = {a: device_at_address(a, ARM64_ABORT in reasons, regions) for a in addresses}

    def busiest(wanted: Callable[[str | None], bool]) -> str | None:
        return _busiest({a: rate for a, rate in addresses.items() if wanted(devices[a])})

    split = {}
    for why, per_s in found.items():
        user = per_s if why == "mmio" else min(per_s, user_per_s)
        if why == "APIC_ACCESS":
            split[why] = Mmio(per_s, 0.0, busiest(lambda name: name == LOCAL_APIC), LOCAL_APIC)
            continue
        if why in ("mmio_kernel", REMAINDER):
            user, address = 0.0, busiest(lambda name: name in IN_KERNEL)
        elif user * USER_WEIGHT > per_s:
            address = busiest(lambda name: name not in IN_KERNEL)
        else:
            address = busiest(lambda name: name != LOCAL_APIC or "APIC_ACCESS" not in reasons)
        address = (address or busiest(lambda _: True)) if per_s else None
        split[why] = Mmio(per_s, user, address, devices.get(address or ""))
    return split


def _busiest(addresses: Mapping[str, float]) -> str | None:
    """The busiest address in the busiest page, because a driver uses several registers."""
    if not addresses:
        return None
    pages = Counter[str]()
    for address, rate in addresses.items():
        pages[address[:-3]] += round(rate)
    return max(addresses, key=lambda a: (pages[a[:-3]], addresses[a]))
