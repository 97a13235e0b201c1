"""rtnetlink dumps through pyroute2, and subscriptions to rtnetlink events."""

import asyncio
import contextlib
import errno
import math
import os
import socket
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from pyroute2 import AsyncIPRSocket, NetlinkError
from pyroute2.netlink import NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST
from pyroute2.netlink.rtnl.marshal import MarshalRtnl

from vmtop.collectors.base import Unavailable
from vmtop.collectors.system.hostfs import HostFs
from vmtop.sample.core import MISSING

T = TypeVar("T")
Message: TypeAlias = Any  # Decoded by pyroute2, which is untyped.

BUFFER_BYTES = 32 << 20  # The default lost two thirds of a burst of 50,000 fdb entries.
_SO_RCVBUFFORCE = 33


class Batch(NamedTuple, Generic[T]):
    items: list[T]
    complete: bool  # False if a dump was interrupted or cut off, or if events were lost.


def dump(message_type: int, parse: Callable[[Message], T], limit: float = math.inf) -> Batch[T]:
    """Dump a table of all address families, stopping at the first row beyond `limit`.

    Call this in a worker thread. It uses pyroute2's asynchronous socket, because the synchronous
    one restarts its event loop for each row, and reads far ahead of the limit.
    """
    try:
        return asyncio.run(_dump(message_type, parse, limit))
    except NetlinkError as error:
        raise OSError(error.code, os.strerror(error.code)) from error


async def _dump(message_type: int, parse: Callable[[Message], T], limit: float) -> Batch[T]:
    rows, complete = [], True
    async with AsyncIPRSocket() as channel:
        request = MarshalRtnl.msg_map[message_type]()
        request["family"] = socket.AF_UNSPEC  # For routes, pyroute2 defaults to IPv4 only.
        # Unlike put() and get(), nlm_request() discards the rest of an interrupted dump.
        await channel.put(request, message_type, NLM_F_REQUEST | NLM_F_DUMP, msg_seq=1)
        async with contextlib.aclosing(channel.get(msg_seq=1)) as messages:
            async for message in messages:
                rows.append(parse(message))
                complete = complete and not message["header"]["flags"] & NLM_F_DUMP_INTR
                if len(rows) > limit:
                    return Batch(rows, False)
    return Batch(rows, complete)


def decode(datagrams: Iterable[bytes]) -> Iterator[Message]:
    marshal = MarshalRtnl()
    for datagram in datagrams:
        yield from marshal.parse(datagram)


def check_namespace(fs: HostFs) -> None:
    if not fs.shares_network:
        detail = f"vmtop is not in the network namespace of {fs.root}"
        raise Unavailable(MISSING, detail, "run its container with the host's network")


class Subscription:
    """Events of multicast groups, left undecoded: the fdb's come too fast for pyroute2.

    This is a plain socket, because a pyroute2 socket belongs to one thread, has no non-blocking
    read, and cannot be read again after an overflow.
    """

    def __init__(self, fs: HostFs, groups: int) -> None:
        check_namespace(fs)
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
        try:
            self._socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, BUFFER_BYTES)
        except PermissionError:  # Without CAP_NET_ADMIN, net.core.rmem_max caps the size.
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
        self._socket.bind((0, groups))
        self._socket.setblocking(False)

    def drain(self) -> Batch[bytes]:
        """Return the datagrams that have arrived since the last call."""
        datagrams: list[bytes] = []
        complete = True
        while True:
            try:
                datagrams.append(self._socket.recv(1 << 16))
            except BlockingIOError:
                return Batch(datagrams, complete)
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
                complete = False
