"""The bridges and ports of Open vSwitch, from its database.

A monitor (RFC 7047) sends the chosen columns once, and then their changes. It takes no lock, and
ovsdb-server merges the changes for a client that does not read. The columns of statistics, which
change every 5 s, are not among them.
"""

import contextlib
import ipaddress
import os
import re
import time
from typing import Any

import msgspec
from msgspec.structs import replace

from vmtop.collectors.base import BlockingCollector, Result, Unavailable
from vmtop.collectors.net.ovs_rpc import WAIT_S, Connection, not_running, printable, run_dirs
from vmtop.collectors.system.hostfs import HostFs
from vmtop.sample.core import ERROR, STALE, STARTING
from vmtop.sample.net import OVSDB, OvsBridge, Ovsdb, OvsInterface, OvsPort, Vxlan

ECHO_EVERY_S = 5  # A stopped server sends no changes, just as an idle one.
MAX_FORMER_PORTS = 256

_DAEMON = "ovsdb-server"
_COLUMNS = {
    "Bridge": ("name", "ports", "controller", "fail_mode"),
    "Port": ("name", "interfaces", "tag", "trunks", "vlan_mode", "bond_mode"),
    "Interface": ("name", "type", "options", "ofport", "link_state", "mtu", "status"),
}
MONITOR = "monitor", "Open_vSwitch", None, {t: {"columns": c} for t, c in _COLUMNS.items()}
_UDP_PORTS = {"vxlan": 4789, "geneve": 6081}
_BAD_ROW = (LookupError, TypeError, ValueError, AttributeError)

_Row = dict[str, Any]
_Updates = dict[str, dict[str, dict[str, _Row | None]]]  # By table and UUID: "old" and "new".


def _values(row: _Row, column: str) -> list[Any]:
    """The members of a set, of which a single one is sent bare. A UUID is a pair."""
    value = row.get(column, ["set", []])
    members = value[1] if isinstance(value, list) and value[0] == "set" else [value]
    return [each[1] if isinstance(each, list) else each for each in members]


def _map(row: _Row, column: str) -> dict[str, str]:
    return dict(row[column][1]) if column in row else {}


def _word(row: _Row, column: str) -> str | None:
    return next((each for each in _values(row, column) if re.fullmatch(r"[\w-]+", each)), None)


def _numbers(row: _Row, column: str) -> tuple[int, ...]:
    return tuple(each for each in _values(row, column) if type(each) is int and 0 <= each < 2**32)


def _tunnel(options: dict[str, str], default_port: int | None) -> Vxlan:
    """Each option can also be "flow". The others, which may hold an IPsec key, are not kept."""

    def address(name: str) -> str | None:
        with contextlib.suppress(ValueError):
            return str(ipaddress.ip_address(options.get(name, "").partition("%")[0]))
        return None

    def number(text: str) -> int | None:
        with contextlib.suppress(ValueError):
            return value if 0 <= (value := int(text, 0)) < 2**32 else None
        return None

    vni = number(options.get("out_key") or options.get("key", "0"))
    port = number(options.get("dst_port", "")) or default_port
    return Vxlan(vni, address("remote_ip"), address("local_ip"), port)


def _interface(row: _Row) -> OvsInterface:
    kind, options = _word(row, "type") or "system", _map(row, "options")
    egress = _map(row, "status").get("tunnel_egress_iface")
    return OvsInterface(
        kind=kind,
        ofport=next(iter(_numbers(row, "ofport")), None),
        state=_word(row, "link_state"),
        mtu=next(iter(_numbers(row, "mtu")), None) or None,
        peer=printable(options["peer"]) if kind == "patch" and "peer" in options else None,
        tunnel=_tunnel(options, _UDP_PORTS.get(kind)) if "remote_ip" in options else None,
        egress=printable(egress) if egress else None,
    )


