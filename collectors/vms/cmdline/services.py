"""The guest agent, shares and displays on a QEMU command line."""

import ipaddress
import re
from collections.abc import Iterator

from vmtop.collectors.system.hostfs import as_text
from vmtop.collectors.vms.cmdline.options import CommandLine, Option, is_on
from vmtop.sample.vms import Service

AGENT_PORT = "org.qemu.guest_agent.0"
_VNC, _WEBSOCKET = 5900, 5700  # The ports of display 0.


def address_of(host: str) -> str | None:
    """Normalizes an IP address. Returns None for a host name, which is never resolved."""
    host = {"": "0.0.0.0", "localhost": "127.0.0.1"}.get(host, host.strip("[]"))
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return str(getattr(address, "ipv4_mapped", None) or address)


def _port(text: str | None, base: int = 0) -> int | None:
    return base + int(text) if text and re.fullmatch(r"[0-9]{1,5}", text) else None


def agent_chardev(line: CommandLine) -> str | None:
    devices = line.each("device", implied="driver")
    return next((d.get("chardev") for d in devices if d.get("name") == AGENT_PORT), None)


def configured_services(line: CommandLine) -> tuple[Service, ...]:
    agent = [Service("agent")] if agent_chardev(line) else []
    vnc = line.each("vnc", implied="vnc") + [d for d in line.each("display") if "vnc" in d]
    displays = [service for option in vnc for service in _vnc(option)]
    return (*agent, *_shares(line), *displays, *_spice(line.merged("spice")))


def _shares(line: CommandLine) -> Iterator[Service]:
    backends = {each.get("id"): each for each in line.each("fsdev", "chardev", implied="backend")}
    shares = [
        ("9p", each.get("mount_tag"), each) for each in line.each("virtfs", implied="backend")
    ]
    for device in line.each("device", implied="driver"):
        if device.get("driver", "").startswith("virtio-9p"):
            shares.append(("9p", device.get("mount_tag"), backends.get(device.get("fsdev"), {})))
        elif device.get("driver", "").startswith("vhost-user-fs"):
            shares.append(("virtiofs", device.get("tag"), backends.get(device.get("chardev"), {})))
    for kind, tag, backend in shares:
        yield Service(kind, tag and as_text(tag), as_text(backend.get("path", "")) or None)


def _vnc(option: Option) -> Iterator[Service]:
    host, colon, display = option.get("vnc", "").rpartition(":")
    if host.startswith("unix"):
        yield Service("vnc", path=as_text(option["vnc"].partition(":")[2]))
    elif colon:  # With `to`, QEMU takes the first port that is free.
        yield Service(
            "vnc", None, None, address_of(host), None if "to" in option else _port(display, _VNC)
        )
    if colon and (websocket := option.get("websocket", "off")) != "off":
        own_host, _, port = websocket.rpartition(":")
        number = _port(display, _WEBSOCKET) if is_on(port) else _port(port)
        yield Service("websocket", address=address_of(own_host or host), port=number)


def _spice(option: Option) -> Iterator[Service]:
    if is_on(option.get("unix")):
        yield Service("spice", path=as_text(option.get("addr", "")) or None)
    for port in filter(None, (_port(option.get(key)) for key in ("port", "tls-port"))):
        yield Service("spice", address=address_of(option.get("addr", "")), port=port)
