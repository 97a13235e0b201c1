"""The fdb's raw netlink messages.

pyroute2 is too slow for a large fdb, as benchmarks/netlink.py shows.
"""

import socket
import struct

from pyroute2.netlink.rtnl import RTM_GETNEIGH

from vmtop.collectors.net import raw_netlink
from vmtop.collectors.net.netlink import Batch, Subscription
from vmtop.collectors.net.raw_netlink import HEADER, RawMessage, split

NDMSG = struct.Struct("=BxxxiHBB")


def attribute_spans(data: bytes) -> dict[int, tuple[int, int]]:
    return raw_netlink.attribute_spans(data, HEADER.size + NDMSG.size)


def drain(events: Subscription) -> Batch[RawMessage]:
    datagrams, complete = events.drain()
    return Batch([message for datagram in datagrams for message in split(datagram)], complete)


def dump() -> Batch[RawMessage]:
    return raw_netlink.dump(RTM_GETNEIGH, NDMSG.pack(socket.AF_BRIDGE, 0, 0, 0, 0))
