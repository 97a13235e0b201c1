"""The CPU time of netlink tables: pyroute2 beside vmtop's own fdb parser.

Run as root: python -m benchmarks.netlink. The tables are built in a new network namespace.
"""

import argparse
import ctypes
import gc
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable

from pyroute2 import IPRoute
from pyroute2.netlink import rtnl

from vmtop.collectors.net import fdb_messages, links, netlink, raw_netlink, routes
from vmtop.collectors.net.fdb_parser import RowParser
from vmtop.collectors.system.hostfs import HostFs

_REMOTES = 100
_CLONE_NEWNET = 0x40000000


def _batch(program: str, commands: Iterable[str]) -> None:
    subprocess.run([program, "-batch", "-"], input="\n".join(commands), text=True, check=True)


def _mac(number: int) -> str:
    return "52:54:00:" + number.to_bytes(3).hex(":")


def _measure(table: str, reader: str, read: Callable[[], list]) -> list:
    gc.collect()  # So that no reader pays for the garbage of the one before.
    began_s = time.thread_time()
    rows = read()
    spent_s = time.thread_time() - began_s
    print(
        f"| {table} | {reader} | {len(rows):,} | {spent_s:.3f} | {1e6 * spent_s / len(rows):.0f} |"
    )
    return rows


def _with_vmtop(messages: Iterable[raw_netlink.RawMessage]) -> list[tuple]:
    entries = map(RowParser().parse, (message.data for message in messages))
    return [(each.mac, each.link, each.remote) for each in entries if each]


def _with_pyroute2(messages: Iterable[netlink.Message]) -> list[tuple]:
    return [(m.get_attr("NDA_LLADDR"), m["ifindex"], m.get_attr("NDA_DST")) for m in messages]


def _compare_fdb(count: int) -> None:
    _batch("ip", ["link add vx type vxlan id 1 dstport 4789"])
    events = netlink.Subscription(HostFs("/"), rtnl.RTMGRP_NEIGH)
    _batch("bridge", (f"fdb add {_mac(n)} dev vx dst 10.0.1.{n % _REMOTES}" for n in range(count)))
    datagrams, complete = events.drain()
    assert complete
    split = (message for datagram in datagrams for message in raw_netlink.split(datagram))
    ours = _measure("fdb events", "vmtop", lambda: _with_vmtop(split))
    theirs = _measure("fdb events", "pyroute2", lambda: _with_pyroute2(netlink.decode(datagrams)))
    assert ours == theirs
    ours = _measure("fdb dump", "vmtop", lambda: _with_vmtop(fdb_messages.dump().items))
    with IPRoute() as ip:
        theirs = _measure(
            "fdb dump",
            "pyroute2",
            lambda: _with_pyroute2(ip.neigh("dump", family=socket.AF_BRIDGE)),
        )
    assert ours == theirs


def _measure_other_tables(count: int) -> None:
    _batch("ip", ["link add v0 up type veth peer v1", "link set v1 up"])
    hosts = [f"{n >> 8}.{n & 255}" for n in range(count)]
    _batch("ip", (f"link add b{n} type bridge" for n in range(count // 10)))
    _batch("ip", (f"address add 10.2.{host}/32 dev v1" for host in hosts[: count // 10]))
    _batch("ip", (f"route add 10.3.{host}/32 dev v0" for host in hosts))
    _batch("ip", (f"neigh add 10.3.{h} lladdr {_mac(n)} dev v0" for n, h in enumerate(hosts)))
    for table, request, parse in (
        ("links", rtnl.RTM_GETLINK, links.parse_link),
        ("addresses", rtnl.RTM_GETADDR, routes.parse_address),
        ("routes", rtnl.RTM_GETROUTE, routes.parse_route),
        ("neighbours", rtnl.RTM_GETNEIGH, routes.parse_neighbour),
    ):
        _measure(table, "pyroute2", lambda r=request, p=parse: netlink.dump(r, p).items)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fdb", type=int, default=50_000, help="fdb entries")
    parser.add_argument("--routes", type=int, default=2_000, help="routes, and neighbours")
    arguments = parser.parse_args()
    if ctypes.CDLL(None).unshare(_CLONE_NEWNET):
        sys.exit("cannot create a network namespace; run as root")
    print("| Table | Reader | Rows | CPU s | µs a row |\n|---|---|--:|--:|--:|")
    _compare_fdb(arguments.fdb)
    _measure_other_tables(arguments.routes)


if __name__ == "__main__":
    main()
