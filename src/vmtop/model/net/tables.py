"""The network tables of a frame."""

import itertools
import operator
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import Any, Generic, TypeVar

from vmtop.model.cpu.threads import derive_vhost_wait
from vmtop.model.memo import Memo
from vmtop.model.net.conflicts import ConflictRow, derive_conflicts
from vmtop.model.net.cuts import Cut, find_cuts
from vmtop.model.net.fdb import (
    EndpointRow,
    FdbRow,
    count_entries,
    derive_endpoints,
    derive_fdb,
    derive_ovs_fdb,
    moved_keys,
)
from vmtop.model.net.former_uplinks import former_uplinks
from vmtop.model.net.index import LinkIndex
from vmtop.model.net.links import LinkRow, LinkRows, NicInputs, NicRow, NicsAtRest
from vmtop.model.net.mtus import Mtus, derive_mtus
from vmtop.model.net.ovs import OvsIndex
from vmtop.model.net.paths import HopRow, derive_paths
from vmtop.model.net.routes import RouteRow, derive_routes
from vmtop.model.net.stack import NetStackRow, derive_stack
from vmtop.model.net.topology import Topology
from vmtop.model.net.unchecked import find_unchecked
from vmtop.model.net.underlays import first_remotes
from vmtop.model.net.verdicts import judge_path
from vmtop.model.spans import Spans
from vmtop.model.unchecked import Unchecked
from vmtop.model.vms.rows import VmRow
from vmtop.sample.core import Sample
from vmtop.sample.kernel_log import KMSG, FormerPort, KernelLog
from vmtop.sample.net import (
    ARP,
    BONDS,
    CONNTRACK,
    FDB,
    LINKS,
    NEIGHBOURS,
    NETDEV,
    OVSDB,
    QDISCS,
    ROUTES,
    SOFTNET,
    VSWITCHD,
    Bond,
    Bonds,
    Links,
    Vswitchd,
)
from vmtop.sample.vms import THREADS, Vm

T = TypeVar("T")

_NO_LINKS = Links({})
_NO_ROWS: list[FdbRow] = []


class _Steady(Generic[T]):
    """A memo whose result stays the same object for as long as it is equal."""

    def __init__(self, function: Callable[..., T]) -> None:
        self._memo = Memo(function)
        self._last: T | None = None

    def __call__(self, *arguments: Any) -> T:
        result = self._memo(*arguments)
        if self._last is None or result != self._last:
            self._last = result
        return self._last


def _all_bonds(bonds: Bonds | None, vswitchd: Vswitchd | None) -> dict[str, Bond]:
    return (vswitchd.bonds if vswitchd else {}) | (bonds.bonds if bonds else {})


def _logged_ports(log: KernelLog | None) -> dict[str, FormerPort]:
    return log.former_ports if log else {}


class NetMemos:
    def __init__(self) -> None:
        self.link_index, self.link_rows = Memo(LinkIndex), Memo(LinkRows)
        self.fdb_rows, self.fdb_counts = Memo(derive_fdb), Memo(count_entries)
        self.ovs_fdb_rows, self.all_fdb_rows = Memo(derive_ovs_fdb), Memo(operator.add)
        self.endpoints, self.routes = Memo(derive_endpoints), Memo(derive_routes)
        self.remotes, self.plain_bridges = _Steady(first_remotes), _Steady(OvsIndex.plain_bridges)
        self.topology, self.unchecked = Memo(Topology), Memo(find_unchecked)
        self.bonds, self.cuts = _Steady(_all_bonds), Memo(find_cuts)
        self.logged_ports, self.former_uplinks = _Steady(_logged_ports), Memo(former_uplinks)
        self.nics_at_rest, self.mtus = Memo(NicsAtRest), Memo(derive_mtus)


