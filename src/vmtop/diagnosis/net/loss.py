"""Rules for packets that are dropped at a VM's tap, or in the queue of a link on its path."""

import itertools
from collections.abc import Iterator

from vmtop.diagnosis import wording
from vmtop.diagnosis.net import floods
from vmtop.diagnosis.net.floods import Load
from vmtop.diagnosis.net.nics import lifetime, may_be_paused, nics_through, vms_of
from vmtop.diagnosis.net.usual_loss import MORE_TRAFFIC, unplanned_drops, usual_loss
from vmtop.diagnosis.wording import others, pct, quote, rate
from vmtop.model.diagnosis_state import UsualLoss
from vmtop.model.events import INFO
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.model.net.links import Flow, LinkRow, NicRow

DROPS_PER_S, DROPS_PCT = 10, 1  # No workload tolerates more.
RISEN_PCT, RISE = 0.2, 10  # Less counts if it is that many times the usual loss.
# A guest that loses most of its packets sends few. A qdisc's drops, unlike a tap's, are never those of
# broadcasts to an interface that the guest has left down.
FEW_DROPS_PER_S, MOST_PCT = 2, 50
CHATTER_PER_S = 100  # A LAN's usual broadcasts are fewer.
SHARED_DROPS_PCT = 3  # TCP flows that merely fill a link lose less between them.
FLOOD_PCT = 25  # A sender that loses this much at a rate limit does not back off.
# At this loss TCP spends most of its time in timeouts. A VM's lost time is scaled to it, so that a
# short burst of loss counts for what it costs.
STALLING_PCT = 10
MAX_TAPS, MAX_TRACED = 100, 10  # The worst taps, and those whose senders are looked for.
_FAIR = {"fq", "fq_codel", "fq_pie", "sfq", "cake"}  # They drop from the longest flow.
_CLASSFUL = {"htb", "hfsc", "cbq", "drr", "qfq"}


def _kinds(flow: Flow) -> str:
    return (flow.qdisc or "").partition(", ")[0]


def _can_overflow(flow: Flow) -> bool:
    """netem drops whatever the load."""
    return "netem" not in _kinds(flow).split("+")


def _spares_others(flow: Flow) -> bool:
    """Whether it may drop only the packets of the flow or the class that overloads it."""
    kinds = set(_kinds(flow).split("+"))
    has_classes = bool(kinds & _CLASSFUL) and flow.qdisc_classes != 1
    return _can_overflow(flow) and (has_classes or bool(kinds & _FAIR))


def _is_felt(load: Load, least_pct: float, is_of_a_qdisc: bool) -> bool:
    if load.dropped_packets >= DROPS_PER_S:
        return load.lost_pct >= least_pct
    return is_of_a_qdisc and load.dropped_packets >= FEW_DROPS_PER_S and load.lost_pct >= MOST_PCT


def _has_risen(load: Load, usual: UsualLoss | None) -> bool:
    return usual is not None and load.dropped_packets > RISE * usual.lost_share * load.packets


def _least_pct(load: Load, usual: UsualLoss | None) -> float:
    is_usual_traffic = usual is not None and load.packets <= MORE_TRAFFIC * usual.packets_per_s
    return RISEN_PCT if is_usual_traffic and _has_risen(load, usual) else DROPS_PCT


def _loss(kind: str, cause: str, load: Load, victims: tuple[str, ...], summary: str) -> Symptom:
    return Symptom(
        kind=kind,
        cause=cause,
        severity=wording.severity(load.lost_pct >= STALLING_PCT),
        harm=min(load.lost_pct / STALLING_PCT, 1),
        victims=victims,
        culprit=None,
        summary=summary,
        evidence=(),
    )


def _takes_packets(frame: Frame, nic: NicRow) -> bool:
    """The tap of a paused guest, of a link that is set down, or that is itself down, drops all."""
    vm = frame.vm_of(nic.vm)
    link = None if frame.is_elsewhere(nic) else frame.topology.links.link(nic.name)
    is_down = nic.is_set_down or (link is not None and link.state == "down")
    is_running = vm is not None and vm.state in ("running", None)
    return is_running and not (is_down or may_be_paused(frame, nic.key[0]))


