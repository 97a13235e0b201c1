"""The VMs whose packets overflow a queue, and how to limit them.

No counter has both a packet's source and its destination. A VM is named only if what it sends
matches what arrives at the queue, and nothing else could account for that.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vmtop.diagnosis import wording
from vmtop.diagnosis.net.nics import running_nics, vms_of
from vmtop.diagnosis.wording import listed, quote, rate, size
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.model.net.links import NicRow

MAX_SENDERS = 3
STANDS_OUT = 3  # Each culprit sends this many times the bytes of any other VM.
MATCH = 0.6, 1.4  # What they send, as a share of what arrives at the queue.
ALIKE = 0.9  # In a storm, each tap gets this share of the packets of the one that gets most.
LEAST_LIMIT_BYTES_PER_S = 8192


class Load(NamedTuple):
    """What arrives at a queue in a second."""

    passed_packets: float
    passed_bytes: float
    dropped_packets: float

    @property
    def packets(self) -> float:
        return self.passed_packets + self.dropped_packets

    @property
    def lost_pct(self) -> float:
        return 100 * self.dropped_packets / self.packets


def flooders(load: Load, senders: Iterable[NicRow]) -> list[NicRow]:
    """A queue that passes nothing has stopped, whoever sends to it."""
    ranked = [nic for nic in senders if nic.tx_packets_per_s and load.passed_packets]
    ranked.sort(key=lambda nic: -(nic.tx_bytes_per_s or 0))
    sizes = [nic.tx_bytes_per_s or 0 for nic in ranked] + [0]
    for count in range(1, min(MAX_SENDERS, len(ranked)) + 1):
        sent, top = sum(sizes[:count]), ranked[:count]
        packet_bytes = sent / sum(nic.tx_packets_per_s or 0 for nic in top)
        arriving = load.passed_bytes + load.dropped_packets * packet_bytes
        stands_out = sizes[count - 1] >= STANDS_OUT * sizes[count]
        if stands_out and MATCH[0] * arriving <= sent <= MATCH[1] * arriving:
            return sorted(top, key=lambda nic: nic.vm)
    return []


def _bridges(frame: Frame, nic: NicRow) -> set[str]:
    topology = frame.topology
    hops = topology.whole_path(nic.name)
    bridges = {h.name for h in hops if h.vlans is not None or topology.kind(h.name) == "bridge"}
    return bridges | ({nic.bridge} if nic.bridge else set())


def shared_bridge(frame: Frame, nic: NicRow) -> str | None:
    """The last on its path, which is past a firewall's."""
    if frame.is_elsewhere(nic):
        return None
    bridges, hops = _bridges(frame, nic), frame.topology.whole_path(nic.name)
    return next((hop.name for hop in reversed(hops) if hop.name in bridges), nic.bridge)


def _arriving(nic: NicRow) -> float:
    return (nic.rx_packets_per_s or 0) + (nic.drops_per_s or 0)


def by_storm(frame: Frame, nics: Iterable[NicRow]) -> list[list[NicRow]]:
    """A bridge copies a broadcast to every tap, so the taps that get as many packets as its
    busiest are one group. Each other tap is a group of its own. Those that lose most come first."""
    storms: dict[str, list[NicRow]] = {}
    groups = []
    for nic in sorted(nics, key=lambda nic: -_arriving(nic)):
        bridge = shared_bridge(frame, nic) if nic.rx_packets_per_s else None
        storm = storms.get(bridge or "")
        if storm and _arriving(nic) >= ALIKE * _arriving(storm[0]):
            storm.append(nic)
        else:
            groups.append([nic])
            if bridge:
                storms.setdefault(bridge, groups[-1])
    for group in groups:
        group.sort(
            key=lambda nic: (-round(5 * (nic.drops_per_s or 0) / max(_arriving(nic), 1)), nic.vm)
        )
    return sorted(groups, key=lambda group: -(group[0].drops_per_s or 0))


