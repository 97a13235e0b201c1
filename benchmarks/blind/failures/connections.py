"""Fills the conntrack table of its network namespace with connections that cannot be evicted.

    connections.py COUNT          adds that many, and exits
    connections.py COUNT more     keeps adding further ones, and removes those when it is terminated

The limit is the host's, but each namespace has a count of its own. pyroute2 would take over a
minute to encode a full table.
"""

import contextlib
import errno
import signal
import socket
import struct
import sys
import time

NETFILTER, NEW, DELETE = 12, 0x100, 0x102
REQUEST, CREATE, NESTED = 1, 0x400, 0x8000
CONFIRMED_AND_ASSURED, TIMEOUT_S = 0b1110, 300
BATCH = 100


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def _tuple(kind: int, source: bytes, destination: bytes) -> bytes:
    addresses = _attribute(1, source) + _attribute(2, destination)
    ports = _attribute(1, b"\x11") + _attribute(2, b"\0\x09") + _attribute(3, b"\0\x09")
    return _attribute(
        NESTED | kind, _attribute(NESTED | 1, addresses) + _attribute(NESTED | 2, ports)
    )


def _message(kind: int) -> bytes:
    """HERE stands for the address in which connections differ."""
    server = socket.inet_aton("192.0.2.1")
    body = struct.pack("B3x", socket.AF_INET) + _tuple(1, b"HERE", server)
    if kind == NEW:
        body += _tuple(2, server, b"HERE") + _attribute(3, CONFIRMED_AND_ASSURED.to_bytes(4))
        body += _attribute(7, TIMEOUT_S.to_bytes(4))
    return struct.pack("=IHH8x", 16 + len(body), kind, REQUEST | CREATE * (kind == NEW)) + body


def _send(channel: socket.socket, kind: int, numbers: range) -> bool:
    """Returns whether the table had room. The kernel answers only what fails."""
    message, has_room = _message(kind), True
    for start in range(0, len(numbers), BATCH):
        addresses = ((10 << 24 | 128 << 16 | n).to_bytes(4) for n in numbers[start : start + BATCH])
        channel.send(b"".join(message.replace(b"HERE", address) for address in addresses))
        with contextlib.suppress(BlockingIOError):
            while code := -struct.unpack_from("=i", channel.recv(4096, socket.MSG_DONTWAIT), 16)[0]:
                assert code in (errno.ENOMEM, errno.ENOENT), errno.errorcode[code]
                has_room = False
    return has_room


def main(count: int, is_more: bool) -> None:
    channel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETFILTER)
    if not is_more:
        _send(channel, NEW, range(count))
        return
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    last, deadline_s = count, time.monotonic() + TIMEOUT_S
    while not signal.sigpending() and time.monotonic() < deadline_s:
        last += BATCH
        if not _send(channel, NEW, range(last - BATCH, last)):
            time.sleep(0.05)
    _send(channel, DELETE, range(count, last))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:] == ["more"])
