"""The network tables of a frame."""

from collections import Counter
from functools import cached_property

from vmtop.model.memo import Memo
from vmtop.model.net.fdb import (
    EndpointRow,
    FdbRow,
    count_entries,
    derive_endpoints,
    derive_fdb,
    moved_keys,
)
from vmtop.model.net.links import LinkIndex, LinkRow, LinkRows, NicRow
from vmtop.model.net.paths import HopRow, Topology, derive_paths
from vmtop.model.net.routes import RouteRow, derive_routes
from vmtop.model.spans import Spans
from vmtop.sample.core import Sample
from vmtop.sample.net import FDB, LINKS, NEIGHBOURS, NETDEV, ROUTES, Links
from vmtop.sample.vms import Vm

_NO_LINKS = Links({})


class NetMemos:
    def __init__(self) -> None:
        self.link_index, self.link_rows = Memo(LinkIndex), Memo(LinkRows)
        self.fdb_rows, self.fdb_counts = Memo(derive_fdb), Memo(count_entries)
        self.endpoints, self.routes = Memo(derive_endpoints), Memo(derive_routes)
        self.topology = Memo(Topology)


class NetTables:
    """A base class of `Frame`, which sets these attributes."""

    sample: Sample
    _spans: Spans
    _net: NetMemos
    _all_vms: dict[str, Vm]

    @property
    def vm_nics(self) -> list[NicRow]:
        raise NotImplementedError

    @cached_property
    def _links(self) -> LinkIndex:
        return self._net.link_index((self.sample.reading(LINKS).data or _NO_LINKS).links)

    @cached_property
    def links(self) -> list[LinkRow]:
        fdb = self._spans.of(FDB)
        counts: Counter[int] | None = self._net.fdb_counts(fdb.after) if fdb else None
        rows = self._net.link_rows(self._links, self._all_vms, counts, self._spans.latest(ROUTES))
        return rows.derive(self._spans.of(NETDEV))

    @property
    def fdb(self) -> list[FdbRow]:
        fdb = self._spans.of(FDB)
        return (
            self._net.fdb_rows(
                fdb.after, self._links, self._all_vms, self._spans.latest(NEIGHBOURS)
            )
            if fdb
            else []
        )

    @property
    def endpoints(self) -> list[EndpointRow]:
        return self._net.endpoints(self.fdb)

    @property
    def routes(self) -> list[RouteRow]:
        return self._net.routes(self._spans.latest(ROUTES), self._links)

    @property
    def _topology(self) -> Topology:
        return self._net.topology(self._links, self._spans.latest(ROUTES), self._spans.latest(FDB))

    @cached_property
    def paths(self) -> list[HopRow]:
        return list(
            derive_paths(
                self.vm_nics, self._all_vms, self.links, self.fdb, self._links, self._topology
            )
        )

    @property
    def fdb_moves(self) -> list[tuple[FdbRow, int]]:
        moved = moved_keys(self._spans.of(FDB))
        return [(row, moved[row.key]) for row in self.fdb if row.key in moved] if moved else []

    def underlay_of(self, vxlan: str) -> str | None:
        index = self._links.indexes.get(vxlan)
        return self._links.name(self._topology.underlay(index)) if index else None

    def macs_of(self, key: str) -> tuple[str, ...]:
        return self._all_vms[key].macs

    def owners_of(self, mac: str) -> list[str]:
        return [vm.name for vm in self._all_vms.values() if mac in vm.macs]
