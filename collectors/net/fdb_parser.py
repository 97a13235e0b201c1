"""Parses the fdb's netlink messages. pyroute2's ndmsg is too slow for a large table."""

import socket
import struct
import sys

from msgspec.structs import replace

from vmtop.collectors.net.fdb_messages import NDMSG, attribute_spans
from vmtop.collectors.net.raw_netlink import HEADER
from vmtop.sample.net import FdbEntry

MAX_TEMPLATES = 4096

# The NDA_* attributes of linux/neighbour.h.
_DST, _LLADDR, _VLAN, _PORT, _VNI, _IFINDEX, _MASTER, _SRC_VNI, _NH_ID = 1, 2, 5, 6, 7, 8, 9, 11, 13
_CACHEINFO = 3
_NUMBERS = {_VLAN, _VNI, _IFINDEX, _MASTER, _SRC_VNI, _NH_ID}


def _format_address(raw: bytes) -> str:
    return socket.inet_ntop(socket.AF_INET if len(raw) == 4 else socket.AF_INET6, raw)


def parse_entry(data: bytes) -> FdbEntry | None:
    family, link, state, flags, _ = NDMSG.unpack_from(data, HEADER.size)
    if family != socket.AF_BRIDGE:
        return None
    found = {kind: data[start:end] for kind, (start, end) in attribute_spans(data).items()}
    if _LLADDR not in found:
        return None
    numbers = {k: int.from_bytes(found[k][:4], sys.byteorder) for k in found.keys() & _NUMBERS}
    remote, port = found.get(_DST), found.get(_PORT)
    return FdbEntry(
        mac=found[_LLADDR].hex(":"),
        link=link,
        state=state,
        flags=flags,
        master=numbers.get(_MASTER),
        vlan=numbers.get(_VLAN),
        remote=_format_address(remote) if remote else None,
        port=int.from_bytes(port[:2], "big") if port else None,
        vni=numbers.get(_VNI),
        source_vni=numbers.get(_SRC_VNI),
        via=numbers.get(_IFINDEX),
        nexthop=numbers.get(_NH_ID),
    )


class RowParser:
    """Most rows differ from another only in MAC and age, so a parsed row serves as a template."""

    def __init__(self) -> None:
        self._layouts: dict[int, struct.Struct] = {}  # By message length.
        self._templates: dict[tuple[bytes, bytes, bytes], FdbEntry] = {}

    def parse(self, data: bytes) -> FdbEntry | None:
        if layout := self._layouts.get(len(data)):
            # The key includes every attribute header, so a match also confirms the layout.
            head, mac, middle, tail = layout.unpack(data)
            if template := self._templates.get((head, middle, tail)):
                return replace(template, mac=mac.hex(":"))
        if (entry := parse_entry(data)) and (layout := _layout_of(data)):
            if len(self._templates) >= MAX_TEMPLATES:
                self._templates.clear()
            head, _, middle, tail = layout.unpack(data)
            self._layouts[len(data)], self._templates[head, middle, tail] = layout, entry
        return entry


def _layout_of(data: bytes) -> struct.Struct | None:
    """A layout that unpacks the MAC and the bytes around it, and skips the header and the age."""
    spans = attribute_spans(data)
    mac_start, mac_end = spans[_LLADDR]
    age_start, age_end = spans.get(_CACHEINFO, (len(data), len(data)))
    if age_start < mac_end:
        return None
    head, mac = mac_start - HEADER.size, mac_end - mac_start
    middle, age, tail = age_start - mac_end, age_end - age_start, len(data) - age_end
    return struct.Struct(f"={HEADER.size}x{head}s{mac}s{middle}s{age}x{tail}s")
