"""How many packets each VM's NIC usually receives, and how many of them its tap loses."""

from collections.abc import Collection

from msgspec.structs import replace

from vmtop.diagnosis.baselines import RECENT_S, SETTLING_UP_S, WATCHED_S
from vmtop.model.diagnosis_state import Baselines, UsualLoss
from vmtop.model.frame import Frame
from vmtop.model.net.links import NicRow
from vmtop.sample.net import NETDEV
from vmtop.sample.vms import VMS

BUSY_PER_S = 200  # A NIC that has never received more keeps its lifetime mean as its baseline.
# A transfer loses some packets while it finds its rate, so the loss that comes with this multiple of the
# usual traffic becomes usual with it.
MORE_TRAFFIC = 2


def unplanned_drops(nic: NicRow) -> float:
    """Those of its qdisc, except what a rate limit drops by design."""
    return (nic.qdisc_drops_per_s or 0) - (nic.limit_drops_per_s or 0)


def usual_loss(baselines: Baselines, frame: Frame, nic: NicRow) -> UsualLoss | None:
    """The mean while the VM was well, or else over its lifetime before this interval."""
    return baselines.losses.get(nic.key) or _lifetime(frame, nic)


def _lifetime(frame: Frame, nic: NicRow) -> UsualLoss | None:
    """A qdisc may be younger than the VM, so what it drops at first counts as usual."""
    vms, span, vm = frame.sample.reading(VMS).data, frame.spans.of(NETDEV), frame.vm_of(nic.vm)
    if nic.macvtap or not (vms and span and span.before and vm and vm.key in vms.vms):
        return None
    counters = span.before.namespaces.get(vms.vms[vm.key].netns, {}).get(nic.name)
    seconds = (vm.uptime_s or 0) - (frame.interval_s or 0)
    if counters is None or seconds < WATCHED_S:
        return None
    passed, dropped = max(counters.tx_packets, 0), max(counters.tx_drops, 0)
    lost_share = dropped / max(passed + dropped, 1)
    lost_share += max(unplanned_drops(nic), 0) / max(nic.rx_packets_per_s or 0, 1)
    return UsualLoss(passed / seconds, min(lost_share, 1))


def learned(baselines: Baselines, frame: Frame, suffering: Collection[str]) -> Baselines:
    """The usual loss falls within a minute, and rises so slowly that a drift does not become usual."""
    if not frame.vm_nics:
        return baselines
    seconds, losses = frame.interval_s or 0, {}
    weight = seconds / (seconds + RECENT_S)
    for nic in frame.vm_nics:
        passed = nic.rx_packets_per_s or 0
        is_followed = passed >= BUSY_PER_S or nic.key in baselines.losses
        if not (is_followed and (usual := usual_loss(baselines, frame, nic))):
            continue
        if passed and nic.key[0] not in suffering:
            dropped = max((nic.device_drops_per_s or 0) + unplanned_drops(nic), 0)
            rise = dropped / (passed + dropped) - usual.lost_share
            is_drift = rise > 0 and passed <= MORE_TRAFFIC * usual.packets_per_s
            usual = UsualLoss(
                usual.packets_per_s + (passed - usual.packets_per_s) * weight,
                usual.lost_share + rise * (seconds / SETTLING_UP_S if is_drift else weight),
            )
        losses[nic.key] = usual
    return replace(baselines, losses=losses)
