"""Rules for taps, bridges and the overlay."""

from collections.abc import Iterator

from vmtop.diagnosis import wording
from vmtop.diagnosis.wording import others, pct, quote, rate
from vmtop.model.events import CRITICAL, WARNING
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.model.net.links import LinkRow, NicRow
from vmtop.sample.net import FLOOD

DROPS_PER_S, DROPS_PCT = 10, 1  # TCP tolerates lower loss.
HEADERS_BYTES = {4: 50, 6: 70}  # Ethernet, IP, UDP and VXLAN, by the underlay's version of IP.


def drops(frame: Frame) -> Iterator[Symptom]:
    """Running guests whose tap drops packets. A paused guest's tap drops all, which is expected."""
    dropping = [nic for nic in frame.vm_nics if (nic.drops_per_s or 0) >= DROPS_PER_S]
    senders = _senders_by_bridge(frame) if dropping else {}
    for nic in dropping:
        dropped = nic.drops_per_s or 0
        share_pct = 100 * dropped / (dropped + (nic.rx_packets_per_s or 0))
        vm = frame.vm_of(nic.vm)
        if share_pct >= DROPS_PCT and vm and vm.state in ("running", None):
            yield Symptom(
                kind="net-drops",
                cause=f"drops {nic.key[0]}",
                severity=wording.severity(share_pct >= 10),
                harm=share_pct / 100,
                victims=(nic.vm,),
                culprit=None,
                summary=f"{nic.vm} loses {pct(share_pct)} of the packets for it: {nic.name} drops {rate(dropped)} a second, "
                "as the guest does not take them in time.",
                evidence=(
                    f"It receives {rate(nic.rx_packets_per_s)} packets a second",
                    f"Its steal is {pct(vm.steal_pct)}",
                    *_busiest_sender(nic, senders.get(nic.bridge, [])),
                ),
                advice="See who sends so much. More queues or a longer one may help.",
                command=f"tcpdump -n -e -c 50 -i {quote(nic.name)}",
            )


def _senders_by_bridge(frame: Frame) -> dict[str | None, list[NicRow]]:
    """The NICs on each bridge, by packets sent, most first."""
    senders: dict[str | None, list[NicRow]] = {}
    for nic in sorted(frame.vm_nics, key=lambda nic: -(nic.tx_packets_per_s or 0)):
        if nic.bridge:
            senders.setdefault(nic.bridge, []).append(nic)
    return senders


def _busiest_sender(nic: NicRow, senders: list[NicRow]) -> Iterator[str]:
    """Evidence of the bridge's busiest sender. Counters do not show its destination, so it is no
    culprit."""
    busiest = next((each for each in senders if each.key[0] != nic.key[0]), None)
    if busiest and (sent := busiest.tx_packets_per_s or 0) >= (nic.drops_per_s or 0) / 2:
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


def _behind(frame: Frame, vxlan: LinkRow) -> tuple[str, ...]:
    """The VMs that send through the VXLAN, those with traffic first."""
    keys = {hop.key[:2] for hop in frame.paths if hop.name == vxlan.name}
    nics = sorted(
        (n for n in frame.vm_nics if n.key in keys), key=lambda n: (not n.tx_packets_per_s, n.vm)
    )
    return tuple(dict.fromkeys(nic.vm for nic in nics))


def nowhere_to_flood(frame: Frame) -> Iterator[Symptom]:
    for link in frame.links:
        if (
            link.kind != "vxlan"
            or not link.drops_per_s
            or link.vni is None
            or link.fdb_entries is None
        ):
            continue
        floods = any(row.mac == FLOOD and row.device == link.name for row in frame.fdb)
        if not floods and (victims := _behind(frame, link)):
            yield Symptom(
                kind="fdb-missing",
                cause=f"flood {link.name}",
                severity=CRITICAL,
                harm=0.8,
                victims=victims,
                culprit=None,
                summary=f"{victims[0]} cannot reach its peers: {link.name} has nowhere to flood, and drops "
                f"{rate(link.drops_per_s)} packets a second.{others(victims)}",
                evidence=(
                    f"{link.name}, VNI {link.vni}, has no entry for {FLOOD}, and {link.fdb_entries} others",
                ),
                advice="Add a flood entry for each remote endpoint, or mend the controller that should.",
                command=f"bridge fdb append {FLOOD} dev {quote(link.name)} dst REMOTE_ENDPOINT",
            )


def small_mtus(frame: Frame) -> Iterator[Symptom]:
    vxlans = [
        link for link in frame.links if link.kind == "vxlan" and link.bridge and link.state == "up"
    ]
    mtus = {link.name: link.mtu or 0 for link in frame.links} if vxlans else {}
    taps: dict[str | None, int] = {}
    for nic in frame.vm_nics if vxlans else ():
        taps[nic.bridge] = max(taps.get(nic.bridge, 0), mtus.get(nic.name, 0))
    for link in vxlans:
        underlay, inner = frame.underlay_of(link.name), max(link.mtu or 0, taps.get(link.bridge, 0))
        needed = inner + HEADERS_BYTES[6 if ":" in (link.group or link.local or "") else 4]
        if underlay and 0 < mtus.get(underlay, 0) < needed:
            name, mtu = underlay, needed
        elif (link.mtu or 0) < inner:
            name, mtu = link.name, inner
        else:
            continue
        if victims := _behind(frame, link):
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
                    f"Taps have MTU {taps.get(link.bridge, '-')}, {link.name} has {link.mtu}, and {underlay or 'the underlay'} has {mtus.get(underlay or '', '-')}",
                ),
                advice="Raise it along the whole underlay, or lower the MTU of the guests and their taps.",
                command=f"ip link set dev {quote(name)} mtu {mtu}",
            )
