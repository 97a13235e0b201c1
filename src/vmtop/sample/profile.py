"""A finished profile. It stays in the samples for some minutes."""

from typing import Annotated

from msgspec import Meta, Struct

from vmtop.sample.core import Source
from vmtop.sample.names import Plain, ProgramName, VmName

Count = Annotated[int, Meta(ge=1)]
Symbols = Annotated[tuple[Plain, ...], Meta(max_length=256)]


class Stack(Struct, frozen=True):
    vm: VmName | None
    program: ProgramName  # For a VM's thread, its role.
    user: Symbols  # Outermost first.
    kernel: Symbols
    samples: Count


class LockWaits(Struct, frozen=True):
    site: Plain
    lock: Plain  # The function that waited.
    count: Count
    total_ns: int
    max_ns: int


class Calls(Struct, frozen=True):
    vm: VmName
    thread: ProgramName
    tid: int
    call: Plain
    count: Count
    total_ns: int
    max_ns: int


class Profile(Struct, frozen=True):
    vm: VmName | None  # None for the whole host.
    ended_ns: int
    duration_ns: int
    hz: int
    stacks: tuple[Stack, ...]
    locks: tuple[LockWaits, ...] | None  # None if the kernel does not report them.
    calls: tuple[Calls, ...]
    lost: int


PROFILE = Source("profile", Profile)