class NetTables:
    """A base class of `Frame`, which sets these attributes."""

    sample: Sample
    _spans: Spans
    _net: NetMemos
    _all_vms: dict[str, Vm]

    @property
    def vms(self) -> list[VmRow]:
        raise NotImplementedError

    @property
    def vm_nics(self) -> list[NicRow]:
        raise NotImplementedError

    @cached_property
    def _links(self) -> LinkIndex:
        links = self.sample.reading(LINKS).data or _NO_LINKS
        return self._net.link_index(links.links, self._spans.latest(OVSDB))

    @cached_property
    def _nic_inputs(self) -> dict[str, list[NicInputs]]:
        spans = self._spans
        at_rest = self._net.nics_at_rest(
            self._all_vms, spans.latest(NEIGHBOURS), self._links, spans.latest(QDISCS)
        )
        return at_rest.with_traffic(spans.of(NETDEV), spans.of(QDISCS))

    @cached_property
    def _link_rows(self) -> LinkRows:
        spans, fdb = self._spans, self._spans.of(FDB)
        counts: Counter[int] | None = self._net.fdb_counts(fdb.after) if fdb else None
        others = spans.latest(ROUTES), spans.latest(BONDS), spans.latest(VSWITCHD)
        return self._net.link_rows(
            self._links, self._all_vms, counts, *others, self.topology.underlays
        )

    @cached_property
    def links(self) -> list[LinkRow]:
        return self._link_rows.derive(self._spans.of(NETDEV), self._spans.of(QDISCS))

    @property
    def link_settings(self) -> list[LinkRow]:
        """Rows without figures, which are the same list while the topology stays the same."""
        return self._link_rows.settings

    @property
    def mtus(self) -> Mtus:
        return self._net.mtus(self.link_settings)

    def link_named(self, name: str) -> LinkRow:
        """Quicker than `links`, which derives the figures of every link."""
        return self._link_rows.one(name, self._spans.of(NETDEV), self._spans.of(QDISCS))

    @property
    def links_with_root_drops(self) -> list[LinkRow]:
        """Those whose root qdisc has ever dropped a packet."""
        roots = qdiscs.root if (qdiscs := self._spans.latest(QDISCS)) else {}
        names = (self._links.name(index) for index, root in roots.items() if root.drops)
        return [self.link_named(name) for name in names if name]

    @property
    def fdb(self) -> list[FdbRow]:
        fdb, vswitchd = self._spans.latest(FDB), self._spans.latest(VSWITCHD)
        others = self._links, self._all_vms, self._spans.latest(NEIGHBOURS)
        rows = self._net.fdb_rows(fdb, *others) if fdb else _NO_ROWS
        if vswitchd:
            rows = self._net.all_fdb_rows(rows, self._net.ovs_fdb_rows(vswitchd, *others))
        return rows

    @property
    def endpoints(self) -> list[EndpointRow]:
        return self._net.endpoints(self.fdb, self._links, self._spans.latest(VSWITCHD))

    @property
    def routes(self) -> list[RouteRow]:
        return self._net.routes(self._spans.latest(ROUTES), self._links)

    @cached_property
    def net_stack(self) -> list[NetStackRow]:
        return [derive_stack(self._spans.of(CONNTRACK), self._spans.of(SOFTNET))]

    @cached_property
    def topology(self) -> Topology:
        spans, vswitchd = self._spans, self._spans.latest(VSWITCHD)
        plain = self._net.plain_bridges(self._links.ovs, vswitchd.normal if vswitchd else None)
        remotes = self._net.remotes(spans.latest(FDB))
        return self._net.topology(self._links, spans.latest(ROUTES), remotes, plain)

    @cached_property
    def paths(self) -> list[HopRow]:
        tables = self.vm_nics, self._all_vms, self.links, self.fdb
        hops = list(derive_paths(*tables, self.topology, self._vhost_waits(), self.cuts))
        states = {vm.key: vm.state for vm in self.vms}
        for (vm, tap), path in itertools.groupby(hops, key=lambda hop: hop.key[:2]):
            judge_path(list(path), states.get(vm), self.cuts.get(tap), self.ip_conflicts)
        return hops

    @cached_property
    def cuts(self) -> dict[str, Cut]:
        """By tap."""
        spans = self._spans
        bonds = self._net.bonds(spans.latest(BONDS), spans.latest(VSWITCHD))
        logged = self._net.logged_ports(spans.latest(KMSG))
        uplinks = self._net.former_uplinks(self.topology, self._all_vms, logged)
        return self._net.cuts(self.topology, self._all_vms, bonds, spans.latest(ROUTES), uplinks)

    @cached_property
    def ip_conflicts(self) -> list[ConflictRow]:
        if not ((arp := self._spans.latest(ARP)) and arp.moved):
            return []
        return derive_conflicts(arp, self._all_vms, self.fdb, self.sample.time_ns)

    def _vhost_waits(self) -> dict[str, float | None]:
        if (threads := self._spans.of(THREADS)) is None or threads.before is None:
            return {}
        return {
            key: derive_vhost_wait(threads.before.vms.get(key), process, threads.seconds)
            for key, process in threads.after.vms.items()
        }

    @property
    def net_unchecked(self) -> list[Unchecked]:
        links = self.sample.reading(LINKS).data or _NO_LINKS
        return self._net.unchecked(self.topology, self._all_vms, links)

    @property
    def fdb_moves(self) -> list[tuple[FdbRow, int]]:
        moved = moved_keys(self._spans.of(FDB))
        return [(row, moved[row.key]) for row in self.fdb if row.key in moved] if moved else []

    def is_elsewhere(self, nic: NicRow) -> bool:
        """Whether its tap is in another network namespace."""
        return bool(self._all_vms[nic.key[0]].netns)

    def tunnels_of(self, nic: NicRow) -> list[str]:
        return [] if self.is_elsewhere(nic) else self.topology.tunnels_of(nic.name)

    def macs_of(self, key: str) -> tuple[str, ...]:
        return self._all_vms[key].macs

    def owners_of(self, mac: str) -> list[str]:
        return [vm.name for vm in self._all_vms.values() if mac in vm.macs]
