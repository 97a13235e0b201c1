"""The btrfs filesystems that have several devices. The mount table names only one of them."""

from msgspec import Struct

from vmtop.sample.core import Source
from vmtop.sample.names import DeviceName, Identifier


class BtrfsDevices(Struct, frozen=True):
    present: tuple[DeviceName, ...]
    missing: tuple[int, ...] | None  # Their device ids. None before Linux 5.6.


class Btrfs(Struct, frozen=True):
    filesystems: dict[Identifier, BtrfsDevices]  # By UUID.


BTRFS = Source("btrfs", Btrfs)
SOURCES = (BTRFS,)