class Database:
    """A copy of the monitored columns."""

    def __init__(self) -> None:
        self._rows: dict[str, dict[str, _Row]] = {table: {} for table in _COLUMNS}

    def apply(self, updates: object) -> None:
        for table, rows in msgspec.convert(updates, _Updates).items():
            known = self._rows.get(table, {})
            for uuid, change in rows.items():
                if new := change.get("new"):
                    known[uuid] = new
                else:
                    known.pop(uuid, None)

    def topology(self) -> Ovsdb:
        found = Ovsdb({}, {})
        for bridge in self._rows["Bridge"].values():
            with contextlib.suppress(*_BAD_ROW):
                name = printable(bridge["name"])
                secure = _word(bridge, "fail_mode") == "secure"
                found.bridges[name] = OvsBridge(secure or bool(_values(bridge, "controller")))
                for uuid in _values(bridge, "ports"):
                    with contextlib.suppress(*_BAD_ROW):
                        port = self._rows["Port"][uuid]
                        found.ports[printable(port["name"])] = self._port(name, port)
        return found

    def _port(self, bridge: str, row: _Row) -> OvsPort:
        members = [self._rows["Interface"][uuid] for uuid in _values(row, "interfaces")]
        members.sort(key=lambda each: each["name"])
        tag = next(iter(_numbers(row, "tag")), None)
        mode = _word(row, "vlan_mode") or ("trunk" if tag is None else "access")
        return OvsPort(
            bridge=bridge,
            interfaces={printable(each["name"]): _interface(each) for each in members},
            tag=None if mode == "trunk" else tag,
            trunks=None if mode in ("access", "dot1q-tunnel") else _numbers(row, "trunks"),
            bond_mode=(_word(row, "bond_mode") or "active-backup") if len(members) > 1 else None,
            vlan_mode=_word(row, "vlan_mode"),
        )


def with_former_ports(old: Ovsdb, new: Ovsdb) -> Ovsdb:
    """Keeps the bridge and the VLANs of each removed port, which the database forgets."""
    present = {name for port in new.ports.values() for name in port.interfaces}
    earlier = {name: port for port in old.ports.values() for name in port.interfaces}
    former = [each for each in (old.former_ports | earlier).items() if each[0] not in present]
    kept = {name: replace(port, interfaces={}) for name, port in former[-MAX_FORMER_PORTS:]}
    return replace(new, former_ports=kept)


class OvsdbCollector(BlockingCollector[Ovsdb]):
    source = OVSDB
    is_often_absent = True

    def __init__(self, fs: HostFs) -> None:
        self._fs = fs
        self._connection: Connection | None = None
        self._database: Database | None = None  # None until the monitor's first reply.
        self._topology, self._echo_due_s = Ovsdb({}, {}), 0.0

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = self._database = None

    def read(self) -> Result[Ovsdb]:
        try:
            connection = self._follow()
        except Exception:
            self.close()
            raise
        silence = f"{_DAEMON} does not answer"
        if self._database is None:
            raise Unavailable(*((STALE, silence) if connection.is_silent else (STARTING, "")))
        if connection.is_silent:  # Its bridges and ports cannot change until it runs again.
            return Result(self._topology, STALE, silence)
        counts = len(self._topology.bridges), len(self._topology.ports)
        return Result(self._topology, detail="bridges: {}, ports: {}".format(*counts))

    def _follow(self) -> Connection:
        until_s = 0.0
        if self._connection is None:
            self._connection = self._connect()
            self._connection.ask(*MONITOR)
            until_s = time.monotonic() + WAIT_S
        connection, changed = self._connection, False
        for message in connection.receive(until_s):
            try:
                if self._database is None and not message.method:
                    self._database, changed = Database(), True
                    self._database.apply(message.result)
                elif self._database and message.method == "update":
                    self._database.apply(message.params[1])
                    changed = True
            except _BAD_ROW as error:
                raise Unavailable(ERROR, f"{_DAEMON} refuses or garbles the monitor") from error
        if self._database and changed:
            self._topology = with_former_ports(self._topology, self._database.topology())
        if not connection.awaits_reply and time.monotonic() >= self._echo_due_s:
            connection.ask("echo")
            self._echo_due_s = time.monotonic() + ECHO_EVERY_S
        return connection

    def _connect(self) -> Connection:
        for path in (f"{directory}/db.sock" for directory in run_dirs(self._fs)):
            if os.path.exists(path):
                return Connection(self._fs, _DAEMON, path)
        raise not_running(self._fs, _DAEMON)
