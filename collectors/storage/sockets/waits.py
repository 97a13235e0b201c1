"""Tells a connection that waits for its peer from one that is idle.

In each of these protocols the client asks and the server replies. So a connection waits if it has
sent data since it last received any.
"""

from typing import NamedTuple

from vmtop.collectors.storage.sockets.tcp_tables import CLOSE_WAIT, SYN_SENT, TcpInfo, TcpSocket
from vmtop.sample.sockets import CLOSED, CONNECTING, NO_REPLY, UNREACHABLE

MAX_ACK_DELAY_MS = 500  # RFC 1122


class Waiting(NamedTuple):
    state: str
    since_ms: int
    received_bytes: int  # When this grows, the peer has answered.


def track_wait(tcp: TcpSocket, known: Waiting | None, now_ms: int) -> Waiting | None:
    """Keeps the start of a known wait, which keepalives and new connections would hide."""
    info, since_ms = tcp.info, now_ms
    if tcp.state in (SYN_SENT, CLOSE_WAIT):
        state = CONNECTING if tcp.state == SYN_SENT else CLOSED
    elif tcp.timeouts:
        state = UNREACHABLE
    elif info and not info.received_bytes:  # The kernel accepts for a server that has stopped.
        state, since_ms = NO_REPLY, now_ms - info.last_received_ms
    elif info and _has_asked(info):
        state, since_ms = NO_REPLY, now_ms - info.last_sent_ms
    else:
        return None
    received_bytes = info.received_bytes if info else 0
    if known and received_bytes in (0, known.received_bytes):
        since_ms = min(since_ms, known.since_ms)
    return Waiting(state, since_ms, received_bytes)


def _has_asked(info: TcpInfo) -> bool:
    if info.last_sent_ms != info.last_received_ms:
        return info.last_sent_ms < info.last_received_ms
    # Both were in one jiffy. A reply acknowledges its request, so a later acknowledgement is for a
    # request that came after the reply. One that is much later answers a TCP keepalive.
    return 0 < info.last_sent_ms - info.last_ack_ms <= MAX_ACK_DELAY_MS
