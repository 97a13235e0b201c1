"""The immutable facts about a VM that collectors publish for each other, and their tables."""

import enum
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Generic, NamedTuple, TypeVar

from vmtop.sample.vms import Process, Remote

T = TypeVar("T")

STEADY_STRETCH = 4


@dataclass(frozen=True, slots=True)
class Roles:
    """Which threads of a VM are vCPUs, iothreads and vhost workers."""

    vcpus: Mapping[int, int] = field(default_factory=dict)  # Thread id by vCPU index.
    iothreads: tuple[int, ...] = ()
    vhosts: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "vcpus", MappingProxyType(dict(self.vcpus)))


NO_ROLES = Roles()


@dataclass(frozen=True, slots=True)
class ThreadFacts:
    process: Process | None = None  # None before the first read, and after the VM has exited.
    tids: frozenset[int] = frozenset()
    roles: Roles = NO_ROLES
    emulator_ns: int | None = None  # Run time of the main thread and the iothreads.

    def vcpu_ns(self) -> int | None:
        if self.process is None or not self.process.vcpus:
            return None
        return sum(thread.run_ns for thread in self.process.vcpus.values())


@dataclass(frozen=True, slots=True)
class StorageFacts:
    hangs: bool = False
    full_images: frozenset[str] = frozenset()  # The images on a filesystem with no free space.


class ReportedNic(NamedTuple):
    """libvirt names a NIC's tap, and QEMU its netdev."""

    mac: str
    tap: str | None = None
    netdev: str | None = None
    bridge: str | None = None
    is_set_down: bool = False


class Devices(NamedTuple):
    """A VM's devices as its monitor last reported them. None stands for not reported."""

    files: tuple[str, ...] | None = None  # The images of its disks.
    fdsets: tuple[tuple[str, str], ...] = ()  # Each set's name, and one of its fds.
    nics: tuple[ReportedNic, ...] | None = None


NO_DEVICES = Devices()


@dataclass(frozen=True, slots=True)
class MonitorFacts:
    """A reader acts on a generation when it differs from the one that the reader last saw."""

    roles: Roles = NO_ROLES  # As QEMU reports them, for threads whose names do not show a role.
    io_active: bool = False  # The disk counters changed between the last two polls.
    has_exits: bool = False
    images_generation: int = 0  # Advances when `devices` changes.
    stall_generation: int = 0  # Advances when one of the VM's threads may have blocked.
    remotes: tuple[Remote, ...] | None = None  # Its network disks, once its disks are listed.
    devices: Devices = NO_DEVICES
    takes_turns: bool = False  # It is one of many with a steady load, and nobody looks at it.

    def stretched(self, interval: float) -> float:
        """How often to read what seldom changes in a busy VM."""
        return interval * (STEADY_STRETCH if self.takes_turns else 1)


class TraceCoverage(enum.Enum):
    """How many of a VM's kvm_exit events a tracer reads."""

    COMPLETE = enum.auto()
    SAMPLED = enum.auto()


class FactTable(Generic[T]):
    """One collector's facts by VM key. Any thread may read them without a lock."""

    __slots__ = ("_claimed", "_default", "_followers", "_values")

    def __init__(self, default: T) -> None:
        self._default, self._claimed = default, False
        self._values: dict[str, T] = {}
        self._followers: list[set[str]] = []

    def __getitem__(self, key: str) -> T:
        """Returns the default for a VM about which nothing is published."""
        return self._values.get(key, self._default)

    def follow(self, changed: set[str]) -> None:
        """From now on, the key of each VM that gets other facts is added to the set."""
        self._followers.append(changed)

    def has(self, facts: T) -> bool:
        """Whether this value is published for any VM."""
        return facts in list(self._values.values())

    def claim(self) -> "Publisher[T]":
        """Returns the only means of writing to this table. A second claim is a bug."""
        if self._claimed:
            raise RuntimeError("this table of facts already has a writer")
        self._claimed = True
        return Publisher(self._values, self._followers)


class Publisher(Generic[T]):
    """Replaces the facts in a table. Each VM's value changes atomically."""

    def __init__(self, values: dict[str, T], followers: list[set[str]]) -> None:
        self._values, self._followers = values, followers

    def publish(self, key: str, facts: T) -> None:
        was, self._values[key] = self._values.get(key), facts
        for changed in self._followers if was != facts else ():
            changed.add(key)

    def update(self, facts: Mapping[str, T]) -> None:
        self._values.update(facts)
        for changed in self._followers:
            changed.update(facts)

    def replace_all(self, facts: Mapping[str, T]) -> None:
        self.update(facts)
        self.retain(facts.keys())

    def retain(self, keys: Set[str]) -> None:
        """Drops the facts of all other VMs."""
        for key in set(self._values).difference(keys):
            self._values.pop(key, None)
            for changed in self._followers:
                changed.add(key)
