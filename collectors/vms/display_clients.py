"""The clients of a VM's displays, which libvirt's read-only interface does not report."""

import ipaddress
import re
import struct

from vmtop.collectors.system.hostfs import read_text
from vmtop.collectors.vms.cmdline.services import address_of

_ESTABLISHED = re.compile(
    r"(?m)^ *\d+: \w+:([0-9A-F]{4}) ([0-9A-F]{8}|[0-9A-F]{32}):\w+ 01 (?:\S+ +){5}(\d+)"
)


def read_connections(process_dir: str) -> dict[int, tuple[int, str]]:
    """The local port and the peer of each TCP connection in that namespace, by inode."""
    found = {}
    for name in ("tcp", "tcp6"):
        for port, peer, inode in _ESTABLISHED.findall(read_text(f"{process_dir}/net/{name}") or ""):
            words = (struct.pack("=I", int(peer[i : i + 8], 16)) for i in range(0, len(peer), 8))
            address = address_of(str(ipaddress.ip_address(b"".join(words))))
            found[int(inode)] = int(port, 16), address or ""
    return found
