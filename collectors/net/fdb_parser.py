"""Parses the fdb's netlink messages. pyroute2's ndmsg is too slow for a large table."""

import struct

from msgspec.structs import replace

from vmtop.collectors.net import netlink
from vmtop.sample.net import FdbEntry

REMEMBERED_ROWS = 4096

_AF_BRIDGE = 7
_NDMSG = struct.Struct("=BxxxiHBB")
_DST, _LLADDR, _VLAN, _PORT, _VNI, _IFINDEX, _MASTER, _SRC_VNI, _NH_ID = 1, 2, 5, 6, 7, 8, 9, 11, 13
_CACHEINFO = 3
_NUMBERS = {_VLAN, _VNI, _IFINDEX, _MASTER, _SRC_VNI, _NH_ID}

DUMP_REQUEST = _NDMSG.pack(_AF_BRIDGE, 0, 0, 0, 0)


def parse_entry(data: bytes) -> FdbEntry | None:
    family, link, state, flags, _ = _NDMSG.unpack_from(data, netlink.HEADER.size)
    if family != _AF_BRIDGE:
        return None
    found = netlink.attributes(data, netlink.HEADER.size + _NDMSG.size)
    if _LLADDR not in found:
        return None
    numbers = netlink.numbers(found, _NUMBERS)
    remote, port = found.get(_DST), found.get(_PORT)
    return FdbEntry(
        mac=found[_LLADDR].hex(":"),
        link=link,
        state=state,
        flags=flags,
        master=numbers.get(_MASTER),
        vlan=numbers.get(_VLAN),
        remote=netlink.as_address(remote) if remote else None,
        port=int.from_bytes(port[:2], "big") if port else None,
        vni=numbers.get(_VNI),
        source_vni=numbers.get(_SRC_VNI),
        via=numbers.get(_IFINDEX),
        nexthop=numbers.get(_NH_ID),
    )


class RowParser:
    """Most rows differ from another only in their MAC and their age, so the rest is parsed once."""

    def __init__(self) -> None:
        self._cuts: dict[int, struct.Struct] = {}  # By the length of a message.
        self._alike: dict[tuple[bytes, bytes, bytes], FdbEntry] = {}

    def parse(self, data: bytes) -> FdbEntry | None:
        if cut := self._cuts.get(len(data)):
            # The rest includes each attribute's header, so a match also proves the cut right.
            head, mac, middle, tail = cut.unpack(data)
            if alike := self._alike.get((head, middle, tail)):
                return replace(alike, mac=mac.hex(":"))
        if (entry := parse_entry(data)) and (cut := _cut_for(data)):
            if len(self._alike) >= REMEMBERED_ROWS:
                self._alike.clear()
            head, _, middle, tail = cut.unpack(data)
            self._cuts[len(data)], self._alike[head, middle, tail] = cut, entry
        return entry


def _cut_for(data: bytes) -> struct.Struct | None:
    """It gives the MAC and what lies around it, without the header and the age."""
    spans = netlink.spans(data, netlink.HEADER.size + _NDMSG.size)
    mac_start, mac_end = spans[_LLADDR]
    age_start, age_end = spans.get(_CACHEINFO, (len(data), len(data)))
    if age_start < mac_end:
        return None
    head, mac = mac_start - netlink.HEADER.size, mac_end - mac_start
    middle, age, tail = age_start - mac_end, age_end - age_start, len(data) - age_end
    return struct.Struct(f"={netlink.HEADER.size}x{head}s{mac}s{middle}s{age}x{tail}s")
