"""Netlink messages as bytes, for tables that are too large or too often read for pyroute2."""

import os
import socket
import struct

from msgspec import Struct
from pyroute2.netlink import NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR

from vmtop.collectors.net.netlink import Batch

HEADER = struct.Struct("=IHHII")  # struct nlmsghdr
_ATTRIBUTE = struct.Struct("=HH")  # struct nlattr


class RawMessage(Struct, gc=False):
    type: int
    flags: int
    data: bytes  # Includes the header.


def split(datagram: bytes) -> list[RawMessage]:
    messages, offset = [], 0
    while offset < len(datagram):
        size, message_type, flags, _, _ = HEADER.unpack_from(datagram, offset)
        messages.append(RawMessage(message_type, flags, datagram[offset : offset + size]))
        offset += (size or 1) + 3 & ~3
    return messages


def attribute_spans(data: bytes, offset: int) -> dict[int, tuple[int, int]]:
    """The start and end offset of each attribute's value. The first begins at `offset`."""
    spans = {}
    while offset + 4 <= len(data):
        size, kind = _ATTRIBUTE.unpack_from(data, offset)
        size = max(size, 4)
        spans[kind] = offset + 4, min(offset + size, len(data))
        offset += size + 3 & ~3
    return spans


def dump(message_type: int, body: bytes, protocol: int = socket.NETLINK_ROUTE) -> Batch[RawMessage]:
    header = HEADER.pack(HEADER.size + len(body), message_type, NLM_F_REQUEST | NLM_F_DUMP, 1, 0)
    messages: list[RawMessage] = []
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol) as channel:
        channel.send(header + body)
        while not messages or messages[-1].type not in (NLMSG_ERROR, NLMSG_DONE):
            messages += split(channel.recv(1 << 17))
    interrupted = any(message.flags & NLM_F_DUMP_INTR for message in messages)
    if code := -struct.unpack_from("=i", messages.pop().data, HEADER.size)[0]:
        raise OSError(code, os.strerror(code))
    return Batch(messages, not interrupted)