def _senders_to(frame: Frame, nic: NicRow, load: Load) -> tuple[list[NicRow], tuple[str, ...]]:
    """The culprits, or else evidence of where the packets come from."""
    if frame.is_elsewhere(nic) or not (load.passed_packets or nic.device_drops_per_s):
        return [], ()
    senders = floods.neighbours(frame, nic)
    other = floods.sent_by_the_host(frame, nic, load) or floods.sent_from_outside(frame, nic, load)
    if not other and _can_overflow(nic) and (culprits := floods.flooders(load, senders)):
        return culprits, ()
    busiest = max(senders, key=lambda each: each.tx_packets_per_s or 0, default=None)
    facts = [other] if other else []
    if busiest and (sent := busiest.tx_packets_per_s or 0) >= load.dropped_packets / 2:
        facts.append(
            f"Of the VMs on its bridge, {busiest.vm} sends the most: {rate(sent)} packets a second"
        )
    return [], tuple(facts)


def drops(frame: Frame) -> Iterator[Symptom]:
    """Running guests whose tap or its qdisc drops packets."""
    dropping = [nic for nic in frame.vm_nics if nic.device_drops_per_s or nic.qdisc_drops_per_s]
    dropping.sort(key=lambda nic: -(nic.drops_per_s or 0))
    losing = (nic for nic in dropping if _drops(frame, nic, is_traced=False))
    groups = floods.by_storm(frame, itertools.islice(losing, MAX_TAPS))
    for number, nics in enumerate(groups):
        if symptom := _drops(frame, nics[0], is_traced=number < MAX_TRACED):
            yield _of_a_storm(frame, symptom, nics) if vms_of(nics)[1:] else symptom


def _of_a_storm(frame: Frame, symptom: Symptom, nics: list[NicRow]) -> Symptom:
    victims, bridge = vms_of(nics), floods.shared_bridge(frame, nics[0])
    fact = f"{len(nics)} taps on {bridge} get equally many packets, as in a broadcast storm"
    return symptom._replace(
        cause=f"storm {bridge}",
        victims=victims,
        summary=symptom.summary + others(victims),
        evidence=(fact, *symptom.evidence),
    )


def _is_unused(frame: Frame, nic: NicRow) -> bool:
    """A NIC that its guest has never set up drops the broadcasts of its LAN."""
    total = None if nic.macvtap or frame.is_elsewhere(nic) else lifetime(frame, nic.name)
    is_silent = total is not None and not total.rx_packets and not nic.rx_packets_per_s
    return is_silent and (nic.drops_per_s or 0) < CHATTER_PER_S


def _drops(frame: Frame, nic: NicRow, is_traced: bool) -> Symptom | None:
    own, queued = nic.device_drops_per_s or 0, unplanned_drops(nic)
    sends = nic.macvtap and queued > own  # A macvtap's qdisc holds what its guest sends.
    if (passed := nic.tx_packets_per_s if sends else nic.rx_packets_per_s) is None:
        return None
    load = Load(passed, nic.rx_bytes_per_s or 0, max(own, queued) if nic.macvtap else own + queued)
    if not _is_felt(load, RISEN_PCT, queued > own):
        return None
    usual = usual_loss(frame.state_before.baselines, frame, nic)
    if not (_is_felt(load, _least_pct(load, usual), queued > own) and _takes_packets(frame, nic)):
        return None
    if queued > own:
        why = f"the qdisc of {nic.name}, {_kinds(nic)}, drops {rate(queued)} a second."
        fact = f"The qdisc holds {nic.backlog_packets} packets"
        advice = "See why the qdisc drops: it is set to lose packets, or its queue overflows."
        command = f"tc -s qdisc show dev {quote(nic.name)}"
    else:
        takes = "does not take them in time" if passed else "takes none"
        why = f"{nic.name} drops {rate(own)} a second, as the guest {takes}."
        fact = f"Its steal is {pct(vm.steal_pct if (vm := frame.vm_of(nic.vm)) else None)}"
        advice = "See who sends so much. More queues or a longer one may help."
        advice = advice if passed else "See whether the guest runs, and has set its interface up."
        command = f"tcpdump -n -e -c 50 -i {quote(nic.name)}"
    at_limit = max((nic.root_drops_per_s or 0) - queued, 0)
    arriving = load._replace(dropped_packets=load.dropped_packets + at_limit)
    culprits, facts = _senders_to(frame, nic, arriving) if is_traced and not sends else ([], ())
    if usual and _has_risen(load, usual):
        facts += (f"It usually loses {usual.lost_share:.2%}",)
    summary = (
        f"{nic.vm} loses {pct(load.lost_pct)} of the packets {'from' if sends else 'for'} it: {why}"
    )
    symptom = _loss("net-drops", f"drops {nic.key[0]}", load, (nic.vm,), summary)._replace(
        evidence=(
            f"It {'sends' if sends else 'receives'} {rate(passed)} packets a second",
            fact,
            *facts,
        ),
        advice=advice,
        is_brief=load.lost_pct < DROPS_PCT,
        command=command,
    )
    if own > queued and _is_unused(frame, nic):
        return symptom._replace(severity=INFO, harm=0)
    return floods.blamed(frame, symptom, culprits, load)


