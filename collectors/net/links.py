"""Every link, with its bridge, its underlay and its tunnel settings."""

import socket
import time
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace
from pyroute2.netlink import rtnl
from pyroute2.netlink.rtnl.ifinfmsg import IFF_RUNNING, IFF_UP

from vmtop.collectors.base import BlockingCollector, Result, Unavailable
from vmtop.collectors.net import netlink
from vmtop.collectors.net.sysfs import SysfsLinks, count_vfio_nics
from vmtop.collectors.system.hostfs import HostFs, as_text
from vmtop.sample.net import LINKS, Link, Links, Vxlan
from vmtop.sample.vms import THREADS

VFIO_EVERY_S = 30
_UPLINK_KINDS = (None, "bond", "team", "vlan")  # Taps, veths and tunnels come and go.

_Change = tuple[int, Link | None]  # An ifindex and its link, or None if the link was removed.


def parse_link(message: netlink.Message) -> Link:
    info = message.get_attr("IFLA_LINKINFO")
    kind = info.get_attr("IFLA_INFO_KIND") if info else None
    tunnel = info.get_attr("IFLA_INFO_DATA") if kind in _TUNNELS else None
    lower = tunnel.get_attr("IFLA_VXLAN_LINK") if tunnel else message.get_attr("IFLA_LINK")
    in_other_netns = message.get_attr("IFLA_LINK_NETNSID") is not None
    flags = message["flags"]
    return Link(
        name=as_text(message.get_attr("IFLA_IFNAME")),
        kind=kind,
        state="up" if flags & IFF_RUNNING else "no-carrier" if flags & IFF_UP else "down",
        mtu=message.get_attr("IFLA_MTU"),
        master=message.get_attr("IFLA_MASTER"),
        lower=None if in_other_netns or kind == "veth" else lower or None,
        vxlan=_TUNNELS[kind](tunnel) if kind and tunnel else None,
        vlan=info.get_attr("IFLA_INFO_DATA").get_attr("IFLA_VLAN_ID") if kind == "vlan" else None,
        peer=lower if kind == "veth" and not in_other_netns else None,
    )


def _parse_vxlan(data: netlink.Message) -> Vxlan:
    def get(name: str) -> Any:
        return data.get_attr(f"IFLA_VXLAN_{name}")

    return Vxlan(
        vni=None if get("COLLECT_METADATA") else get("ID"),
        group=get("GROUP") or get("GROUP6"),
        local=get("LOCAL") or get("LOCAL6"),
        port=get("PORT"),
    )


def _parse_geneve(data: netlink.Message) -> Vxlan:
    found = {name.removeprefix("IFLA_GENEVE_"): value for name, value, *_ in data["attrs"]}
    remote = found.get("REMOTE") or found.get("REMOTE6")
    return Vxlan(
        vni=None if "COLLECT_METADATA" in found else found.get("ID"),
        group=None if remote in ("0.0.0.0", "::") else remote,
        port=found.get("PORT"),
    )


_TUNNELS = {"vxlan": _parse_vxlan, "geneve": _parse_geneve}


class LinksCollector(BlockingCollector[Links]):
    source = LINKS
    after = (THREADS,)

    def __init__(self, fs: HostFs) -> None:
        self._fs = fs
        self._events: netlink.Subscription | None = None
        self._links: dict[int, Link] = {}
        self._in_sync = False
        self._read: dict[int, Link] = {}  # The last reading, and the same with former masters.
        self._reported: dict[int, Link] = {}
        self._sysfs, self._vfio_nics, self._vfio_due_s = SysfsLinks(fs), 0, 0.0

    def read(self) -> Result[Links]:
        try:
            self._events = self._events or netlink.Subscription(self._fs, rtnl.RTMGRP_LINK)
        except Unavailable as error:
            if not (listed := self._sysfs.read()):
                raise
            detail = f"{error.detail}, so links are read from /sys, without the settings of tunnels"
            result = Result(listed, error.status, detail, error.fix)
        else:
            self._follow(self._events)
            result = Result(self._links, detail="bridges and tunnels, by netlink events")
        if time.monotonic() >= self._vfio_due_s:
            self._vfio_nics = count_vfio_nics(self._fs)
            self._vfio_due_s = time.monotonic() + VFIO_EVERY_S
        if result.data is not self._read:
            self._read = result.data
            self._reported = with_former_masters(self._reported, result.data)
        links = Links(self._reported, self._vfio_nics)
        return Result(links, result.status, result.detail, result.fix)

    def _follow(self, subscription: netlink.Subscription) -> None:
        datagrams, complete = subscription.drain()
        if not (self._in_sync and complete):
            self._in_sync = False  # In case the dump raises.
            changes, self._in_sync = netlink.dump(rtnl.RTM_GETLINK, _parse_change)
            # An interrupted dump may lack links that still exist.
            self._links = _updated({} if self._in_sync else self._links, changes)
        elif datagrams:
            # An AF_BRIDGE message is about a bridge port: its DELLINK does not remove the link.
            events = (m for m in netlink.decode(datagrams) if m["family"] == socket.AF_UNSPEC)
            self._links = _updated(self._links, map(_parse_change, events))


def with_former_masters(old: dict[int, Link], new: dict[int, Link]) -> dict[int, Link]:
    """By name, because a bridge that is deleted and created again has another index."""
    links = dict(new)
    for index, link in new.items():
        if link.master is None and (was := old.get(index)):
            master = old.get(was.master or 0)
            if name := master.name if master else was.former_master:
                links[index] = replace(link, former_master=name)
    return _with_deleted_uplinks(old, links)


def _with_deleted_uplinks(old: dict[int, Link], new: dict[int, Link]) -> dict[int, Link]:
    """A NIC goes with its driver, and `ifdown` deletes a bond or a VLAN. It comes back without
    its bridge."""
    deleted = {index: link.deleted_uplink for index, link in old.items() if link.deleted_uplink}
    for index in old.keys() - new.keys():
        if (link := old[index]).master and link.kind in _UPLINK_KINDS:
            deleted[link.master] = link.name
    links, indexes = dict(new), {link.name: index for index, link in new.items()}
    for index, name in deleted.items():
        if (bridge := new.get(index)) is None or bridge.kind != "bridge":
            continue
        if name not in indexes:
            links[index] = replace(bridge, deleted_uplink=name)
        elif (uplink := new[indexes[name]]).master is None:
            links[indexes[name]] = replace(uplink, former_master=bridge.name)
    return links


def _parse_change(message: netlink.Message) -> _Change:
    exists = message["header"]["type"] == rtnl.RTM_NEWLINK
    return message["index"], parse_link(message) if exists else None


def _updated(known: dict[int, Link], changes: Iterable[_Change]) -> dict[int, Link]:
    latest = dict(changes)
    unchanged = {index: link for index, link in known.items() if index not in latest}
    return unchanged | {index: link for index, link in latest.items() if link is not None}
