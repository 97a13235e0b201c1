"""Whether a VM's packets get through each hop of its path."""

from collections.abc import Sequence

from vmtop.model.net.conflicts import ConflictRow
from vmtop.model.net.cuts import Cut
from vmtop.model.net.paths import HopRow

OK, CUT, LOSSY, DEGRADED, UNKNOWN = "ok", "cut", "lossy", "degraded", "unknown"
Verdict = tuple[str, str | None]


def judge_path(
    hops: Sequence[HopRow], vm_state: str | None, cut: Cut | None, conflicts: Sequence[ConflictRow]
) -> None:
    """Sets the verdict of each hop of one NIC."""
    nic, *links = hops
    nic.verdict, nic.why = _of_nic(nic, vm_state, bool(links), conflicts)
    # An uplink that has left its bridge is no longer a hop.
    names = [hop.name for hop in links]
    cut_at = cut and next(
        (n for n in (cut.link, cut.bridge) if n in names), names[-1] if names else None
    )
    for hop in links:
        is_cut = hop.name == cut_at
        hop.verdict, hop.why = (CUT, str(cut)) if is_cut else _of_link(hop, links[0].mtu)


def _of_nic(
    nic: HopRow, vm_state: str | None, has_path: bool, conflicts: Sequence[ConflictRow]
) -> Verdict:
    if vm_state not in ("running", None):
        return CUT, f"the VM is {vm_state}"
    if nic.state == "down":
        return CUT, nic.detail
    if shared := [each.address for each in conflicts if nic.name in dict(each.holders)]:
        return LOSSY, f"another machine uses {shared[0]} too"
    if not has_path:
        return UNKNOWN, nic.detail or "its tap is not among the host's links"
    if nic.tx_packets_per_s is None or nic.rx_packets_per_s is None:
        return UNKNOWN, "its traffic is unknown"
    if not nic.tx_packets_per_s:
        return UNKNOWN, "it receives, and sends nothing" if nic.rx_packets_per_s else "it is silent"
    return OK, None


def _of_link(hop: HopRow, tap_mtu: int | None) -> Verdict:
    if hop.state in ("down", "no-carrier"):
        return DEGRADED, "it is down" if hop.state == "down" else "it has no carrier"
    if lost := (hop.drops_per_s or 0) + (hop.errors_per_s or 0):
        return (
            LOSSY,
            f"it loses {lost:,.0f} packets a second" if lost >= 1 else "it loses a few packets",
        )
    if hop.mtu and tap_mtu and hop.mtu < tap_mtu:
        return LOSSY, f"its MTU is less than the tap's {tap_mtu}"
    if hop.state is None:
        return UNKNOWN, hop.detail or "its state is unknown"
    return OK, None
