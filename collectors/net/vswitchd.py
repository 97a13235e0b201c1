"""What only ovs-vswitchd knows: its MAC tables, its bonds, and whether bridges use NORMAL.

It answers on its main thread, which also runs LACP and applies changes of configuration. While it
formats a MAC table it holds that table's read lock, so new addresses wait to be learned. Flows that
the datapath has cached are not affected. It is therefore asked seldom, one command at a time, and
less often the more it has to say.
"""

import glob
import itertools
import os
import re
import time
from collections.abc import Generator
from typing import TypeVar

from msgspec.structs import replace

from vmtop.collectors.base import BlockingCollector, Result, Unavailable
from vmtop.collectors.net.ovs_rpc import WAIT_S, Connection, not_running, printable, run_dirs
from vmtop.collectors.system.hostfs import HostFs, read_text
from vmtop.sample.core import ERROR, STALE, STARTING
from vmtop.sample.net import OFPORT_LOCAL, VSWITCHD, Bond, OvsMac, Slave, Vswitchd

T = TypeVar("T")

EVERY_S, FLOWS_EVERY_S = 5, 30
CHARS_PER_S = 20_000  # A full table of 8,192 addresses is read every 15 s.
MAX_FLOWS = 1000  # Of all bridges. OVN has 100,000 and more, which take seconds to format.

_DAEMON = "ovs-vswitchd"
_MAC = re.compile(
    r"^ *(\d{1,5}|LOCAL) +(\d{1,4}) +([0-9a-f]{2}(?::[0-9a-f]{2}){5}) +(\S+)", re.MULTILINE
)
_SLAVE = re.compile(r"^(?:member|slave) (.+): (en|dis)abled\n(\s+active )?", re.MULTILINE)
_HAS_PARTNER = {"negotiated": True, "configured": False}

# It yields a command, and is sent the reply, or None for an error.
_Asking = Generator[tuple[str, ...], str | None, T]


def parse_macs(bridge: str, text: str) -> list[OvsMac]:
    return [
        OvsMac(
            bridge, mac, OFPORT_LOCAL if port == "LOCAL" else int(port), int(vlan), age == "static"
        )
        for port, vlan, mac, age in _MAC.findall(text)
    ]


def parse_bonds(text: str) -> dict[str, Bond]:
    """Before version 2.15, a member is called a slave."""
    bonds, parts = {}, re.split(r"^---- (.+) ----$", text, flags=re.MULTILINE)
    for name, part in zip(parts[1::2], parts[2::2], strict=True):
        facts = dict(re.findall(r"^(bond_mode|lacp_status): ([\w-]+)$", part, re.MULTILINE))
        slaves = _SLAVE.findall(part + "\n")
        if "bond_mode" in facts:
            bonds[name] = Bond(
                mode=facts["bond_mode"],
                slaves={slave: Slave(state == "en") for slave, state, _ in slaves},
                active=next((slave for slave, _, active in slaves if active), None),
                has_partner=_HAS_PARTNER.get(facts.get("lacp_status", "")),
            )
    return bonds


def is_normal(flows: str) -> bool:
    """Whether a bridge acts as a plain learning switch. Table 254 is for the daemon's own use."""
    own = [line for line in flows.splitlines() if line and not line.startswith("table_id=254,")]
    return bool(own) and all(line.endswith("actions=NORMAL") for line in own)


def _ask_flows(bridges: list[str]) -> _Asking[dict[str, bool | None]]:
    normal = dict[str, bool | None].fromkeys(bridges)
    rules = re.search(r"\brules:(\d{1,9})\b", (yield ("memory/show",)) or "")
    for bridge in bridges if rules and int(rules[1]) <= MAX_FLOWS else ():
        if (flows := (yield ("bridge/dump-flows", bridge))) is not None:
            normal[bridge] = is_normal(flows)
    return normal


class VswitchdCollector(BlockingCollector[Vswitchd]):
    source = VSWITCHD
    is_often_absent = True

    def __init__(self, fs: HostFs) -> None:
        self._fs = fs
        self._connection: Connection | None = None
        self._round: _Asking[Vswitchd] | None = None
        self._last: Vswitchd | None = None
        self._due_s, self._flows_due_s, self._chars = 0.0, 0.0, 0
        self._unused_keys = itertools.count()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = self._round = self._last = None

    def read(self) -> Result[Vswitchd]:
        try:
            self._connection = connection = self._connection or self._connect()
            self._converse(connection)
        except Exception:
            self.close()
            raise
        if connection.is_silent:  # Its flows cannot change until it runs again.
            known = Vswitchd(None, self._last.normal if self._last else {}, {})
            return Result(known, STALE, f"{_DAEMON} does not answer")
        if self._last is None:
            raise Unavailable(STARTING, "")
        return Result(self._last, detail=f"MAC addresses: {len(self._last.macs or ())}")

    def _connect(self) -> Connection:
        for directory in run_dirs(self._fs):
            pid = read_text(f"{directory}/{_DAEMON}.pid") or ""
            name = f"{_DAEMON}.{pid if pid.isdigit() else '*'}.ctl"
            if paths := glob.glob(f"{glob.escape(directory)}/{name}"):
                return Connection(self._fs, _DAEMON, max(paths, key=os.path.getmtime))
        raise not_running(self._fs, _DAEMON)

    def _converse(self, connection: Connection) -> None:
        until_s = 0.0
        if self._round is None and (self._last is None or time.monotonic() >= self._due_s):
            self._round, self._chars, until_s = self._ask_all(), 0, time.monotonic() + WAIT_S
            connection.ask(*next(self._round))
        while (replies := connection.receive(until_s)) and self._round:
            result = replies[-1].result
            text = printable(result) if isinstance(result, str) else None
            self._chars += len(text or "")
            until_s = until_s or time.monotonic() + WAIT_S
            try:
                connection.ask(*self._round.send(text))
            except StopIteration as end:
                self._round, self._last = None, end.value
                self._due_s = time.monotonic() + max(EVERY_S, self._chars / CHARS_PER_S)

    def _ask_all(self) -> _Asking[Vswitchd]:
        if (bridges := (yield ("ofproto/list",))) is None:
            raise Unavailable(ERROR, f"{_DAEMON} does not list its bridges")
        names, macs = sorted(set(bridges.splitlines())), []
        for bridge in names:
            macs += parse_macs(bridge, (yield ("fdb/show", bridge)) or "")
        normal = self._last.normal if self._last else {}
        if list(normal) != names or time.monotonic() >= self._flows_due_s:
            normal = yield from _ask_flows(names)
            self._flows_due_s = time.monotonic() + FLOWS_EVERY_S
        bonds = parse_bonds((yield ("bond/show",)) or "")
        return Vswitchd(self._with_keys(macs), normal, bonds)

    def _with_keys(self, macs: list[OvsMac]) -> dict[int, OvsMac]:
        before = (self._last and self._last.macs) or {}
        keys = {(each.bridge, each.mac, each.vlan): key for key, each in before.items()}
        found = {}
        for entry in macs:
            if (key := keys.get((entry.bridge, entry.mac, entry.vlan))) is None:
                found[next(self._unused_keys)] = entry
            elif (old := before[key]).ofport != entry.ofport:
                found[key] = replace(entry, moves=old.moves + 1, last_ofport=old.ofport)
            else:
                found[key] = (
                    old if old.static == entry.static else replace(old, static=entry.static)
                )
        return dict(sorted(found.items()))  # The daemon lists them by age.
