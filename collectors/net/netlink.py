"""An rtnetlink socket that yields raw messages.

pyroute2's own socket decodes every message, which is too slow for a large fdb, and it cannot be
read again after an overflow.
"""

import errno
import math
import os
import socket
import struct
import sys
from typing import NamedTuple

from msgspec import Struct

from vmtop.collectors.base import Unavailable
from vmtop.collectors.system.hostfs import HostFs
from vmtop.sample.core import MISSING

BUFFER_BYTES = 32 << 20  # The default lost two thirds of a burst of 50,000 fdb entries.
LINK_GROUP, NEIGHBOUR_GROUP = 1, 4
NEWLINK, DELLINK, GETLINK, NEWNEIGH, DELNEIGH, GETNEIGH = 16, 17, 18, 28, 29, 30
HEADER = struct.Struct("=IHHII")

_START, _ATTRIBUTE = struct.Struct("=IHH"), struct.Struct("=HH")
_SO_RCVBUFFORCE = 33
_ERROR, _DONE = 2, 3
_DUMP_REQUEST, _DUMP_INTERRUPTED = 0x301, 0x10


class Message(Struct, gc=False):
    type: int
    flags: int
    data: bytes  # With its header.


class Batch(NamedTuple):
    messages: list[Message]
    complete: bool


def _split(datagram: bytes) -> list[Message]:
    messages, offset, end, unpack = [], 0, len(datagram), _START.unpack_from
    while offset < end:
        size, kind, flags = unpack(datagram, offset)
        messages.append(Message(kind, flags, datagram[offset : offset + size]))
        offset += (size or 1) + 3 & ~3
    return messages


def spans(data: bytes, offset: int) -> dict[int, tuple[int, int]]:
    """Where each attribute's value starts and ends."""
    found = {}
    while offset + 4 <= len(data):
        size, kind = _ATTRIBUTE.unpack_from(data, offset)
        size = max(size, 4)
        found[kind] = offset + 4, min(offset + size, len(data))
        offset += size + 3 & ~3
    return found


def attributes(data: bytes, offset: int) -> dict[int, bytes]:
    return {kind: data[start:end] for kind, (start, end) in spans(data, offset).items()}


def numbers(found: dict[int, bytes], kinds: set[int]) -> dict[int, int]:
    return {kind: int.from_bytes(found[kind][:4], sys.byteorder) for kind in found.keys() & kinds}


def as_address(raw: bytes) -> str:
    return socket.inet_ntop(socket.AF_INET if len(raw) == 4 else socket.AF_INET6, raw)


def _open() -> socket.socket:
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)


def dump(kind: int, request: bytes, limit: float = math.inf) -> Batch:
    """It stops at the first message beyond the limit."""
    messages: list[Message] = []
    complete = True
    with _open() as channel:
        channel.send(HEADER.pack(HEADER.size + len(request), kind, _DUMP_REQUEST, 1, 0) + request)
        while True:
            messages += (part := _split(channel.recv(1 << 17)))
            complete = complete and not any(each.flags & _DUMP_INTERRUPTED for each in part)
            ended = part[-1].type in (_ERROR, _DONE)
            if ended and (code := -struct.unpack_from("=i", messages.pop().data, HEADER.size)[0]):
                raise OSError(code, os.strerror(code))
            if len(messages) > limit:
                return Batch(messages[: int(limit) + 1], False)
            if ended:
                return Batch(messages, complete)


def check_namespace(fs: HostFs) -> None:
    if not fs.shares_network:
        detail = f"vmtop is not in the network namespace of {fs.root}"
        raise Unavailable(MISSING, detail, "run its container with the host's network")


class Subscription:
    def __init__(self, fs: HostFs, groups: int) -> None:
        check_namespace(fs)
        self._socket = _open()
        try:
            self._socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, BUFFER_BYTES)
        except PermissionError:  # Then net.core.rmem_max caps it.
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
        self._socket.bind((0, groups))
        self._socket.setblocking(False)

    def drain(self) -> Batch:
        messages: list[Message] = []
        complete = True
        while True:
            try:
                messages += _split(self._socket.recv(1 << 16))
            except BlockingIOError:
                return Batch(messages, complete)
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
                complete = False
