"""The host's addresses and routes, and the addresses that it knows of its neighbours."""

import socket
import struct
import time

from vmtop.collectors.base import BlockingCollector, Result
from vmtop.collectors.net import netlink
from vmtop.collectors.net.netlink import HEADER, as_address, attributes
from vmtop.collectors.system.hostfs import HostFs
from vmtop.sample.core import PARTIAL
from vmtop.sample.net import NEIGHBOURS, ROUTES, LinkAddress, Neighbours, Route, Routes
from vmtop.sample.vms import THREADS

MAX_ROUTES = MAX_NEIGHBOURS = 20_000
DUMP_SHARE = 0.01  # Of the time.
NEIGHBOURS_EVERY_S = 5

_GROUPS = (
    netlink.LINK_GROUP | 0x10 | 0x40 | 0x100 | 0x400
)  # Addresses and routes, in both families.
_GETADDR, _GETROUTE = 22, 26
_IFADDR, _RTMSG, _NDMSG = struct.Struct("=BBBBI"), struct.Struct("=8BI"), struct.Struct("=B3xiHBB")
_NEXT_HOP = struct.Struct("=HBBi")
_ADDRESS, _LOCAL = 1, 2
_DST, _OIF, _GATEWAY, _PRIORITY, _MULTIPATH, _TABLE = 1, 4, 5, 6, 9, 15
_KINDS = {1: "unicast", 6: "blackhole", 7: "unreachable", 8: "prohibit"}
_FAMILIES = (socket.AF_INET, socket.AF_INET6)
_LINK_LOCAL = b"\xfe\x80"
_UNUSABLE = 0x01 | 0x20 | 0x40  # Incomplete, failed, or of a multicast address.


def parse_address(data: bytes) -> LinkAddress | None:
    family, length, _, _, link = _IFADDR.unpack_from(data, HEADER.size)
    found = attributes(data, HEADER.size + _IFADDR.size)
    raw = found.get(_LOCAL) or found.get(_ADDRESS)
    if family not in _FAMILIES or not raw or (len(raw) == 16 and raw.startswith(_LINK_LOCAL)):
        return None
    return LinkAddress(link, as_address(raw), length)


def parse_route(data: bytes) -> Route | None:
    family, length, _, _, table, _, _, kind, _ = _RTMSG.unpack_from(data, HEADER.size)
    found = attributes(data, HEADER.size + _RTMSG.size)
    prefix = found.get(_DST, b"")
    if (
        family not in _FAMILIES
        or kind not in _KINDS
        or (len(prefix) == 16 and prefix.startswith(_LINK_LOCAL))
    ):
        return None
    numbers = netlink.numbers(found, {_OIF, _PRIORITY, _TABLE})
    gateways, hops = [found.get(_GATEWAY)], found.get(_MULTIPATH, b"")
    while len(hops) >= _NEXT_HOP.size:
        size, _, _, link = _NEXT_HOP.unpack_from(hops)
        numbers.setdefault(_OIF, link)
        gateways.append(attributes(hops[:size], _NEXT_HOP.size).get(_GATEWAY))
        hops = hops[max(size, _NEXT_HOP.size) :]
    return Route(
        table=numbers.get(_TABLE, table),
        length=length,
        kind=_KINDS[kind],
        prefix=as_address(prefix) if prefix else "::" if family == socket.AF_INET6 else "0.0.0.0",
        metric=numbers.get(_PRIORITY, 0),
        link=numbers.get(_OIF),
        gateways=tuple(map(as_address, filter(None, gateways))),
    )


class RoutesCollector(BlockingCollector[Routes]):
    """Any event leads to a dump, because routes that go with their link or address send none."""

    source = ROUTES
    after = (THREADS,)

    def __init__(self, fs: HostFs) -> None:
        self._fs = fs
        self._events: netlink.Subscription | None = None
        self._routes = Routes((), ())
        self._outdated, self._next_dump_s = True, 0.0

    def read(self) -> Result[Routes]:
        self._events = self._events or netlink.Subscription(self._fs, _GROUPS)
        self._outdated |= self._events.drain() != ([], True)
        if self._outdated and time.monotonic() >= self._next_dump_s:
            self._dump()
        if self._routes.routes is None:
            return Result(
                self._routes, PARTIAL, f"more than {MAX_ROUTES:,} routes, so none is shown"
            )
        return Result(self._routes, detail="addresses and routes, by netlink events")

    def _dump(self) -> None:
        began_s = time.thread_time()
        addresses = netlink.dump(_GETADDR, bytes(_IFADDR.size))
        routes = netlink.dump(_GETROUTE, bytes(_RTMSG.size), MAX_ROUTES)
        too_many = len(routes.messages) > MAX_ROUTES
        if addresses.complete and (routes.complete or too_many):  # Else it may lack some.
            self._outdated = False
            self._routes = Routes(
                tuple(filter(None, (parse_address(m.data) for m in addresses.messages))),
                None
                if too_many
                else tuple(filter(None, (parse_route(m.data) for m in routes.messages))),
            )
        self._next_dump_s = time.monotonic() + (time.thread_time() - began_s) / DUMP_SHARE


class NeighboursCollector(BlockingCollector[Neighbours]):
    source = NEIGHBOURS
    after = (THREADS,)

    def __init__(self, fs: HostFs) -> None:
        self._fs, self._neighbours, self._due_s = fs, Neighbours({}), 0.0

    def read(self) -> Result[Neighbours]:
        netlink.check_namespace(self._fs)
        if time.monotonic() >= self._due_s:
            began_s, found = time.thread_time(), dict[str, tuple[str, ...]]()
            for message in netlink.dump(
                netlink.GETNEIGH, bytes(_NDMSG.size), MAX_NEIGHBOURS
            ).messages:
                family, _, state, _, _ = _NDMSG.unpack_from(message.data, HEADER.size)
                own = attributes(message.data, HEADER.size + _NDMSG.size)
                address, mac = own.get(1, b""), own.get(2, b"").hex(":")
                if family in _FAMILIES and address and len(mac) == 17 and not state & _UNUSABLE:
                    found[mac] = (*found.get(mac, ())[:7], as_address(address))
            self._neighbours = Neighbours(found)
            wait_s = max(NEIGHBOURS_EVERY_S, (time.thread_time() - began_s) / DUMP_SHARE)
            self._due_s = time.monotonic() + wait_s
        return Result(
            self._neighbours, detail=f"the addresses of {len(self._neighbours.addresses)} MACs"
        )
