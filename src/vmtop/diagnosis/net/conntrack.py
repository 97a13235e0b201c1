"""The rule for a full connection tracking table."""

from collections.abc import Iterator

from vmtop.diagnosis.net.nics import by_use, running_nics, vms_of
from vmtop.diagnosis.wording import others, pct, rate
from vmtop.model.events import CRITICAL, INFO, WARNING
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.model.net.index import OVS_KIND
from vmtop.model.net.links import NicRow
from vmtop.sample.net import CONNTRACK

# Conntrack also drops packets for other reasons, so drops count only in a table that is nearly full,
# or that evicts: it was then full at some time in the interval.
NEARLY_FULL_PCT, FULL_PCT = 90, 99
ONE_WAY = 10  # A VM that sends this many times what it receives may be scanning or flooding.


def full_table(frame: Frame) -> Iterator[Symptom]:
    """No counter says whose connections fill it, and the table is never read: there is no culprit."""
    stack = frame.net_stack[0]
    dropped, evicted = stack.conntrack_drops_per_s, stack.conntrack_early_drops_per_s
    fill_pct = stack.conntrack_pct or 0
    if not (stack.conntrack_max and fill_pct and (fill_pct >= NEARLY_FULL_PCT or evicted)):
        return
    nics = by_use(frame, (nic for nic in running_nics(frame) if _is_tracked(frame, nic)))
    floods = [nic for nic in nics if _is_one_way(nic, (dropped or 0) + (evicted or 0))]
    victims = vms_of(sorted(nics, key=lambda nic: (not nic.bytes_per_s, nic in floods)))
    whose = f"{victims[0]}'s new connections" if victims else "New connections"
    if dropped:
        severity, harm = CRITICAL, 0.8
        summary = f"{whose} fail: the conntrack table is full, and drops {rate(dropped)} packets a second."
    elif evicted or fill_pct >= FULL_PCT:
        severity, harm = WARNING, 0.4
        summary = f"{whose} may fail: the conntrack table is full."
    else:
        severity, harm, victims = INFO, 0, ()
        summary = (
            f"The conntrack table is {pct(fill_pct)} full. Once it is full, new connections fail."
        )
    setting = "sysctl -w net.netfilter.nf_conntrack_max"
    yield Symptom(
        kind="net-conntrack-full",
        # A standing `info` would join bursts of drops into one long symptom, and outvote them.
        cause="conntrack fill" if severity == INFO else "conntrack",
        severity=severity,
        harm=harm,
        victims=victims,
        culprit=None,
        summary=summary + others(victims),
        evidence=(
            f"It holds {stack.conntrack_entries:,} of {stack.conntrack_max:,} connections",
            *([f"It evicts {rate(evicted)} unanswered ones a second"] if evicted else []),
            *(["Its drops are unknown"] if dropped is None else []),
            *(
                f"{nic.vm} sends {rate(nic.tx_packets_per_s)} packets a second, and gets few answers"
                for nic in floods[:3]
            ),
        ),
        advice="Raise the limit; an entry takes about 300 bytes. conntrack -L shows whose they are.",
        command=f"{setting}={2 * stack.conntrack_max}",
        undo=f"{setting}={stack.conntrack_max}",
    )


def _is_tracked(frame: Frame, nic: NicRow) -> bool:
    """A macvtap bypasses netfilter, and so does a bridge with an uplink unless it is told not to."""
    conntrack, topology = frame.spans.latest(CONNTRACK), frame.topology
    if nic.macvtap:
        return False
    if conntrack and conntrack.tracks_bridges is not False:
        return True
    hops = topology.whole_path(nic.name)
    in_ovs = any(hop.vlans is not None or topology.kind(hop.name) == OVS_KIND for hop in hops)
    return in_ovs or not hops or topology.kind(hops[-1].name) in ("tun", "bridge")


def _is_one_way(nic: NicRow, refused_per_s: float) -> bool:
    sent = nic.tx_packets_per_s or 0
    return sent >= max(100, refused_per_s / 2, ONE_WAY * (nic.rx_packets_per_s or 0))
