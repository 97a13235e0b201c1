"""Rules for taps, bridges and the overlay."""

from collections.abc import Iterator

from vmtop.diagnosis import wording
from vmtop.diagnosis.wording import others, pct, quote, rate
from vmtop.model.events import CRITICAL, WARNING
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.model.net.index import OVS, TUNNEL_KINDS
from vmtop.model.net.links import LinkRow, NicRow
from vmtop.sample.net import FLOOD

DROPS_PER_S, DROPS_PCT = 10, 1  # TCP tolerates lower loss.
HEADERS_BYTES = {4: 50, 6: 70}  # Ethernet, IP, UDP and VXLAN or Geneve, by the version of IP.


def _queue_drops(nic: NicRow) -> float:
    """Those of its qdisc, except what a rate limit drops by design."""
    return (nic.qdisc_drops_per_s or 0) - (nic.limit_drops_per_s or 0)


def drops(frame: Frame) -> Iterator[Symptom]:
    """Running guests whose tap or its qdisc drops packets. A paused guest's tap drops all, which is
    expected."""
    dropping = [
        nic
        for nic in frame.vm_nics
        if (nic.device_drops_per_s or 0) + _queue_drops(nic) >= DROPS_PER_S
    ]
    senders = _senders_by_bridge(frame) if dropping else {}
    for nic in dropping:
        own, queued = nic.device_drops_per_s or 0, _queue_drops(nic)
        sends = nic.macvtap and queued > own  # A macvtap's qdisc holds what its guest sends.
        if (passed := nic.tx_packets_per_s if sends else nic.rx_packets_per_s) is None:
            continue
        dropped = max(own, queued) if nic.macvtap else own + queued
        share_pct = 100 * dropped / (dropped + passed)
        vm = frame.vm_of(nic.vm)
        if share_pct < DROPS_PCT or not vm or vm.state not in ("running", None):
            continue
        if queued > own:
            kinds = (nic.qdisc or "").partition(", ")[0]
            why = f"the qdisc of {nic.name}, {kinds}, drops {rate(queued)} a second."
            fact = f"The qdisc holds {nic.backlog_packets} packets"
            advice = "See why the qdisc drops: it is set to lose packets, or its queue overflows."
            command = f"tc -s qdisc show dev {quote(nic.name)}"
        else:
            why = f"{nic.name} drops {rate(own)} a second, as the guest does not take them in time."
            fact = f"Its steal is {pct(vm.steal_pct)}"
            advice = "See who sends so much. More queues or a longer one may help."
            command = f"tcpdump -n -e -c 50 -i {quote(nic.name)}"
        yield Symptom(
            kind="net-drops",
            cause=f"drops {nic.key[0]}",
            severity=wording.severity(share_pct >= 10),
            harm=share_pct / 100,
            victims=(nic.vm,),
            culprit=None,
            summary=f"{nic.vm} loses {pct(share_pct)} of the packets {'from' if sends else 'for'} it: {why}",
            evidence=(
                f"It {'sends' if sends else 'receives'} {rate(passed)} packets a second",
                fact,
                *(() if sends else _busiest_sender(nic, dropped, senders.get(nic.bridge, []))),
            ),
            advice=advice,
            command=command,
        )


def _senders_by_bridge(frame: Frame) -> dict[str | None, list[NicRow]]:
    """The NICs on each bridge, by packets sent, most first."""
    senders: dict[str | None, list[NicRow]] = {}
    for nic in sorted(frame.vm_nics, key=lambda nic: -(nic.tx_packets_per_s or 0)):
        if nic.bridge:
            senders.setdefault(nic.bridge, []).append(nic)
    return senders


def _busiest_sender(nic: NicRow, dropped: float, senders: list[NicRow]) -> Iterator[str]:
    """Evidence of the bridge's busiest sender. Counters do not show its destination, so it is no
    culprit."""
    busiest = next((each for each in senders if each.key[0] != nic.key[0]), None)
    if busiest and (sent := busiest.tx_packets_per_s or 0) >= dropped / 2:
        yield f"Of the VMs on {nic.bridge}, {busiest.vm} sends the most: {rate(sent)} packets a second"


