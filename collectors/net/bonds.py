"""The kernel's bonds. /proc/net/bonding is read under RCU, without the RTNL lock."""

import re

from vmtop.collectors.base import RUN_AS_ROOT, BlockingCollector, Result, Unavailable
from vmtop.collectors.system.hostfs import (
    HostFs,
    as_text,
    list_dir,
    read_text,
    to_number,
)
from vmtop.sample.core import PARTIAL, UNUSED
from vmtop.sample.net import BONDS, Bond, Bonds, Slave

_MODES = {
    "round-robin": "balance-rr",
    "active-backup": "active-backup",
    "(xor)": "balance-xor",
    "broadcast": "broadcast",
    "802.3ad": "802.3ad",
    "transmit load": "balance-tlb",
    "adaptive load": "balance-alb",
}
_FACT = re.compile(r"^[ \t]*([^:\n]+): (.*)$", re.MULTILINE)


def _facts(text: str) -> dict[str, str]:
    return {name: value.strip() for name, value in _FACT.findall(text)}


def parse_bond(text: str) -> Bond | None:
    head, *parts = text.split("\nSlave Interface: ")
    facts, slaves = _facts(head), {}
    mode = next((m for words, m in _MODES.items() if words in facts.get("Bonding Mode", "")), None)
    if mode is None:
        return None
    for part in parts:
        name, _, rest = part.partition("\n")
        if status := (own := _facts(rest)).get("MII Status"):
            # During downdelay a slave is "going down", and has already lost its carrier.
            slaves[name.strip()] = Slave(
                status == "up",
                to_number(own.get("Link Failure Count")),
                to_number(own.get("Aggregator ID")),
            )
    active, partner = facts.get("Currently Active Slave"), facts.get("Partner Mac Address")
    return Bond(
        mode=mode,
        slaves=slaves,
        active=active if active in slaves else None,
        aggregator=to_number(facts.get("Aggregator ID")),
        has_partner=partner != "00:00:00:00:00:00" if partner else None,
    )


def _hides_aggregator(bond: Bond) -> bool:
    in_use = any(slave.up and slave.aggregator for slave in bond.slaves.values())
    return in_use and bond.aggregator is None


class BondsCollector(BlockingCollector[Bonds]):
    source = BONDS
    is_often_absent = True

    def __init__(self, fs: HostFs) -> None:
        self._directory = f"{fs.own}/net/bonding"

    def read(self) -> Result[Bonds]:
        bonds, unknown = {}, []
        for name in sorted(list_dir(self._directory)):
            if (text := read_text(f"{self._directory}/{name}")) is None:
                continue  # It has just been removed.
            if bond := parse_bond(text):
                bonds[as_text(name)] = bond
            else:
                unknown.append(name)
        if unknown:
            return Result(Bonds(bonds), PARTIAL, f"bonds of an unknown mode: {len(unknown)}")
        if not bonds:
            raise Unavailable(UNUSED, "there is no bond")
        if any(_hides_aggregator(bond) for bond in bonds.values()):
            detail = "a bond shows no active aggregator, as it does without CAP_NET_ADMIN"
            return Result(Bonds(bonds), PARTIAL, detail, RUN_AS_ROOT)
        return Result(Bonds(bonds), detail=f"bonds: {len(bonds)}")
