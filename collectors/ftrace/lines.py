"""Trace lines, known by their shape and not by the kernel's version."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

# A comm may hold anything, but it is padded to 16 bytes.
_KVM = re.compile(
    rb"^.{16}-(\d+) [^:]*: kvm_(?:"
    rb"exit: (?:(?:vcpu \d+ )?reason (.+?) rip |TRAP: HSR_EC: \w+ \((\w+)\)|(\w+): HSR_EC)"
    rb"|userspace_exit: reason (?:KVM_EXIT_)?(\w+)"
    rb"|pio: pio_\w+ at (\w+))",
    re.MULTILINE,
)
_BLOCK = re.compile(
    rb"^.{16}[^:]* (\d+)\.(\d{6}): block_rq_(i|c)(?:ssue|omplete): (\d+,\d+) \w+ "
    rb"(?:\d+ )?\([^)]*\) (\d+) \+ [1-9]",  # A flush has no sectors, and so no identity.
    re.MULTILINE,
)


class KvmEvent(NamedTuple):
    tid: int
    table: str  # The field of VmExits that counts it.
    name: str


class BlockEvent(NamedTuple):
    time_us: int
    issued: bool  # Or else completed.
    device: bytes  # major,minor
    sector: int


def count_kvm_events(text: bytes) -> Counter[KvmEvent]:
    counts: Counter[KvmEvent] = Counter()
    for (tid, x86, trap, other, user, port), count in Counter(_KVM.findall(text)).items():
        table = "ports" if port else "user_reasons" if user else "reasons"
        name = (x86 or trap or other or user.lower() or port).decode(errors="replace")
        counts[KvmEvent(int(tid), table, name)] += count
    return counts


def block_events(text: bytes) -> Iterator[BlockEvent]:
    for seconds, micros, kind, device, sector in _BLOCK.findall(text):
        yield BlockEvent(int(seconds + micros), kind == b"i", device, int(sector))
