"""IP addresses that move back and forth between MACs."""

import itertools
from collections.abc import Sequence

from msgspec import Struct

from vmtop.model.net.fdb import FdbRow
from vmtop.sample.net import AddressMoves, Arp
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
    views: dict[tuple[str, str], list[AddressMoves]] = {}
    for each in (each for each in arp.moved if len(each.moves_ns) > 1):
        views.setdefault((each.address, ", ".join(sorted(each.macs))), []).append(each)
    return [_row(key, alike, owners, time_ns) for key, alike in views.items()]


def _row(
    key: tuple[str, str], views: list[AddressMoves], owners: dict[str, str], time_ns: int
) -> ConflictRow:
    """Only the link that has been watched longest knows who had the address first."""
    oldest = min(views, key=lambda each: (each.first_ns, each.link.startswith(("fwbr", "qbr"))))
    moves_ns = max((each.moves_ns for each in views), key=lambda times: (len(times), times))
    holders = tuple((mac, owners.get(mac)) for mac in oldest.macs)
    return ConflictRow(
        key=key,
        address=oldest.address,
        link=oldest.link,
        macs=key[1],
        vms=", ".join(sorted({vm for _, vm in holders if vm})) or None,
        moves=len(moves_ns),
        age_s=max(time_ns - moves_ns[-1], 0) / 1e9,
        period_s=max(b - a for a, b in itertools.pairwise(moves_ns)) / 1e9,
        held_s=(time_ns - oldest.first_ns) / 1e9,
        holders=holders,
    )
