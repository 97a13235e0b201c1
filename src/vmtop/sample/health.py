"""The signs that a running VM is about to fail, or has hung."""

from msgspec import Struct

from vmtop.sample.core import Source
from vmtop.sample.names import Plain, VmKey


class OpenFiles(Struct, frozen=True, omit_defaults=True):
    count: int
    soft_limit: int | None  # None if there is none.
    hard_limit: int | None
    kinds: dict[Plain, int] = {}  # Counts of socket, eventfd and so on, once half is used.


class FileCounts(Struct, frozen=True):
    vms: dict[VmKey, OpenFiles]


class Flow(Struct, frozen=True, omit_defaults=True):
    """The history of a guest's disk requests, or of the packets that it sends."""

    total: int  # Since the VM started.
    still_since_ns: int  # Or since it was first watched.
    watched: int = 0  # The part of the total that was counted in `active_ns`.
    active_ns: int = 0  # From the start of the watch to `still_since_ns`.
    active_intervals: int = 0
    pause_ns: int = 0  # Its longest recent pause.


class Spin(Struct, frozen=True, omit_defaults=True):
    """A guest that neither uses its disks nor sends, while one of its vCPUs never halts."""

    since_ns: int  # When that vCPU was last seen to halt, or was first watched.
    requests: Flow | None = None  # None if unknown.
    packets: Flow | None = None
    survived_ns: int = 0  # The longest earlier spin after which its work went on.


class Spins(Struct, frozen=True):
    vms: dict[VmKey, Spin]


OPEN_FILES = Source("open_files", FileCounts)
SPINS = Source("spins", Spins)
SOURCES = (OPEN_FILES, SPINS)
