"""Finds fdb entries that send a VM's packets to the wrong host. This needs several hosts'
frames."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from vmtop.diagnosis.wording import others, quote
from vmtop.model.events import CRITICAL
from vmtop.model.findings import FindingRow
from vmtop.model.fleet import FleetVmRow
from vmtop.model.frame import Frame
from vmtop.model.net.fdb import FdbRow
from vmtop.sample.labels import key_of
from vmtop.sample.net import FLOOD

GRACE_US = 3_000_000  # A migration leaves entries behind until the guest has announced itself.


class _Place(NamedTuple):
    addresses: frozenset[str]
    vnis: frozenset[int | None]  # None for a device that accepts any VNI.


class _Map(NamedTuple):
    """The location of every MAC in the fleet."""

    homes: dict[str, tuple[str, str]]  # The VM and its host.
    places: dict[str, _Place]


def _place_of(frame: Frame) -> _Place:
    links = [link for link in frame.link_settings if not link.vm]
    own = (each.partition("/")[0] for link in links for each in (link.addresses or "").split(", "))
    vxlans = [link for link in links if link.kind == "vxlan"]
    addresses = filter(None, (*own, *(link.local for link in vxlans)))
    return _Place(frozenset(addresses), frozenset(link.vni for link in vxlans))


def _homes(vms: Sequence[FleetVmRow]) -> dict[str, tuple[str, str]]:
    """Each MAC's VM and host. A MAC that several VMs share, or whose VM is migrating, is left
    out."""
    owners = [(mac, vm) for vm in vms if vm.macs for mac in vm.macs.split(", ")]
    uses = Counter(mac for mac, _ in owners)
    settled = (
        (mac, vm) for mac, vm in owners if vm.state in ("running", None) and not vm.moving_to
    )
    return {mac: (vm.name, vm.host) for mac, vm in settled if uses[mac] == 1}


def _stale(host: str, fdb: Sequence[FdbRow], known: _Map) -> Iterator[FdbRow]:
    """The entries that point away from their MAC's host.

    An unknown endpoint may be the right host behind NAT, unless that host is also reached directly.
    """
    of_the_fleet = {address for place in known.places.values() for address in place.addresses}
    remotes = {row.remote for row in fdb}
    for row in fdb:
        if row.by_port or row.mac == FLOOD:  # Such an entry is learned, and follows the traffic.
            continue
        if row.remote and (home := known.homes.get(row.mac)):
            addresses, vnis = known.places[home[1]]
            elsewhere = home[1] != host and addresses and row.remote not in addresses
            certain = row.remote in of_the_fleet or not remotes.isdisjoint(addresses)
            if elsewhere and certain and (row.vni in vnis or None in vnis):
                yield row


class FdbCheck:
    def __init__(self) -> None:
        self._map = _Map({}, {})
        self._checked: dict[str, tuple[Sequence[FdbRow], list[FdbRow]]] = {}
        self._since_us: dict[tuple[str, str, str | None], int] = {}
        self.victims: set[tuple[str, str | None]] = set()  # Of the last findings: host and key.

    def findings(
        self, frames: Mapping[str, Frame], vms: Sequence[FleetVmRow], time_us: int
    ) -> dict[str, FindingRow]:
        """The findings, by the host that has the stale entries."""
        known = _Map(_homes(vms), {host: _place_of(frame) for host, frame in frames.items()})
        if known != self._map:
            self._map, self._checked = known, {}
        before, self._since_us, self.victims, found = self._since_us, {}, set(), {}
        for host, frame in frames.items():
            if host not in self._checked or self._checked[host][0] is not frame.fdb:
                self._checked[host] = frame.fdb, list(_stale(host, frame.fdb, known))
            lasting = []
            for row in self._checked[host][1]:
                key = host, row.mac, row.remote
                since_us = self._since_us[key] = min(before.get(key, time_us), time_us)
                lasting += [(since_us, row)] if time_us - since_us >= GRACE_US else []
            if lasting:
                rows = [row for _, row in lasting]
                homes = (known.homes[row.mac] for row in rows)
                self.victims |= {(home, key_of(label)) for label, home in homes}
                found[host] = self._finding(host, rows, min(s for s, _ in lasting), time_us)
        return found

    def _describe(self, row: FdbRow) -> str:
        places = self._map.places.items()
        owner = next((f" ({host})" for host, p in places if row.remote in p.addresses), "")
        return f"{row.remote}{owner}"

    def _finding(self, host: str, rows: list[FdbRow], since_us: int, time_us: int) -> FindingRow:
        homes, first = self._map.homes, rows[0]
        (victim, home), victims = (
            homes[first.mac],
            tuple(dict.fromkeys(homes[r.mac][0] for r in rows)),
        )
        facts = tuple(
            f"{r.device} on {host} has a {r.state} entry that sends {r.mac} to {self._describe(r)}"
            for r in rows[:4]
        )
        delete = f"bridge fdb del {quote(first.mac)} dev {quote(first.device or '')} self"
        return FindingRow(
            key="stale fdb",
            kind="fdb-stale",
            severity=CRITICAL,
            victim=victim,
            culprit=None,
            summary=f"{victim} runs on {home}, but {host} sends its packets to {self._describe(first)}.{others(victims)}",
            evidence="; ".join(facts),
            advice=f"Delete the entry on {host}, and mend the controller that left it.",
            command=delete,
            duration_s=(time_us - since_us) / 1e6,
            victims=victims,
            facts=facts,
            since_us=since_us,
            harm=0.8,
        )
