"""The TCP connections to iSCSI portals, NVMe controllers and NFS servers."""

import time
from collections.abc import Callable

from vmtop.collectors.base import Result, Unavailable
from vmtop.collectors.storage.remote.paced import PacedCollector
from vmtop.collectors.storage.sockets import tcp_tables
from vmtop.collectors.system.hostfs import HostFs
from vmtop.sample.core import MISSING, UNUSED
from vmtop.sample.remote_stores import PORTALS, Portal, Portals
from vmtop.sample.vms import Server

SOCKETS_PER_ITEM = 10  # This many cost as much to dump as a path costs to read.


class PortalCollector(PacedCollector[Portals]):
    source = PORTALS
    is_often_absent = True

    def __init__(self, fs: HostFs, servers: Callable[[], frozenset[Server]]) -> None:
        self._fs, self._servers = fs, servers

    def read_all(self) -> tuple[Result[Portals], int]:
        if not (servers := self._servers()):
            raise Unavailable(UNUSED, "no iSCSI, NVMe-oF or NFS server has an IP address")
        if not self._fs.shares_network:
            fix = "run vmtop in the host's network namespace"
            raise Unavailable(MISSING, "the host's sockets are in another namespace", fix)
        sockets, ports = tcp_tables.dump(None).values(), {server.port for server in servers}
        infos: dict[Server, list[tcp_tables.TcpInfo]] = {}
        for each in sockets:
            if each.port in ports and each.state == tcp_tables.ESTABLISHED and each.info:
                server = Server(tcp_tables.format_address(each.address), each.port)
                infos.setdefault(server, []).append(each.info)
        portals = tuple(_portal(server, infos[server]) for server in infos if server in servers)
        detail, time_ns = f"connected: {len(portals)} of {len(servers)}", time.monotonic_ns()
        result = Result(Portals(portals), detail=detail, time_ns=time_ns)
        return result, len(sockets) // SOCKETS_PER_ITEM


def _portal(server: Server, infos: list[tcp_tables.TcpInfo]) -> Portal:
    latest = min(infos, key=lambda info: info.last_sent_ms)
    return Portal(server, len(infos), latest.rtt_us, sum(info.retransmits for info in infos))
