"""Servers' addresses as the kernel prints them."""

import ipaddress
import re

from vmtop.collectors.system.hostfs import to_number
from vmtop.sample.vms import Server


def server_at(host: str | None, port: str | None = None) -> Server | None:
    """The kernel prints IPv6 addresses in full. They are shortened, as other programs show them."""
    if not host or host == "(null)":
        return None
    try:
        return Server(str(ipaddress.ip_address(host)), to_number(port) or None)
    except ValueError:
        return Server(host, to_number(port) or None)


def parse_servers(text: str, separator: str = ",") -> tuple[Server, ...]:
    """Parses a list of hosts with or without ports. IPv6 needs brackets before a port."""
    pattern = r"(?:\[([\w:.%-]+)\]|([\w.-]+|\w*:\w*:[\w:.]*))(?::([0-9]+))?"
    matches = (re.fullmatch(pattern, each) for each in text.split(separator))
    servers = (server_at(match[1] or match[2], match[3]) for match in matches if match)
    return tuple(dict.fromkeys(filter(None, servers)))
