"""Parses the lines of vmtop's own instances in bulk, by format rather than kernel version."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# A comm may hold anything, but it is padded to 16 bytes.
_KVM = re.compile(
    rb"^.{16}-(\d{1,20}) [^:]* (\d{1,20})\.(\d{6}): kvm_(?:"
    rb"exit: (?:(?:vcpu \d+ )?reason (.+?) rip |TRAP: HSR_EC: \w+ \((\w+)\)|(\w+): HSR_EC)"
    rb"|userspace_exit: reason (?:KVM_EXIT_)?(\w+)"
    rb"|pio: pio_\w+ at (\w+)"
    rb"|(?:fast_)?mmio: (?:mmio (?:read|write) len \d+ |fast mmio at )gpa (\w+)"
    rb"|(entry):|(wfx)_arm64: guest executed wfe|fpu: load)",
    re.MULTILINE,
)
_BLOCK = re.compile(
    rb"^(.{16})-(\d{1,20}) [^:]* (\d{1,20})\.(\d{6}): block_(?:rq_)?(getrq|issue|complete): "
    rb"(\d{1,10},\d{1,10}) (\w+) "
    rb"(?:\d+ (?=\())?(?:\([^)]*\) )?(\d{1,20}) \+ (\d{1,20})",
    re.MULTILINE,
)
_SCHED = re.compile(
    rb"^(.{16})-(\d{1,20}) [^:\[]*\[(\d{1,20})\][^:]* (\d{1,20})\.(\d{6}): sched_(?:"
    rb"switch: .* next_pid=(\d{1,20}) next_prio=\S+|wakeup: .* pid=(\d{1,20}) prio=\S+ .*)$",
    re.MULTILINE,
)

EXIT, ENTRY, USER_EXIT, USER_ENTRY, PORT = "exit", "entry", "user exit", "user entry", "port"
MMIO = "mmio"  # A read that QEMU handles has one more event, which is left out.
SPIN = "spin"  # The exit before it was a WFE, and not a WFI.


class KvmEvent(NamedTuple):
    tid: int
    time_us: int
    kind: str
    name: bytes


class BlockEvent(NamedTuple):
    comm: bytes
    tid: int
    time_us: int
    kind: bytes  # getrq, issue or complete
    device: bytes  # major,minor
    flags: bytes
    sector: int
    sectors: int


class SchedEvent(NamedTuple):
    comm: bytes
    tid: int  # The thread that was running.
    cpu: int
    time_us: int
    switches: bool  # True for a switch to `other`, False for a wakeup of `other`.
    other: int


def kvm_events(text: bytes) -> Iterator[KvmEvent]:
    for tid, seconds, micros, x86, trap, other, user, port, gpa, entry, spin in _KVM.findall(text):
        name = x86 or trap or other
        if name or user or port or gpa:
            kind = EXIT if name else USER_EXIT if user else PORT if port else MMIO
        else:
            kind = ENTRY if entry else SPIN if spin else USER_ENTRY
        yield KvmEvent(int(tid), int(seconds + micros), kind, name or user.lower() or port or gpa)


def block_events(text: bytes) -> Iterator[BlockEvent]:
    for comm, tid, seconds, micros, kind, device, flags, sector, size in _BLOCK.findall(text):
        time_us = int(seconds + micros)
        yield BlockEvent(comm, int(tid), time_us, kind, device, flags, int(sector), int(size))


def sched_events(text: bytes) -> Iterator[SchedEvent]:
    for comm, tid, cpu, seconds, micros, coming, woken in _SCHED.findall(text):
        time_us = int(seconds + micros)
        yield SchedEvent(comm, int(tid), int(cpu), time_us, bool(coming), int(coming or woken))
