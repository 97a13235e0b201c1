"""Stores that the host builds from block devices: ZFS, thin pools, md and multipath."""

from msgspec import Struct

from vmtop.sample.core import Source
from vmtop.sample.names import DeviceName, DeviceNumber, Identifier, Path, Plain, Text

UNKNOWN_POOL = ""  # In place of a name, for zvols whose pool is not known.


class Sync(Struct, frozen=True, omit_defaults=True):
    """A pass over an array or a pool, which rebuilds or checks it."""

    action: Plain  # recovery, resync, reshape, check, repair, resilver or scrub
    done: int | None = None
    total: int | None = None  # In the same unit as `done`.
    bytes_per_s: int | None = None  # The kernel's own mean.
    waits: bool = False  # It is paused, or waits for another array.


class Leg(Struct, frozen=True, omit_defaults=True):
    """A member of an array or a pool, or a path to a LUN."""

    device: DeviceName | None  # None if it is gone.
    state: Plain | None = None  # In the subsystem's own words.
    role: Plain = "disk"
    name: Path | None = None  # If the subsystem does not use the device's name.
    errors: int | None = None


class ZfsPool(Struct, frozen=True, omit_defaults=True):
    state: Plain | None = None
    zvols: dict[DeviceName, Path | None] = {}  # The dataset of each.
    loops: tuple[DeviceName, ...] = ()  # Loop devices whose files are in the pool.
    volumes: tuple[DeviceNumber, ...] = ()  # Its mounted filesystems.
    vdevs: tuple[Leg, ...] = ()  # The leaves.
    vdevs_from: Plain | None = None  # kernel, udev or only-disk
    files_on: tuple[DeviceName, ...] = ()  # The devices that hold its file vdevs.
    layout: Plain | None = None
    size_bytes: int | None = None
    allocated_bytes: int | None = None
    usable_bytes: int | None = None  # The size without raidz's parity.
    data_errors: int | None = None
    scan: Sync | None = None
    syncing_s: int | None = None  # Set if a transaction group has taken unusually long so far.
    problem: Text = ""  # Why the kernel's report on the pool is missing.


class ZfsPools(Struct, frozen=True):
    pools: dict[Identifier, ZfsPool]


class ThinStatus(Struct, frozen=True, omit_defaults=True):
    """Space is in blocks."""

    mode: Plain  # rw, ro, out_of_data_space or fail
    data_used: int | None = None
    data_total: int | None = None
    metadata_used: int | None = None
    metadata_total: int | None = None
    queues: bool | None = None  # Whether a write waits for space, instead of failing.
    needs_check: bool = False


class ThinPool(Struct, frozen=True, omit_defaults=True):
    name: Identifier
    volumes: tuple[DeviceName, ...] = ()  # The active ones.
    legs: tuple[Leg, ...] = ()
    size_bytes: int | None = None
    status: ThinStatus | None = None
    hangs: bool = False  # The query of its status has not returned.


class Multipath(Struct, frozen=True, omit_defaults=True):
    name: Identifier
    paths: tuple[Leg, ...] = ()
    size_bytes: int | None = None
    queues: bool | None = None  # Whether requests wait while no path works.


class Array(Struct, frozen=True, omit_defaults=True):
    """An md array, or a dm-raid device."""

    name: Identifier | None = None  # If it is known by more than its device's name.
    level: Plain | None = None
    state: Plain | None = None  # As md's array_state.
    slots: int | None = None
    missing: int | None = None  # The slots that have no member in sync.
    legs: tuple[Leg, ...] = ()
    size_bytes: int | None = None
    sync: Sync | None = None
    copies: int | None = None  # Of each block, in a raid10.
    filled: tuple[int, ...] | None = None  # The slots whose member is in sync.


class Mappings(Struct, frozen=True, omit_defaults=True):
    """The device-mapper devices that have a health of their own."""

    thin_pools: dict[DeviceName, ThinPool] = {}
    multipaths: dict[DeviceName, Multipath] = {}
    arrays: dict[DeviceName, Array] = {}
    suspended: tuple[DeviceName, ...] = ()  # The devices, of any kind, that stay suspended.
    unknown: dict[DeviceName, Plain] = {}  # The type of each target that is not understood.
    problem: Text = ""  # Why statuses are missing.


class Arrays(Struct, frozen=True):
    arrays: dict[DeviceName, Array]


ZFS = Source("zfs", ZfsPools)
DM = Source("dm", Mappings)
MD = Source("md", Arrays)
SOURCES = (ZFS, DM, MD)
