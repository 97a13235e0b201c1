"""Numbers and addresses as the kernel prints them."""

import ipaddress
import re

from vmtop.collectors.system.hostfs import read_text
from vmtop.sample.vms import Server


def to_number(text: str | None) -> int | None:
    """Decimal or 0x. None for anything else, or for more than a sample can hold."""
    if not text or not re.fullmatch(r"[0-9]{1,20}|0x[0-9a-f]{1,16}", text):
        return None
    number = int(text, 16 if text.startswith("0x") else 10)
    return number if number < 2**64 else None


def read_number(path: str) -> int | None:
    return to_number(read_text(path))


def read_size(block_directory: str) -> int | None:
    sectors = read_number(f"{block_directory}/size")
    return sectors * 512 if sectors and sectors < 2**54 else None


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
