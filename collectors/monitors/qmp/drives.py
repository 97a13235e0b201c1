"""A VM's disk settings: from its command line and fds, or with --blocking-queries from QEMU."""

import dataclasses
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from vmtop.collectors.base import in_thread
from vmtop.collectors.monitors import blocking
from vmtop.collectors.monitors.qmp import open_images, query_block
from vmtop.collectors.monitors.qmp.client import Session
from vmtop.collectors.monitors.qmp.replies import BlockStats
from vmtop.collectors.vms.cmdline.block_nodes import limits_of, tightest
from vmtop.collectors.vms.cmdline.drives import ConfiguredDrive
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.sample.monitor import IO_ERROR
from vmtop.sample.vms import Drive, IoLimits


class _QueueMapping(Struct):
    iothread: str


class DriveSettings:
    def __init__(self, guests: Guests, blocking_queries: bool) -> None:
        self._guests, self._blocking_queries = guests, blocking_queries
        self._basis: object = None
        self._setups: dict[str, ConfiguredDrive] = {}
        self._drives: dict[str, Drive] = {}
        self._first: dict[str, ConfiguredDrive] = {}  # Each disk's setup when it was first seen.
        self._virtio: dict[str, tuple[int | None, str | None]] = {}  # Queues and iothread, by qdev.
        self._images = open_images.OpenImages()

    async def current(
        self,
        session: Session,
        guest: Guest,
        disks: list[BlockStats],
        state: str,
        jobs: list[str],
        details: bool,
    ) -> dict[str, Drive]:
        # Storage that is known to hang is not accessed, even with --blocking-queries.
        storage_hangs = self._guests.space[guest.key].hangs
        is_safe = blocking.may_query_storage(self._guests, guest, self._drives.values())
        queries_qemu = self._blocking_queries and is_safe
        if self._blocking_queries and storage_hangs and self._drives:
            return self._drives
        nodes = [(d.name(), d.node_name, query_block.image_nodes(d)[0].node_name) for d in disks]
        basis = queries_qemu, state, nodes, jobs, guest.vm.images
        if basis != self._basis or (details and queries_qemu):
            self._first = {
                disk.name(): self._first.get(disk.name()) or _first_setup(disk, guest)
                for disk in disks
            }
            if not disks:
                self._setups = {}
            elif queries_qemu:
                self._setups = await _from_query_block(session, guest, disks)
            else:
                self._setups = await self._from_open_files(guest, disks, state, bool(jobs))
        elif not details:
            return self._drives
        drives = await self._with_virtio(await _with_limits(self._setups, session), session, disks)
        drives |= {c.name: c.drive for c in guest.config.drives if c.drive.bypasses_qemu}
        self._drives, self._basis = self._drives if drives == self._drives else drives, basis
        return self._drives

    async def _from_open_files(
        self, guest: Guest, disks: list[BlockStats], state: str, has_jobs: bool
    ) -> dict[str, ConfiguredDrive]:
        known = {}
        for disk in disks:
            first, image = self._first[disk.name()], query_block.image_nodes(disk)[0]
            configured = replace(
                first.drive,
                backing=None if image.backing else (),
                io_status=None if state == IO_ERROR else "ok",
            )
            known[disk.name()] = open_images.Disk(
                configured, image.node_name, disk.is_file(), image.node_name != first.image_node
            )
        drives = await in_thread(lambda: self._images.current_drives(guest, known, has_jobs))
        return {
            name: dataclasses.replace(self._first[name], drive=drive)
            for name, drive in drives.items()
        }

    async def _with_virtio(
        self, drives: dict[str, Drive], session: Session, disks: list[BlockStats]
    ) -> dict[str, Drive]:
        for disk in (disk for disk in disks if disk.qdev.endswith("/virtio-backend")):
            if disk.qdev not in self._virtio:
                self._virtio[disk.qdev] = (
                    await session.try_query("qom-get", int, path=disk.qdev, property="num-queues"),
                    await _iothreads(session, disk.qdev),
                )
            queues, iothread = self._virtio[disk.qdev]
            drives[disk.name()] = replace(drives[disk.name()], queues=queues, iothread=iothread)
        self._virtio = {d.qdev: self._virtio[d.qdev] for d in disks if d.qdev in self._virtio}
        return drives


def _configured_as(
    disk: BlockStats, file: str | None, configured: Sequence[ConfiguredDrive]
) -> ConfiguredDrive:
    aliases = (disk.name(), disk.node_name, file)
    found = (each for alias in aliases for each in configured if alias in each.aliases)
    return next(found, ConfiguredDrive(disk.name(), frozenset(), Drive()))


def _first_setup(disk: BlockStats, guest: Guest) -> ConfiguredDrive:
    setup = _configured_as(disk, None, guest.config.drives)
    image_node = query_block.image_nodes(disk)[0].node_name
    groups = setup.throttle_groups
    if not groups and image_node != disk.node_name:
        # Only query-block names the group of a disk that was plugged in later. This is Proxmox's.
        groups = (f"throttle-{disk.node_name}",)
    return dataclasses.replace(
        setup, image_node=setup.image_node or image_node, throttle_groups=groups
    )


async def _from_query_block(
    session: Session, guest: Guest, disks: list[BlockStats]
) -> dict[str, ConfiguredDrive]:
    blocks, nodes = await session.query("query-block", list[query_block.Block]), None
    if query_block.has_filters(blocks):
        nodes = await session.try_query(
            "query-named-block-nodes", list[query_block.NamedNode], flat=True
        )
    by_name, by_node = {b.name(): b for b in blocks}, {n.node_name: n for n in nodes or ()}
    setups = {}
    for disk in disks:
        block = by_name.get(disk.name())
        setup = _configured_as(disk, query_block.file_of(block), guest.config.drives)
        setups[disk.name()] = query_block.as_reported(disk, block, by_node, setup)
    return setups


async def _with_limits(setups: dict[str, ConfiguredDrive], session: Session) -> dict[str, Drive]:
    """Reads the throttle groups, whose lock QEMU never holds during I/O."""
    groups: dict[str, IoLimits] = {}
    for name in dict.fromkeys(name for each in setups.values() for name in each.throttle_groups):
        path = f"/objects/{name}"
        if reply := await session.try_query(
            "qom-get", dict[str, int], path=path, property="limits"
        ):
            groups[name] = limits_of({f"limits.{key}": str(value) for key, value in reply.items()})
    drives = {name: setup.drive for name, setup in setups.items()}
    for name, setup in setups.items():
        if found := [group for group in setup.throttle_groups if group in groups]:
            limits = tightest([setup.own_limits, *(groups[group] for group in found)])
            drives[name] = replace(
                setup.drive, limits=limits, throttle_group=found[0], limits_are_current=True
            )
    return drives


async def _iothreads(session: Session, qdev: str) -> str | None:
    """Since QEMU 9.0, a disk may spread its queues over several iothreads."""
    path = await session.try_query("qom-get", str, path=qdev, property="iothread")
    if path == "" and session.version >= (9, 0):
        mapping = await session.try_query(
            "qom-get", list[_QueueMapping], path=qdev, property="iothread-vq-mapping"
        )
        return ", ".join(each.iothread for each in mapping or ())
    return path and path.rpartition("/")[2]
