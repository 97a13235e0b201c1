"""Sums connections by peer, and keeps each peer's totals while connections come and go."""

import itertools
from collections.abc import Mapping
from statistics import fmean

from vmtop.collectors.storage.sockets.tcp_tables import SYN_SENT, TcpInfo, TcpSocket, format_address
from vmtop.collectors.storage.sockets.waits import Waiting, track_wait
from vmtop.sample.sockets import Peer, Sockets, Wait

MIN_WAIT_MS = 1000
GRACE_MS = 2000  # A QEMU that starts or exits has no connection for a moment.
RECENT_MS = 5000  # An idle connection keeps the round trip that it measured long ago.

Connections = Mapping[int, TcpSocket]  # By inode.
_PeerId = tuple[str, bytes, int]  # The same address is another host in another namespace.


class PeerTotals:
    def __init__(self) -> None:
        self._next_number = itertools.count(1)
        self._numbers: dict[_PeerId, int] = {}
        self._last = Sockets({}, {})
        self._infos: dict[int, TcpInfo] = {}
        self._waiting: dict[int, Waiting] = {}
        self._longest: dict[tuple[str, int], Waiting] = {}  # By VM and peer.
        self._unconnected_ms: dict[str, int] = {}  # Since when, by VM.

    def update(self, vms: Mapping[str, tuple[str, Connections]], now_ms: int) -> Sockets:
        """`vms` has the network namespace and the connections of each VM."""
        numbers: dict[_PeerId, int] = {}
        by_peer: dict[int, dict[int, TcpSocket]] = {}
        waiting: dict[int, Waiting] = {}
        longest: dict[tuple[str, int], Waiting] = {}
        peers_of = {}
        self._unconnected_ms = {
            key: self._unconnected_ms.get(key, now_ms) for key, (_, own) in vms.items() if not own
        }
        for key, (namespace, connections) in vms.items():
            if not connections and now_ms - self._unconnected_ms[key] < GRACE_MS:
                continue
            own = set()
            for inode, tcp in connections.items():
                peer = namespace, tcp.address, tcp.port
                if (number := numbers.get(peer)) is None:
                    number = numbers[peer] = self._numbers.get(peer) or next(self._next_number)
                own.add(number)
                by_peer.setdefault(number, {})[inode] = tcp
                if found := track_wait(tcp, self._known_wait(inode, key, number), now_ms):
                    waiting[inode] = found
                    if found.since_ms <= longest.get((key, number), found).since_ms:
                        longest[key, number] = found
            known, now = self._last.vms.get(key), tuple(sorted(own))
            peers_of[key] = known if known is not None and known == now else now
        peers = {
            n: self._sum(n, address, port, by_peer[n]) for (_, address, port), n in numbers.items()
        }
        self._infos = {i: t.info for each in by_peer.values() for i, t in each.items() if t.info}
        self._numbers, self._waiting, self._longest = numbers, waiting, longest
        waits: dict[str, dict[int, Wait]] = {}
        for (key, number), (state, since_ms, _) in longest.items():
            if now_ms - since_ms >= MIN_WAIT_MS:
                waits.setdefault(key, {})[number] = Wait(state, now_ms - since_ms)
        same = peers_of == self._last.vms
        self._last = Sockets(peers, self._last.vms if same else peers_of, waits)
        return self._last

    def _known_wait(self, inode: int, key: str, number: int) -> Waiting | None:
        """libiscsi and Gluster reconnect when a server is silent, and the wait goes on."""
        if inode in self._waiting or inode in self._infos:
            return self._waiting.get(inode)
        return self._longest.get((key, number))

    def _sum(self, number: int, address: bytes, port: int, connections: Connections) -> Peer:
        opened = {inode: tcp for inode, tcp in connections.items() if tcp.state != SYN_SENT}
        queued = sum([tcp.send_queue_bytes for tcp in opened.values()])
        basics = format_address(address), port, len(opened), queued
        infos = {inode: tcp.info for inode, tcp in opened.items() if tcp.info}
        if not infos:
            return Peer(*basics)
        last = self._last.peers.get(number)
        moved, retransmits = (last.moved_bytes or 0, last.retransmits or 0) if last else (0, 0)
        for inode, new in infos.items():
            if old := self._infos.get(inode):  # A new connection's past is of unknown length.
                moved += new.acked_bytes - old.acked_bytes + new.received_bytes - old.received_bytes
                retransmits += (new.retransmits - old.retransmits) % 2**32
        latest_ms = min([info.last_sent_ms for info in infos.values()])
        rtts = [i.rtt_us for i in infos.values() if i.last_sent_ms <= latest_ms + RECENT_MS]
        return Peer(
            *basics,
            unacked=sum([info.unacked for info in infos.values()]),
            rtt_us=round(fmean(rtts)) or None,
            silent_ms=min([info.last_received_ms for info in infos.values()]),
            moved_bytes=moved,
            retransmits=retransmits,
        )
