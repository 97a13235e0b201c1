"""Displays with their clients, and whether the guest agent is connected."""

from msgspec import Struct
from msgspec.structs import replace

from vmtop.collectors.monitors.qmp.client import Session
from vmtop.collectors.vms.cmdline.config import Config
from vmtop.collectors.vms.cmdline.services import address_of
from vmtop.sample.vms import Service

MAX_CLIENTS = 32


class Endpoint(Struct):
    host: str = ""
    service: str = ""
    family: str = ""
    websocket: bool = False


class Vnc(Struct):
    server: list[Endpoint] = []
    clients: list[Endpoint] = []


class Channel(Struct, rename="kebab"):
    host: str
    connection_id: int


class Spice(Struct):
    channels: list[Channel] = []


class Chardev(Struct, rename="kebab"):
    label: str
    frontend_open: bool


def _clients(hosts: list[str]) -> tuple[str, ...]:
    """A client on a Unix socket is reported as 127.0.0.1."""
    return tuple((host and address_of(host)) or "127.0.0.1" for host in hosts[:MAX_CLIENTS])


def _vnc(server: Endpoint, clients: list[Endpoint]) -> Service:
    own = [c.host for c in clients if (c.websocket, c.family) == (server.websocket, server.family)]
    service = Service("websocket" if server.websocket else "vnc", clients=_clients(own))
    if not server.service.isdecimal():
        return replace(service, path=server.service)
    return replace(service, address=address_of(server.host), port=int(server.service[:5]))


async def query_services(session: Session, config: Config) -> tuple[Service, ...]:
    services = []
    for service in config.services:
        if service.kind == "agent":  # QEMU knows whether the guest has its end of the port open.
            chardevs = await session.try_query("query-chardev", list[Chardev]) or []
            states = (c.frontend_open for c in chardevs if c.label == config.agent_chardev)
            services.append(replace(service, connected=next(states, None)))
        elif service.kind == "spice":
            spice = await session.try_query("query-spice", Spice)
            hosts = {c.connection_id: c.host for c in spice.channels} if spice else None
            services.append(
                replace(service, clients=None if hosts is None else _clients([*hosts.values()]))
            )
        elif service.kind not in ("vnc", "websocket"):
            services.append(service)
    for display in await session.try_query("query-vnc-servers", list[Vnc]) or ():
        services += [_vnc(server, display.clients) for server in display.server]
    return tuple(services)
