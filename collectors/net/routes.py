"""The host's addresses, routes and neighbour (ARP and NDP) table."""

import re
import socket
import time

from pyroute2.netlink import rtnl
from pyroute2.netlink.rtnl import ndmsg

from vmtop.collectors.base import BlockingCollector, Result
from vmtop.collectors.net import netlink
from vmtop.collectors.system.hostfs import HostFs
from vmtop.sample.core import PARTIAL
from vmtop.sample.net import NEIGHBOURS, ROUTES, LinkAddress, Neighbours, Route, Routes
from vmtop.sample.vms import THREADS

MAX_ROUTES = MAX_NEIGHBOURS = 20_000
MAX_ADDRESSES_PER_MAC = 8
DUMP_SHARE = 0.01  # Each collector's dumps are limited to this share of one CPU.
NEIGHBOURS_EVERY_S = 5

_GROUPS = (
    rtnl.RTMGRP_LINK
    | rtnl.RTMGRP_IPV4_IFADDR
    | rtnl.RTMGRP_IPV4_ROUTE
    | rtnl.RTMGRP_IPV6_IFADDR
    | rtnl.RTMGRP_IPV6_ROUTE
)
_KINDS = {rtnl.rt_type[kind]: kind for kind in ("unicast", "blackhole", "unreachable", "prohibit")}
_DEFAULT_PREFIXES = {socket.AF_INET: "0.0.0.0", socket.AF_INET6: "::"}
_FAMILIES = (socket.AF_INET, socket.AF_INET6)
_LINK_LOCAL = "fe80:"
_UNUSABLE = ndmsg.NUD_INCOMPLETE | ndmsg.NUD_FAILED | ndmsg.NUD_NOARP  # NOARP: such as multicast.
_MAC = re.compile(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}")


def parse_address(message: netlink.Message) -> LinkAddress | None:
    if message["family"] not in _FAMILIES:
        return None
    address = message.get_attr("IFA_LOCAL") or message.get_attr("IFA_ADDRESS")
    if not address or address.startswith(_LINK_LOCAL):
        return None
    return LinkAddress(message["index"], address, message["prefixlen"])


def parse_route(message: netlink.Message) -> Route | None:
    if message["family"] not in _FAMILIES or message["type"] not in _KINDS:
        return None
    prefix = message.get_attr("RTA_DST") or _DEFAULT_PREFIXES[message["family"]]
    if prefix.startswith(_LINK_LOCAL):
        return None
    hops = message.get_attr("RTA_MULTIPATH") or []
    gateways = (each.get_attr("RTA_GATEWAY") for each in (message, *hops))
    return Route(
        table=message.get_attr("RTA_TABLE", message["table"]),
        length=message["dst_len"],
        kind=_KINDS[message["type"]],
        prefix=prefix,
        metric=message.get_attr("RTA_PRIORITY", 0),
        link=message.get_attr("RTA_OIF", hops[0]["oif"] if hops else None),
        gateways=tuple(filter(None, gateways)),
    )


def parse_neighbour(message: netlink.Message) -> tuple[str, str] | None:
    """The MAC and the IP address. A tunnel's neighbours have no MAC, and are skipped."""
    if message["family"] not in _FAMILIES or message["state"] & _UNUSABLE:
        return None
    mac, address = message.get_attr("NDA_LLADDR"), message.get_attr("NDA_DST")
    return (mac, address) if address and isinstance(mac, str) and _MAC.fullmatch(mac) else None


class RoutesCollector(BlockingCollector[Routes]):
    """Dumps after any event, because a route removed with its link or address sends none."""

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
        addresses = netlink.dump(rtnl.RTM_GETADDR, parse_address)
        routes = netlink.dump(rtnl.RTM_GETROUTE, parse_route, MAX_ROUTES)
        too_many = len(routes.items) > MAX_ROUTES
        if addresses.complete and (routes.complete or too_many):  # Otherwise rows may be missing.
            self._outdated = False
            self._routes = Routes(
                tuple(filter(None, addresses.items)),
                None if too_many else tuple(filter(None, routes.items)),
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
            rows = netlink.dump(rtnl.RTM_GETNEIGH, parse_neighbour, MAX_NEIGHBOURS).items
            for mac, address in filter(None, rows):
                found[mac] = (*found.get(mac, ())[: MAX_ADDRESSES_PER_MAC - 1], address)
            self._neighbours = Neighbours(found)
            wait_s = max(NEIGHBOURS_EVERY_S, (time.thread_time() - began_s) / DUMP_SHARE)
            self._due_s = time.monotonic() + wait_s
        return Result(
            self._neighbours, detail=f"the addresses of {len(self._neighbours.addresses)} MACs"
        )
