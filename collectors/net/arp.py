"""IPv4 addresses that move back and forth between MACs, as they do when two machines use one.

The host's own ARP table has only the addresses that it talks to. A bridge also hands the host every
ARP request that a VM broadcasts. A packet socket of that protocol gets a copy of those. It sends
nothing, makes no link promiscuous, and is not called for any other packet. The kernel drops what
does not fit its buffer.
"""

import contextlib
import functools
import re
import socket
import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from vmtop.collectors.base import RUN_AS_ROOT, BlockingCollector, Result, Unavailable
from vmtop.collectors.net import netlink
from vmtop.collectors.system.hostfs import HostFs, as_text, read_text
from vmtop.collectors.vms.guest import Guests
from vmtop.sample.core import MISSING, PARTIAL, UNUSED
from vmtop.sample.net import ARP, FLOOD, AddressMoves, Arp
from vmtop.sample.vms import VMS

MAX_PACKETS = 500  # In one reading.
MAX_ADDRESSES, MAX_MOVED, MAX_MACS, MAX_MOVES = 20_000, 64, 4, 6
RECALL_NS = 300 * 10**9  # A guest asks for its gateway about once a minute.
TABLE_SHARE = 0.005  # Reads of the table are limited to this share of one CPU.

_ETH_P_ARP = 0x0806
_PACKET = struct.Struct("!6s2x6s4s")  # The kinds of address, and the sender's two.
_ETHERNET_AND_IPV4 = b"\0\1\x08\0\6\4"
_ROW = re.compile(r"^([\d.]{7,15}) +0x1 +0x2 +([0-9a-f:]{17}) +\S+ +(\S+)$", re.MULTILINE)


class Claim(NamedTuple):
    link: str
    address: str
    mac: str


@functools.lru_cache(maxsize=1024)  # A machine repeats its requests.
def parse_packet(data: bytes, link: str) -> Claim | None:
    if len(data) < _PACKET.size:
        return None
    kinds, mac, address = _PACKET.unpack_from(data)
    is_claim = kinds == _ETHERNET_AND_IPV4 and any(address)  # A probe has no address yet.
    return Claim(as_text(link), socket.inet_ntoa(address), mac.hex(":")) if is_claim else None


def parse_table(text: str) -> list[Claim]:
    """The entries that were learned."""
    return [Claim(link, ip, mac) for ip, mac, link in _ROW.findall(text) if mac != FLOOD]


@dataclass(slots=True)
class _Holders:
    mac: str
    since_ns: dict[str, int]  # By MAC, in the order in which they came.
    moves_ns: tuple[int, ...] = ()


class Tracker:
    """Counts only the moves back to an earlier holder, and one in each reading. DHCP hands an
    address on, and both ends of a failover may announce it for a moment."""

    def __init__(self) -> None:
        self._all: dict[tuple[str, str], _Holders] = {}
        self._moved: dict[tuple[str, str], _Holders] = {}

    def note(self, claim: Claim, time_ns: int) -> None:
        key, mac = (claim.link, claim.address), claim.mac
        holders = self._all.pop(key) if key in self._all else _Holders(mac, {mac: time_ns})
        self._all[key] = holders  # The last is the latest.
        if len(self._all) > MAX_ADDRESSES:
            del self._all[next(iter(self._all))]
        if mac not in holders.since_ns:
            kept = list(holders.since_ns.items())[1 - MAX_MACS :]
            # Unless they contend for it, those before the last holder have given it up.
            holders.since_ns = {m: ns for m, ns in kept if m == holders.mac or key in self._moved}
            holders.since_ns[mac] = time_ns
        elif mac != holders.mac and time_ns not in holders.moves_ns:
            holders.moves_ns = (*holders.moves_ns, time_ns)[-MAX_MOVES:]
            if len(self._moved) < MAX_MOVED:
                self._moved[key] = holders
        holders.mac = mac

    def moved(self, time_ns: int) -> Iterator[AddressMoves]:
        for (link, address), holders in list(self._moved.items()):
            holders.moves_ns = tuple(ns for ns in holders.moves_ns if time_ns - ns <= RECALL_NS)
            if holders.moves_ns:
                macs, first_ns = tuple(holders.since_ns), min(holders.since_ns.values())
                yield AddressMoves(address, link, macs, first_ns, holders.moves_ns)
            else:
                del self._moved[link, address]


class ArpCollector(BlockingCollector[Arp]):
    source = ARP
    after = (VMS,)

    def __init__(self, fs: HostFs, guests: Guests) -> None:
        self._fs, self._guests = fs, guests
        self._socket: socket.socket | None = None
        self._deaf: Unavailable | None = None  # Why there is no socket.
        # The table lags behind the wire, so one tracker for both would see moves that are none.
        self._in_table, self._on_wire = Tracker(), Tracker()
        self._table: str | None = None
        self._table_due_s, self._arp = 0.0, Arp(())

    def close(self) -> None:
        if self._socket:
            self._socket.close()

    def read(self) -> Result[Arp]:
        if not any(guest.vm.nics and not guest.vm.netns for guest in self._guests.all):
            raise Unavailable(UNUSED, "no VM has a tap")
        time_ns = time.monotonic_ns()
        self._read_table(time_ns)
        for claim in self._received():
            self._on_wire.note(claim, time_ns)
        if (
            arp := Arp((*self._in_table.moved(time_ns), *self._on_wire.moved(time_ns)))
        ) != self._arp:
            self._arp = arp
        if self._deaf is None:
            return Result(self._arp, detail="the ARP table, and the requests that reach the host")
        if self._table is None:
            raise Unavailable(MISSING, self._deaf.detail, self._deaf.fix)
        detail = f"only the host's own ARP table is seen: {self._deaf.detail}"
        return Result(self._arp, PARTIAL, detail, self._deaf.fix)

    def _read_table(self, time_ns: int) -> None:
        if time.monotonic() < self._table_due_s:
            return
        began_s = time.thread_time()
        if (text := read_text(f"{self._fs.own}/net/arp")) != self._table:
            for claim in parse_table(text or ""):
                self._in_table.note(claim, time_ns)
        self._table = text
        self._table_due_s = time.monotonic() + (time.thread_time() - began_s) / TABLE_SHARE

    def _received(self) -> Iterator[Claim]:
        if not (self._socket or self._deaf):
            try:
                self._socket = self._listen()
            except Unavailable as error:
                self._deaf = error
        if self._socket is None:
            return
        with contextlib.suppress(BlockingIOError):
            for _ in range(MAX_PACKETS):
                data, (link, _, kind, *_) = self._socket.recvfrom(_PACKET.size)
                # Such a frame belongs to a VLAN that the host is not in, and has lost its tag.
                if kind != socket.PACKET_OTHERHOST and (claim := parse_packet(data, link)):
                    yield claim

    def _listen(self) -> socket.socket:
        netlink.check_namespace(self._fs)
        kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
        try:
            return socket.socket(socket.AF_PACKET, kind, socket.htons(_ETH_P_ARP))
        except OSError as error:
            fix = RUN_AS_ROOT if isinstance(error, PermissionError) else ""
            raise Unavailable(PARTIAL, f"no packet socket: {error.strerror}", fix) from error