def flooded_limits(frame: Frame) -> Iterator[Symptom]:
    """Taps whose rate limit is used up by a flood. It is the VM's own load unless a neighbour
    sends it."""
    limited = [n for n in frame.vm_nics if (n.root_drops_per_s or 0) >= DROPS_PER_S]
    limited = [nic for nic in limited if not (nic.macvtap or _drops(frame, nic, is_traced=False))]
    for nic in sorted(limited, key=lambda nic: -(nic.root_drops_per_s or 0))[:MAX_TRACED]:
        load = Load(nic.rx_packets_per_s or 0, nic.rx_bytes_per_s or 0, nic.root_drops_per_s or 0)
        if (
            nic.rx_packets_per_s is None
            or load.lost_pct < FLOOD_PCT
            or not _takes_packets(frame, nic)
        ):
            continue
        culprits, facts = _senders_to(frame, nic, load)
        summary = f"The rate limit of {nic.vm}'s tap {nic.name} drops {pct(load.lost_pct)} of the packets for it."
        symptom = _loss("net-congested", f"limit {nic.name}", load, (nic.vm,), summary)._replace(
            evidence=(_describe_queue(nic, load), *facts),
            advice="See who sends so much, or raise the limit.",
            command=f"tcpdump -n -e -c 50 -i {quote(nic.name)}",
        )
        if not culprits or _spares_others(nic):
            symptom = symptom._replace(severity=INFO, harm=0)
        yield floods.blamed(frame, symptom, culprits, load)


def _describe_queue(flow: Flow, load: Load) -> str:
    return (
        f"Its qdisc, {_kinds(flow)}, passes {rate(load.passed_packets)} packets a second, "
        f"drops {rate(load.dropped_packets)} and holds {flow.backlog_packets}"
    )


def congested_links(frame: Frame) -> Iterator[Symptom]:
    """The links after the tap whose root qdisc drops what VMs send."""
    for link in frame.links_with_root_drops:
        dropped = link.root_drops_per_s or 0
        if dropped and not link.vm and link.tx_packets_per_s is not None:
            load = Load(link.tx_packets_per_s, link.tx_bytes_per_s or 0, dropped)
            if _is_felt(load, SHARED_DROPS_PCT, True) and (
                symptom := _congested(frame, link, load)
            ):
                yield symptom


def _congested(frame: Frame, link: LinkRow, load: Load) -> Symptom | None:
    if not (senders := [nic for nic in nics_through(frame, link.name) if nic.tx_packets_per_s]):
        return None
    by_host = floods.sent_by_the_host(frame, senders[0], load)
    culprits = floods.flooders(load, senders) if _can_overflow(link) and not by_host else []
    blamed = {nic.key[0] for nic in culprits}
    victims = vms_of(nic for nic in senders if nic.key[0] not in blamed)
    is_own_load = not victims and len(blamed) == 1
    if not victims:
        victims, culprits = vms_of(senders), []
    share = pct(load.lost_pct)
    if is_harmless := is_own_load or _spares_others(link):
        whose = f"{victims[0]}'s own" if is_own_load else "those of its busiest flows or classes"
        summary = f"The queue of {link.name} drops {share} of its packets, {whose}."
    else:
        summary = f"{victims[0]}'s packets are held up or lost at {link.name}, whose queue drops {share} of all."
    symptom = _loss("net-congested", f"queue {link.name}", load, victims, summary)._replace(
        evidence=(_describe_queue(link, load), *([by_host] if by_host else [])),
        advice="See why the qdisc drops. If the link is full, limit its senders or move a VM away.",
        command=f"tc -s qdisc show dev {quote(link.name)}",
    )
    symptom = floods.blamed(frame, symptom, culprits, load)
    if is_harmless:
        return symptom._replace(severity=INFO, harm=0)
    return symptom._replace(summary=symptom.summary + others(victims))
