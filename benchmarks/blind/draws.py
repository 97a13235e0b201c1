"""What a seed stands for: a host, its loads, and a fault with its shape and strength."""

import random
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from tests.support.core import VMTOP, Lab

STEP, RAMP, BURSTS, BEFORE = "step", "ramp", "bursts", "before"
NBD, BLOCK, FUSE = "nbd", "block", "fuse"  # QEMU's own client, a device, a file without a device.
DISK, CPU, MEMORY, NET, GUEST = "disk", "cpu", "memory", "net", "guest"
ANY_SHAPE, ON_OR_OFF = (STEP, RAMP, BURSTS, BEFORE), (STEP, BURSTS, BEFORE)
_WORDS = ("db", "web", "mail", "ci", "etl", "ldap", "git", "cache", "backup", "proxy", "erp", "dns")


class Worker(Protocol):
    """A guest that counts the rounds of its own work."""

    name: str

    def rounds(self) -> int: ...


class Recorder(NamedTuple):
    process: subprocess.Popen[bytes]
    began_s: float  # By the host's clock.


class Staged(Protocol):
    """A running host that is well until its fault is turned up."""

    workers: Sequence[Worker]  # The possible victims.
    prefix: tuple[object, ...] = ()  # A command that runs vmtop in the host's namespaces.
    part: str = ""  # The store, link or node that a finding without a victim must name.
    incident_s: float = 12  # For how long a fault stays at its full level.

    def culprits(self) -> list[str]: ...

    def now_s(self) -> float:
        """The clock that the recording's samples carry."""
        return time.time()

    def record(self, lab: Lab, file: Path) -> Recorder:
        return Recorder(lab.spawn(*self.prefix, *VMTOP, "record", file, "--force"), self.now_s())

    def turn(self, level: float) -> None:
        """Sets the fault, or a healthy host's extra load, to a level from 0 to 1."""


class Case(NamedTuple):
    stage: Callable[[Lab, "Draw"], Staged]
    layer: str | None  # In which the victim feels the fault. None for a healthy host.
    shapes: tuple[str, ...] = ON_OR_OFF
    stores: tuple[str, ...] = (NBD, BLOCK, FUSE)
    foretells: bool = False  # It counts whatever the guests' speed, as when harm is yet to come.


class Work(NamedTuple):
    name: str
    is_writing: bool
    sectors: int
    think_ms: int


class Draw(NamedTuple):
    seed: int
    fault: str  # The name of the case, also of a healthy one.
    case: Case
    shape: str
    strength: float  # From 0 to 1.
    period_s: float
    burst_s: float
    store: str
    latency_ms: float
    capacity_per_s: int
    subject: Work
    others: tuple[Work, Work]  # They start idle, and carry the load of a fault or a healthy host.
    bystanders: tuple[Work, ...]  # They work steadily on the subject's store.
    sleepers: tuple[str, ...]

    @property
    def is_healthy(self) -> bool:
        return self.case.layer is None

    @property
    def names(self) -> list[str]:
        works = (self.subject, *self.others, *self.bystanders)
        return [work.name for work in works] + list(self.sleepers)


def draw(seed: int, cases: Mapping[str, Case], forced: str | None = None) -> Draw:
    """`forced` names a case to take in place of the one that the seed draws."""
    chance = random.Random(seed)
    names = iter(f"{word}-{chance.randint(1, 99)}" for word in chance.sample(_WORDS, len(_WORDS)))

    def work(sectors: tuple[int, ...], think_ms: tuple[int, int]) -> Work:
        return Work(
            next(names), chance.random() < 0.5, chance.choice(sectors), chance.randint(*think_ms)
        )

    is_healthy = chance.random() < 1 / 3
    fault = chance.choice([n for n, case in cases.items() if (case.layer is None) == is_healthy])
    case = cases[fault := forced or fault]
    shape = chance.choice(case.shapes)
    period_s = chance.uniform(4, 9)
    return Draw(
        seed=seed,
        fault=fault,
        case=case,
        shape=shape,
        strength=chance.random(),
        period_s=period_s,
        burst_s=chance.uniform(1, period_s / 2.5),
        store=chance.choice(case.stores) if len(case.stores) > 1 else case.stores[0],
        latency_ms=chance.uniform(0, 2),
        capacity_per_s=chance.randint(500, 1200),
        subject=work((8, 16, 32), (8, 30)),
        others=(work((8, 64, 128), (1, 2)), work((8, 64, 128), (1, 2))),
        bystanders=tuple(work((8, 32), (6, 50)) for _ in range(chance.randint(0, 2))),
        sleepers=tuple(next(names) for _ in range(chance.randint(0, 4))),
    )
