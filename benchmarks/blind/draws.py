"""What a seed stands for: a host, its loads, and a fault with its shape and strength."""

import random
from typing import NamedTuple

STEP, RAMP, BURSTS, BEFORE = "step", "ramp", "bursts", "before"
NBD, BLOCK, FUSE = "nbd", "block", "fuse"  # QEMU's own client, a device, a file without a device.
DISK, CPU, GUEST = "disk", "cpu", "guest"
_ANY_SHAPE = (STEP, RAMP, BURSTS, BEFORE)
# The layer in which the victim feels each fault, and the shapes that it can take.
FAULTS = {
    "neighbour": (DISK, _ANY_SHAPE),
    "two-neighbours": (DISK, _ANY_SHAPE),
    "program-on-disk": (DISK, (STEP, BURSTS, BEFORE)),
    "slow-store": (DISK, _ANY_SHAPE),
    "freezing-store": (DISK, (BURSTS,)),
    "io-limit": (DISK, (STEP, RAMP, BEFORE)),
    "vm-on-cpu": (CPU, (STEP, BURSTS, BEFORE)),
    "program-on-cpu": (CPU, (STEP, BURSTS, BEFORE)),
    "cpu-quota": (CPU, (STEP, RAMP, BEFORE)),
    "stopped": (GUEST, (STEP, BURSTS)),
}
HEALTHY = ("steady", "busy-elsewhere", "harmless-neighbour", "own-load", "computing", "churn")
_WORDS = ("db", "web", "mail", "ci", "etl", "ldap", "git", "cache", "backup", "proxy", "erp", "dns")


class Work(NamedTuple):
    name: str
    is_writing: bool
    sectors: int
    think_ms: int


class Draw(NamedTuple):
    seed: int
    fault: str  # Or one of HEALTHY.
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
        return self.fault in HEALTHY

    @property
    def names(self) -> list[str]:
        works = (self.subject, *self.others, *self.bystanders)
        return [work.name for work in works] + list(self.sleepers)


def draw(seed: int) -> Draw:
    chance = random.Random(seed)
    names = iter(f"{word}-{chance.randint(1, 99)}" for word in chance.sample(_WORDS, len(_WORDS)))

    def work(sectors: tuple[int, ...], think_ms: tuple[int, int]) -> Work:
        return Work(
            next(names), chance.random() < 0.5, chance.choice(sectors), chance.randint(*think_ms)
        )

    fault = chance.choice(HEALTHY) if chance.random() < 1 / 3 else chance.choice(list(FAULTS))
    shape = chance.choice(FAULTS[fault][1] if fault in FAULTS else (STEP, BURSTS, BEFORE))
    period_s = chance.uniform(4, 9)
    return Draw(
        seed=seed,
        fault=fault,
        shape=shape,
        strength=chance.random(),
        period_s=period_s,
        burst_s=chance.uniform(1, period_s / 2.5),
        store=BLOCK if fault == "program-on-disk" else chance.choice((NBD, BLOCK, FUSE)),
        latency_ms=chance.uniform(0, 2),
        capacity_per_s=chance.randint(500, 1200),
        subject=work((8, 16, 32), (8, 30)),
        others=(work((8, 64, 128), (1, 2)), work((8, 64, 128), (1, 2))),
        bystanders=tuple(work((8, 32), (6, 50)) for _ in range(chance.randint(0, 2))),
        sleepers=tuple(next(names) for _ in range(chance.randint(0, 4))),
    )
