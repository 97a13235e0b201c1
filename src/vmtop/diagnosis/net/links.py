"""Rules for bridges and the overlay."""

from collections.abc import Iterator

from vmtop.diagnosis import wording
from vmtop.diagnosis.net.nics import vms_of
from vmtop.diagnosis.wording import others, quote, rate
from vmtop.model.events import CRITICAL, WARNING
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.model.net.links import LinkRow, NicRow
from vmtop.sample.net import FLOOD

HEADERS_BYTES = {4: 50, 6: 70}  # Ethernet, IP, UDP and VXLAN or Geneve, by the version of IP.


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


def nowhere_to_flood(frame: Frame) -> Iterator[Symptom]:
    vxlans = (link.name for link in frame.link_settings if link.kind == "vxlan")
    for link in map(frame.link_named, vxlans):
        if not link.device_drops_per_s or link.vni is None or link.fdb_entries is None:
            continue
        floods = any(row.mac == FLOOD and row.device == link.name for row in frame.fdb)
        if not floods and (victims := vms_of(_senders_through(frame, link.name))):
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
    tunnels, mtus, largest = frame.mtus
    # If the largest tap fits every tunnel, no NIC need be followed to its own.
    if not any(_shortfall(link, largest, mtus) for link in tunnels.values()):
        return
    taps: dict[str, int] = {}  # The largest MTU of the taps behind each tunnel.
    for nic in frame.vm_nics:
        for name in frame.tunnels_of(nic):
            taps[name] = max(taps.get(name, 0), mtus.get(nic.name, 0))
    for name in sorted(taps.keys() & tunnels):
        yield from _small_mtu(frame, tunnels[name], taps[name], mtus)


def _headers_bytes(link: LinkRow) -> int:
    return HEADERS_BYTES[6 if ":" in (link.group or link.local or "") else 4]


def _shortfall(link: LinkRow, tap: int, mtus: dict[str, int]) -> tuple[str, int] | None:
    """The link that is too small, and the MTU that it needs. A tunnel of Open vSwitch has no MTU
    of its own."""
    inner = max(link.mtu or 0, tap)
    if link.underlay and 0 < mtus.get(link.underlay, 0) < inner + _headers_bytes(link):
        return link.underlay, inner + _headers_bytes(link)
    return (link.name, inner) if link.mtu and link.mtu < inner else None


def _small_mtu(frame: Frame, link: LinkRow, tap: int, mtus: dict[str, int]) -> Iterator[Symptom]:
    if (found := _shortfall(link, tap, mtus)) is None:
        return
    (name, mtu), underlay, inner = found, link.underlay, max(link.mtu or 0, tap)
    nics = _senders_through(frame, link.name)
    too_large = [nic for nic in nics if mtus.get(nic.name, 0) + mtu - inner > mtus[name]]
    if not (victims := vms_of(too_large if link.mtu is None else nics)):
        return
    own = (
        f"{link.name} has {link.mtu}"
        if link.mtu
        else f"{link.name} adds {_headers_bytes(link)} bytes"
    )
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
