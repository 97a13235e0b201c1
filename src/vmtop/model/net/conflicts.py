"""IP addresses that move back and forth between MACs."""

import itertools
from collections.abc import Sequence

from msgspec import Struct

from vmtop.model.net.fdb import FdbRow
from vmtop.sample.net import Arp
from vmtop.sample.vms import Vm


class ConflictRow(Struct, gc=False):
    key: tuple[str, str]
    address: str
    link: str
    macs: str
    vms: str | None
    moves: int
    age_s: float
    period_s: float  # The longest time between two of its moves.
    held_s: float  # Since its first holder was first seen with it.
    holders: tuple[tuple[str, str | None], ...]  # Each MAC and its VM, the first holder first.


def derive_conflicts(
    arp: Arp, vms: dict[str, Vm], fdb: Sequence[FdbRow], time_ns: int
) -> list[ConflictRow]:
    """Each firewall bridge sees the same broadcasts, so rows with the same MACs are one."""
    owners = {row.mac: row.vm for row in fdb if row.vm}
    owners = {mac: vm.name for vm in vms.values() for mac in vm.macs} | owners
    rows: dict[tuple[str, str], ConflictRow] = {}
    for each in sorted(arp.moved, key=lambda each: (len(each.moves_ns), each.moves_ns)):
        if len(each.moves_ns) < 2:
            continue
        key = each.address, ", ".join(sorted(each.macs))
        holders = tuple((mac, owners.get(mac)) for mac in each.macs)
        rows[key] = ConflictRow(
            key=key,
            address=each.address,
            link=each.link,
            macs=key[1],
            vms=", ".join(sorted({vm for _, vm in holders if vm})) or None,
            moves=len(each.moves_ns),
            age_s=max(time_ns - each.moves_ns[-1], 0) / 1e9,
            period_s=max(b - a for a, b in itertools.pairwise(each.moves_ns)) / 1e9,
            held_s=(time_ns - each.first_ns) / 1e9,
            holders=holders,
        )
    return list(rows.values())
