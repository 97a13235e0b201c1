"""The TCP sockets of a network namespace, from sock_diag or from /proc/PID/net/tcp.

The dump has its own parser, because pyroute2 takes 15 times as long, and a host on Ceph has a
socket for each VM and OSD. The kernel locks each socket only to copy its figures, and sends nothing
to the peer.
"""

import ctypes
import os
import re
import socket
import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from pyroute2.netlink import NETLINK_SOCK_DIAG, NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR
from pyroute2.netlink.diag import SOCK_DIAG_BY_FAMILY

from vmtop.collectors.system.hostfs import open_file, read_bytes

ESTABLISHED, SYN_SENT, CLOSE_WAIT, LISTEN = 1, 2, 8, 10
_STATES = (ESTABLISHED, SYN_SENT, CLOSE_WAIT, LISTEN)
_INET_DIAG_INFO = 2
_CLONE_NEWNET = 0x40000000
_HEADER = struct.Struct("=IHHII")
_REQUEST = struct.Struct("=BBBxI48x")  # inet_diag_req_v2
_MESSAGE = struct.Struct("=BBxB2s2s16x16s20xI4xI")  # inet_diag_msg
_ATTRIBUTE = struct.Struct("=HH")
_TCP_INFO = struct.Struct("=24xI16xI4xII8xI28xI16xQQ")  # As far as Linux 4.1 has it.
_LINE = re.compile(
    rb"(?m)^ *\d+: \w+:([0-9A-F]{4}) ([0-9A-F]{8}|[0-9A-F]{32}):([0-9A-F]{4}) ([0-9A-F]{2})"
    rb" ([0-9A-F]{8}):\S+ \S+ ([0-9A-F]{8}) +\d+ +\d+ (\d{1,20})\b"
)
_MAPPED = bytes(10) + b"\xff\xff"  # An IPv4 address on an IPv6 socket.


class TcpInfo(NamedTuple):
    unacked: int
    last_sent_ms: int  # Of data; all three are times ago.
    last_received_ms: int
    last_ack_ms: int
    rtt_us: int
    retransmits: int
    acked_bytes: int
    received_bytes: int


class TcpSocket(NamedTuple):
    state: int
    local_port: int
    address: bytes
    port: int
    send_queue_bytes: int
    timeouts: int  # Retransmission timeouts since the last acknowledgement.
    info: TcpInfo | None


def format_address(address: bytes) -> str:
    address = address.removeprefix(_MAPPED)
    return socket.inet_ntop(socket.AF_INET if len(address) == 4 else socket.AF_INET6, address)


def read_proc(process_dir: str) -> dict[int, TcpSocket]:
    """The sockets by inode. Raises OSError if the namespace's table cannot be read."""
    text = read_bytes(f"{process_dir}/net/tcp")
    if os.path.exists(f"{process_dir}/net/tcp6"):
        text += b"\n" + read_bytes(f"{process_dir}/net/tcp6")
    found = {}
    for local, words, *numbers, inode in _LINE.findall(text):
        port, state, queued, timeouts = (int(number, 16) for number in numbers)
        if state in _STATES:
            parts = (struct.pack("=I", int(words[i : i + 8], 16)) for i in range(0, len(words), 8))
            found[int(inode)] = TcpSocket(
                state, int(local, 16), b"".join(parts), port, queued, timeouts, None
            )
    return found


def dump(namespace: str | None) -> dict[int, TcpSocket]:
    """The sockets by inode. `namespace` is a file like /proc/PID/ns/net, or None for our own."""
    found: dict[int, TcpSocket] = {}
    states = sum(1 << state for state in _STATES)
    with _open_in(namespace) if namespace else _open() as channel:
        for family in (socket.AF_INET, socket.AF_INET6):
            request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << _INET_DIAG_INFO - 1, states)
            size, flags = _HEADER.size + len(request), NLM_F_REQUEST | NLM_F_DUMP
            channel.send(_HEADER.pack(size, SOCK_DIAG_BY_FAMILY, flags, family, 0) + request)
            found.update(_replies(channel))
    return found


def _open() -> socket.socket:
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_SOCK_DIAG)


def _open_in(namespace: str) -> socket.socket:
    """A socket stays in the namespace in which it was made. Only a new thread enters that."""

    def enter_and_open() -> socket.socket:
        with open(open_file(namespace), "rb") as file:
            if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), _CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return _open()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(enter_and_open).result()


def _replies(channel: socket.socket) -> Iterator[tuple[int, TcpSocket]]:
    while True:
        data, start = channel.recv(1 << 16), 0
        while start < len(data):
            size, kind, *_ = _HEADER.unpack_from(data, start)
            if kind in (NLMSG_DONE, NLMSG_ERROR):
                if error := -struct.unpack_from("=i", data, start + _HEADER.size)[0]:
                    raise OSError(error, os.strerror(error))
                return
            yield _parse(data, start + _HEADER.size, start + size)
            start += size + 3 & ~3


def _parse(data: bytes, start: int, end: int) -> tuple[int, TcpSocket]:
    family, state, timeouts, local, port, address, queued, inode = _MESSAGE.unpack_from(data, start)
    start, info = start + _MESSAGE.size, None
    while start < end:
        size, kind = _ATTRIBUTE.unpack_from(data, start)
        if kind == _INET_DIAG_INFO and size >= _ATTRIBUTE.size + _TCP_INFO.size:
            info = TcpInfo._make(_TCP_INFO.unpack_from(data, start + _ATTRIBUTE.size))
            break
        start += size + 3 & ~3
    address = address[:4] if family == socket.AF_INET else address
    local, port = int.from_bytes(local), int.from_bytes(port)
    return inode, TcpSocket(state, local, address, port, queued, timeouts, info)