def flapping(frame: Frame) -> Iterator[Symptom]:
    """MACs that moved. One move is a migration; the debounce requires several for a finding."""
    for row, times in frame.fdb_moves[:20]:
        owners, here = frame.owners_of(row.mac), row.remote or row.device
        places = " and ".join(sorted((here or "", row.moved_from or "")))
        whose = f", the MAC of {' and of '.join(owners[:2])}," if owners else ""
        yield Symptom(
            kind="mac-flapping",
            cause=f"mac {row.mac}",
            severity=wording.severity(bool(owners)),
            harm=0.5,
            victims=tuple(owners),
            culprit=None,
            summary=f"{row.mac}{whose} flaps between {places}. Two guests have that address, or there is a loop.",
            evidence=(f"It moved {times} times in this interval, and {row.moves} times in all",),
            advice="Find the second user of the address. Each single dump of the fdb looks healthy.",
            command=f"bridge monitor fdb | grep -F {quote(row.mac)}",
        )


def _senders_through(frame: Frame, name: str) -> list[NicRow]:
    """The NICs that certainly send through the tunnel, those with traffic first."""
    nics = (nic for nic in frame.vm_nics if name in frame.tunnels_of(nic))
    return sorted(nics, key=lambda nic: (not nic.tx_packets_per_s, nic.vm))


def _vms_of(nics: list[NicRow]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(nic.vm for nic in nics))


def nowhere_to_flood(frame: Frame) -> Iterator[Symptom]:
    for link in frame.links:
        if (
            link.kind != "vxlan"
            or not link.device_drops_per_s
            or link.vni is None
            or link.fdb_entries is None
        ):
            continue
        floods = any(row.mac == FLOOD and row.device == link.name for row in frame.fdb)
        if not floods and (victims := _vms_of(_senders_through(frame, link.name))):
            yield Symptom(
                kind="fdb-missing",
                cause=f"flood {link.name}",
                severity=CRITICAL,
                harm=0.8,
                victims=victims,
                culprit=None,
                summary=f"{victims[0]} cannot reach its peers: {link.name} has nowhere to flood, and drops "
                f"{rate(link.device_drops_per_s)} packets a second.{others(victims)}",
                evidence=(
                    f"{link.name}, VNI {link.vni}, has no entry for {FLOOD}, and {link.fdb_entries} others",
                ),
                advice="Add a flood entry for each remote endpoint, or mend the controller that should.",
                command=f"bridge fdb append {FLOOD} dev {quote(link.name)} dst REMOTE_ENDPOINT",
            )


def small_mtus(frame: Frame) -> Iterator[Symptom]:
    tunnels = {
        link.name: link
        for link in frame.links
        if link.kind in TUNNEL_KINDS and link.bridge not in (None, OVS) and link.state == "up"
    }
    if not tunnels:
        return
    mtus = {link.name: link.mtu or 0 for link in frame.links}
    taps: dict[str, int] = {}  # The largest MTU of the taps behind each tunnel.
    for nic in frame.vm_nics:
        for name in frame.tunnels_of(nic):
            taps[name] = max(taps.get(name, 0), mtus.get(nic.name, 0))
    for name in sorted(taps.keys() & tunnels):
        yield from _small_mtu(frame, tunnels[name], taps[name], mtus)


def _small_mtu(frame: Frame, link: LinkRow, tap: int, mtus: dict[str, int]) -> Iterator[Symptom]:
    """A tunnel of Open vSwitch has no MTU of its own."""
    underlay, inner = link.underlay, max(link.mtu or 0, tap)
    needed = inner + HEADERS_BYTES[6 if ":" in (link.group or link.local or "") else 4]
    if underlay and 0 < mtus.get(underlay, 0) < needed:
        name, mtu = underlay, needed
    elif link.mtu and link.mtu < inner:
        name, mtu = link.name, inner
    else:
        return
    nics = _senders_through(frame, link.name)
    too_large = [nic for nic in nics if mtus.get(nic.name, 0) + mtu - inner > mtus[name]]
    if not (victims := _vms_of(too_large if link.mtu is None else nics)):
        return
    own = f"{link.name} has {link.mtu}" if link.mtu else f"{link.name} adds {needed - inner} bytes"
    # Open vSwitch would undo a change to its internal port.
    is_internal = frame.topology.links.ovs.kind(name) == "internal"
    yield Symptom(
        kind="mtu",
        cause=f"mtu {name}",
        severity=WARNING,
        harm=0.1,
        victims=victims,
        culprit=None,
        summary=f"{victims[0]}'s largest packets do not fit the overlay: {name} has MTU {mtus[name]}, and needs {mtu}."
        + others(victims),
        evidence=(
            f"Taps have MTU {tap}, {own}, and {underlay or 'the underlay'} has {mtus.get(underlay or '', '-')}",
        ),
        advice="Raise it along the whole underlay, or lower the MTU of the guests and their taps.",
        command=f"ovs-vsctl set interface {quote(name)} mtu_request={mtu}"
        if is_internal
        else f"ip link set dev {quote(name)} mtu {mtu}",
    )
