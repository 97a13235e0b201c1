"""Every link, with its bridge, its underlay and its VXLAN settings."""

import functools
import importlib.util
import socket
import struct
import sys
from typing import Any

from vmtop.collectors.base import BlockingCollector, Result
from vmtop.collectors.net import netlink
from vmtop.collectors.system.hostfs import HostFs, as_text
from vmtop.sample.net import LINKS, Link, Links, Vxlan
from vmtop.sample.vms import THREADS

_IFINFO = struct.Struct("=BxHiII")
_IFF_UP, _IFF_RUNNING = 0x1, 0x40


@functools.cache
def _link_message() -> Any:
    """Loaded after the first paint, and past pyroute2's __init__, whose imports take 10 MiB."""
    if spec := importlib.util.find_spec("pyroute2"):
        sys.modules.setdefault("pyroute2", importlib.util.module_from_spec(spec))
    return importlib.import_module("pyroute2.netlink.rtnl.ifinfmsg").ifinfmsg


def parse_link(data: bytes) -> Link:
    message = _link_message()(data)
    message.decode()
    info = message.get_attr("IFLA_LINKINFO")
    kind = info.get_attr("IFLA_INFO_KIND") if info else None
    vxlan = info.get_attr("IFLA_INFO_DATA") if kind == "vxlan" else None
    lower = vxlan.get_attr("IFLA_VXLAN_LINK") if vxlan else message.get_attr("IFLA_LINK")
    elsewhere = message.get_attr("IFLA_LINK_NETNSID") is not None
    flags = message["flags"]
    return Link(
        name=as_text(message.get_attr("IFLA_IFNAME")),
        kind=kind,
        state="up" if flags & _IFF_RUNNING else "no-carrier" if flags & _IFF_UP else "down",
        mtu=message.get_attr("IFLA_MTU"),
        master=message.get_attr("IFLA_MASTER"),
        lower=None if elsewhere or kind == "veth" else lower or None,
        vxlan=_parse_vxlan(vxlan) if vxlan else None,
        vlan=info.get_attr("IFLA_INFO_DATA").get_attr("IFLA_VLAN_ID") if kind == "vlan" else None,
        peer=lower if kind == "veth" and not elsewhere else None,
    )


def _parse_vxlan(data: Any) -> Vxlan:
    def get(name: str) -> Any:
        return data.get_attr(f"IFLA_VXLAN_{name}")

    return Vxlan(
        vni=None if get("COLLECT_METADATA") else get("ID"),
        group=get("GROUP") or get("GROUP6"),
        local=get("LOCAL") or get("LOCAL6"),
        port=get("PORT"),
    )


class LinksCollector(BlockingCollector[Links]):
    source = LINKS
    after = (THREADS,)

    def __init__(self, fs: HostFs) -> None:
        self._fs = fs
        self._events: netlink.Subscription | None = None
        self._links = Links({})
        self._current = False

    def read(self) -> Result[Links]:
        self._events = self._events or netlink.Subscription(self._fs, netlink.LINK_GROUP)
        messages, complete = self._events.drain()
        known = self._links.links
        if not (self._current and complete):
            self._current = False
            messages, self._current = netlink.dump(netlink.GETLINK, bytes(_IFINFO.size))
            if self._current:  # An interrupted dump may lack links that still exist.
                known = {}
        if messages:
            self._links = Links(_applied(known, messages))
        return Result(self._links, detail="bridges and VXLAN devices, by netlink events")


def _applied(known: dict[int, Link], messages: list[netlink.Message]) -> dict[int, Link]:
    latest = {}
    for message in messages:
        family, _, index, _, _ = _IFINFO.unpack_from(message.data, netlink.HEADER.size)
        if family == socket.AF_UNSPEC:  # AF_BRIDGE's DELLINK only means that a port has left.
            latest[index] = message
    links = {index: link for index, link in known.items() if index not in latest}
    return links | {i: parse_link(m.data) for i, m in latest.items() if m.type == netlink.NEWLINK}
