"""Converts the reply to query-block, which waits for storage and so needs --blocking-queries."""

from collections.abc import Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from vmtop.collectors.monitors.qmp.replies import Backend, BlockStats
from vmtop.collectors.vms.cmdline.block_nodes import FILTERS, locate_image
from vmtop.collectors.vms.cmdline.drives import ConfiguredDrive
from vmtop.sample.vms import Drive, cache_mode_of

MAX_SNAPSHOTS = 100
_LIMITS = {"iops": "iops", "read_iops": "iops_rd", "write_iops": "iops_wr"}
_LIMITS |= {"bps": "bps", "read_bps": "bps_rd", "write_bps": "bps_wr"}


class Snapshot(Struct):
    name: str


class Image(Struct, rename="kebab"):
    filename: str
    format: str
    virtual_size: int
    actual_size: int | None = None
    snapshots: list[Snapshot] = []
    backing_image: "Image | None" = None


class Cache(Struct, rename="kebab"):
    writeback: bool
    direct: bool
    no_flush: bool


class Medium(Struct):
    image: Image
    cache: Cache
    ro: bool
    iops: int = 0
    iops_rd: int = 0
    iops_wr: int = 0
    bps: int = 0
    bps_rd: int = 0
    bps_wr: int = 0


class Block(Backend):
    inserted: Medium | None = None
    io_status: str | None = field(name="io-status", default=None)


def _chain(image: Image | None) -> list[Image]:
    chain = []
    while image:
        chain.append(image)
        image = image.backing_image
    return [each for each in chain if each.format not in FILTERS] or chain


def configured_as(
    disk: BlockStats, file: str | None, configured: Sequence[ConfiguredDrive]
) -> Drive:
    aliases = (disk.name(), disk.node_name, file)
    return next((c.drive for alias in aliases for c in configured if alias in c.aliases), Drive())


def drives_of(
    disks: list[BlockStats], blocks: list[Block], configured: Sequence[ConfiguredDrive]
) -> dict[str, Drive]:
    """QEMU's cache flags follow the guest's setting; the configured mode is the command line's."""
    by_name, drives = {block.name(): block for block in blocks}, {}
    for disk in disks:
        block = by_name.get(disk.name())
        if not (block and (medium := block.inserted)):
            drives[disk.name()] = configured_as(disk, None, configured)
            continue
        top, *below = _chain(medium.image)
        location = locate_image(top.filename)
        drive = configured_as(disk, location.file, configured)
        limits = {name: limit for name, own in _LIMITS.items() if (limit := getattr(medium, own))}
        filtered, cache = medium.image.format == "throttle", medium.cache
        drives[disk.name()] = replace(
            drive,
            file=location.file or drive.file,
            remote=location.remote,
            effective_cache_mode=cache_mode_of(cache.writeback, cache.direct, cache.no_flush),
            format=drive.format if top.format in FILTERS else top.format,
            read_only=medium.ro,
            limits=limits or (drive.limits if filtered else {}),
            backing=tuple(locate_image(image.filename).file or image.format for image in below),
            snapshots=tuple(snapshot.name for snapshot in top.snapshots[-MAX_SNAPSHOTS:]),
            size_bytes=top.virtual_size,
            allocated_bytes=top.actual_size,
            io_status=block.io_status,
        )
    return drives