def neighbours(frame: Frame, nic: NicRow) -> list[NicRow]:
    """The NICs of other VMs that send, and share a bridge with it."""
    own = set() if frame.is_elsewhere(nic) else _bridges(frame, nic)
    senders = (n for n in running_nics(frame) if n.tx_packets_per_s and n.key[0] != nic.key[0])
    return [each for each in senders if not own.isdisjoint(_bridges(frame, each))]


def sent_by_the_host(frame: Frame, nic: NicRow, load: Load) -> str | None:
    """Evidence that the host's own stack sends enough on the NIC's bridges to be the source."""
    bridges = _bridges(frame, nic)
    for link in (link for link in frame.links if link.name in bridges):
        if (sent := link.tx_packets_per_s or 0) >= load.packets / 2:
            return f"The host itself sends or routes {rate(sent)} packets a second on {link.name}"
    return None


def sent_from_outside(frame: Frame, nic: NicRow, load: Load) -> str | None:
    """The same for what comes in through the ends of its path."""
    hops, topology = frame.topology.whole_path(nic.name), frame.topology
    ends = {
        hop.name
        for hop, after in zip(hops, [*hops[1:], None], strict=False)
        if hop.depth > 1 and (after is None or after.depth <= hop.depth)
        if hop.vlans is None and topology.kind(hop.name) != "bridge"
    }
    links = [link for link in frame.links if link.name in ends and link.rx_packets_per_s]
    if (arriving := sum(link.rx_packets_per_s or 0 for link in links)) < load.packets / 2:
        return None
    return f"{rate(arriving)} packets a second come in through {listed([x.name for x in links])}"


def describe(nic: NicRow) -> str:
    return f"{nic.vm} sends {rate(nic.tx_packets_per_s)} packets and {size(nic.tx_bytes_per_s)} a second"


def blamed(frame: Frame, symptom: Symptom, culprits: Sequence[NicRow], load: Load) -> Symptom:
    """Adds the culprits, and a limit that leaves half of what the queue passes to the others."""
    if not culprits:
        return symptom
    names, nic = vms_of(culprits), max(culprits, key=lambda nic: nic.tx_bytes_per_s or 0)
    limit = max(round(load.passed_bytes / 2 / len(culprits)), LEAST_LIMIT_BYTES_PER_S)
    command, undo = _limit(frame, nic, limit)
    return symptom._replace(
        summary=f"{symptom.summary} {listed(names)} {'flood' if names[1:] else 'floods'} it.",
        evidence=(*map(describe, culprits), *symptom.evidence),
        advice=f"Limit what {nic.vm} sends, to {size(limit)}/s, and find out why it sends so much.",
        command=command,
        undo=undo,
    ).blaming(names)


def _limit(frame: Frame, nic: NicRow, bytes_per_s: int) -> tuple[str, str]:
    """The command and its undo. Neither may replace a limit or a filter that is already there."""
    tap, vm = quote(nic.name), frame.vm_of(nic.vm)
    if nic.has_ingress or nic.macvtap:
        return f"tc -s filter show dev {tap} {'root' if nic.macvtap else 'ingress'}", ""
    tune = f"--live --interface {tap} --outbound"
    # libvirt polices with a burst of the average, which must hold a 64 KiB segment.
    kbytes = bytes_per_s // 1000
    if command := wording.virsh(vm, "domiftune", f"{tune} {kbytes},{kbytes},{max(kbytes, 128)}"):
        return command, wording.virsh(vm, "domiftune", f"{tune} 0")
    if nic.name in frame.topology.links.ovs.ports:  # It would remove a qdisc that tc has added.
        setting = f"ovs-vsctl set interface {tap} ingress_policing_rate"
        return f"{setting}={8 * kbytes}", f"{setting}=0"
    action = f"matchall action police rate {bytes_per_s}bps burst 128k mtu 64k drop"
    return (
        f"tc qdisc add dev {tap} ingress && tc filter add dev {tap} ingress {action}",
        f"tc qdisc del dev {tap} ingress",
    )
