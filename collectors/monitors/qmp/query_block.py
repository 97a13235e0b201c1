"""Converts the reply to query-block, which waits for storage and so needs --blocking-queries."""

import dataclasses
from collections.abc import Mapping

from msgspec import Struct, field
from msgspec.structs import replace

from vmtop.collectors.monitors.qmp.replies import Backend, BlockStats, Node
from vmtop.collectors.vms.cmdline.block_nodes import (
    FILTERS,
    format_of,
    image_format,
    layers_in,
    locate_image,
    throttle_groups_of,
)
from vmtop.collectors.vms.cmdline.drives import ConfiguredDrive
from vmtop.collectors.vms.cmdline.locations import locate
from vmtop.sample.vms import cache_mode_of

MAX_SNAPSHOTS = 100
_LISTED_FILTERS = FILTERS - {"alloc-track"}  # Its backing image is the backup that it restores.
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
    group: str | None = None


class Block(Backend):
    inserted: Medium | None = None
    io_status: str | None = field(name="io-status", default=None)


class NamedNode(Struct, rename="kebab"):
    node_name: str
    cache: Cache
    ro: bool


def _chain(image: Image | None) -> list[Image]:
    """The image and its backing files. QEMU lists a filter's child as its backing image too."""
    chain = []
    while image:
        if not (image.format in _LISTED_FILTERS and image.backing_image):
            chain.append(image)
        image = image.backing_image
    return chain


def _flags(medium: Medium, nodes: list[NamedNode | None]) -> tuple[str | None, bool]:
    """The cache mode in effect, and whether the disk is read-only.

    query-block gives the flags of the top node, and those of a filter have no effect.
    """
    image, lowest = (nodes[0], nodes[-1]) if medium.image.format in FILTERS else (medium, medium)
    if image is None or lowest is None:
        return None, medium.ro
    mode = cache_mode_of(medium.cache.writeback, lowest.cache.direct, lowest.cache.no_flush)
    return mode, medium.ro or image.ro


def has_filters(blocks: list[Block]) -> bool:
    return any(block.inserted and block.inserted.image.format in FILTERS for block in blocks)


def file_of(block: Block | None) -> str | None:
    medium = block and block.inserted
    return locate_image(_chain(medium.image)[0].filename).file if medium else None


def as_reported(
    disk: BlockStats, block: Block | None, nodes: Mapping[str, NamedNode], setup: ConfiguredDrive
) -> ConfiguredDrive:
    """QEMU's cache flags follow the guest's setting; the configured mode is the command line's."""
    if not (block and (medium := block.inserted)):
        return setup
    top, *below = _chain(medium.image)
    layers = layers_in(top.filename)
    location = locate(layers[-1])
    mode, read_only = _flags(medium, [nodes.get(node.node_name) for node in image_nodes(disk)])
    limits = {name: limit for name, own in _LIMITS.items() if (limit := getattr(medium, own))}
    groups = throttle_groups_of(layers_in(medium.image.filename))
    # A disk with limits and no group is put in one that has the disk's name.
    shared = None if medium.group == block.device else medium.group
    drive = replace(
        setup.drive,
        file=location.file,
        remote=location.remote,
        aio=setup.drive.aio if location.is_file else None,
        effective_cache_mode=mode,
        format=format_of(layers) if top.format in FILTERS else image_format(top.format),
        read_only=read_only,
        limits=limits,
        backing=tuple(locate_image(image.filename).file or image.format for image in below),
        snapshots=tuple(snapshot.name for snapshot in top.snapshots[-MAX_SNAPSHOTS:]),
        size_bytes=top.virtual_size,
        allocated_bytes=top.actual_size,
        io_status=block.io_status,
        throttle_group=groups[0] if groups else shared,
        limits_are_current=not groups,
    )
    return dataclasses.replace(setup, drive=drive, throttle_groups=groups, own_limits=limits)


def image_nodes(disk: BlockStats) -> list[Node]:
    """The disk's nodes below its filters, from the top down."""
    node: Node | None = Node(disk.parent, node_name=disk.node_name, backing=disk.backing)
    nodes: list[Node] = []
    while node:
        # A filter's child is listed twice: as the node with its data, and as its backing file.
        is_filter = node.parent and node.backing and node.parent.node_name == node.backing.node_name
        if nodes or not is_filter:
            nodes.append(node)
        node = node.parent
    return nodes
