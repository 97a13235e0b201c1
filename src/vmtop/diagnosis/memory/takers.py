"""Who has taken the memory that a VM lacks."""

from collections.abc import Sequence
from typing import NamedTuple

from vmtop.diagnosis.memory.losses import Loss
from vmtop.diagnosis.wording import size
from vmtop.formatting import format_duration
from vmtop.model.frame import Frame
from vmtop.model.host.programs import VM
from vmtop.model.memory.holders import MemoryHolderRow
from vmtop.sample.labels import identity

# Shares of the host's memory, or of a limit.
TAKEN_SHARE = 0.05  # For memory that was seen to be taken.
HELD_SHARE = 0.5  # For memory that is merely held.
SUSPECT_SHARE = 0.25  # The same, for a single program while no other was seen to take any.
LEAK_SHARE, GROWING_SHARE = 0.1, 0.01  # The same, if it alone grows, by this share of its own size.
RECENT_S = 900  # All the memory of a process that has started since, after its victim, is taken.
LATER_S = 3
CLEARLY, LARGER = 2, 1.5  # A culprit has taken, or holds, this multiple of the next.


class Taker(NamedTuple):
    """A VM, or the processes of one name."""

    largest: MemoryHolderRow
    size_bytes: int
    taken_bytes: int
    processes: int

    @property
    def name(self) -> str:
        return self.largest.name

    def __str__(self) -> str:
        row = self.largest
        who = f"{self.processes} processes" if self.processes > 1 else f"pid {row.pid}"
        text = f"{self.name} ({who}) holds {size(self.size_bytes)}"
        if self.taken_bytes == self.size_bytes and row.uptime_s is not None:
            return f"{text}, and started {format_duration(row.uptime_s)} ago"
        has_grown = self.taken_bytes >= self.size_bytes * TAKEN_SHARE
        return f"{text}, of which {size(self.taken_bytes)} is new" if has_grown else text


class _Growth(NamedTuple):
    """The taker that has taken the most."""

    taker: Taker
    is_large: bool
    is_clear: bool

    def stands_out(self, victims: Sequence[Loss]) -> bool:
        """A VM that suffers alone has no one to blame for its own growth."""
        is_alone = {loss.vm.key for loss in victims} == {identity(self.taker.name)}
        return self.is_large and self.is_clear and not is_alone


def takers(frame: Frame, limit: str | None, victims: Sequence[Loss]) -> list[Taker]:
    """Under a limit or on the whole host, largest first."""
    oldest_s = max(loss.vm.uptime_s or 0 for loss in victims)
    groups: dict[str, list[MemoryHolderRow]] = {}
    for row in frame.memory_holders:
        if limit is None or limit in row.limits:
            groups.setdefault(identity(row.name), []).append(row)

    def taken(row: MemoryHolderRow) -> int:
        is_new = row.uptime_s is not None and row.uptime_s < min(RECENT_S, oldest_s - LATER_S)
        return row.size_bytes if is_new else row.grown_bytes

    found = (
        Taker(
            max(rows, key=lambda row: (taken(row), row.size_bytes)),
            sum(row.size_bytes for row in rows),
            sum(map(taken, rows)),
            len(rows),
        )
        for rows in groups.values()
    )
    return sorted(found, key=lambda each: -each.size_bytes)


def _growth(found: Sequence[Taker], room_bytes: int) -> _Growth | None:
    first, second = _first_two(sorted(found, key=lambda each: -each.taken_bytes))
    if first is None:
        return None
    is_clear = second is None or first.taken_bytes >= CLEARLY * second.taken_bytes
    return _Growth(first, first.taken_bytes >= room_bytes * TAKEN_SHARE, is_clear)


def grower_among(found: Sequence[Taker], room_bytes: int, victims: Sequence[Loss]) -> Taker | None:
    """The one that has clearly taken the most, and more than younger victims have."""
    growth = _growth(found, room_bytes)
    if growth is None or not growth.stands_out(victims):
        return None
    taker = growth.taker
    return taker if taker.taken_bytes >= _newcomers_bytes(taker, victims) else None


def culprit_among(found: Sequence[Taker], room_bytes: int, victims: Sequence[Loss]) -> Taker | None:
    """The one that has clearly taken the most, or else one that holds a great part."""
    if (growth := _growth(found, room_bytes)) is None or growth.stands_out(victims):
        return grower_among(found, room_bytes, victims)
    grower, is_taken, is_clear = growth
    keys = {loss.vm.key for loss in victims}
    first, second = _first_two([each for each in found if identity(each.name) not in keys])
    if first is None or (second and first.size_bytes < LARGER * second.size_bytes):
        return None
    # VMs are meant to be large, and so are a storage daemon's many processes.
    if first.largest.kind == VM or first.processes > 1 or (is_taken and first is not grower):
        least_share = HELD_SHARE
    elif first is grower and is_clear and first.taken_bytes >= first.size_bytes * GROWING_SHARE:
        least_share = LEAK_SHARE
    else:
        least_share = SUSPECT_SHARE
    return first if first.size_bytes >= room_bytes * least_share else None


def _newcomers_bytes(taker: Taker, victims: Sequence[Loss]) -> int:
    """What victims that have started recently, and after the taker, have taken themselves."""
    since_s = min(RECENT_S, (taker.largest.uptime_s or 0) - LATER_S)
    vms = (loss.vm for loss in victims if loss.vm.uptime_s is not None)
    return sum(vm.rss_bytes or 0 for vm in vms if (vm.uptime_s or 0) < since_s)


def _first_two(found: Sequence[Taker]) -> tuple[Taker | None, Taker | None]:
    each = iter(found)
    return next(each, None), next(each, None)
