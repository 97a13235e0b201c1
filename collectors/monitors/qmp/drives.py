"""A VM's disk settings: from its command line and fds, or with --blocking-queries from QEMU."""

from msgspec.structs import replace

from vmtop.collectors.base import in_thread
from vmtop.collectors.monitors.qmp import open_images, query_block
from vmtop.collectors.monitors.qmp.client import Session
from vmtop.collectors.monitors.qmp.replies import BlockStats
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.sample.monitor import IO_ERROR
from vmtop.sample.vms import Drive


class DriveSettings:
    def __init__(self, guests: Guests, blocking_queries: bool) -> None:
        self._guests, self._blocking_queries = guests, blocking_queries
        self._basis: object = None
        self._drives: dict[str, Drive] = {}
        self._first: dict[str, tuple[str, Drive]] = {}  # Each disk's first node, and its setup.
        self._virtio: dict[str, tuple[int | None, str | None]] = {}  # Queues and iothread, by qdev.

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
        queries_qemu = self._blocking_queries and not storage_hangs
        if self._blocking_queries and storage_hangs and self._drives:
            return self._drives
        nodes = [(disk.name(), disk.node_name) for disk in disks]
        basis = queries_qemu, state, nodes, jobs, guest.vm.images
        if basis == self._basis and not (details and queries_qemu):
            return self._drives
        self._first = {
            disk.name(): self._first.get(disk.name())
            or (disk.node_name, query_block.configured_as(disk, None, guest.config.drives))
            for disk in disks
        }
        if not disks:
            drives = {}
        elif queries_qemu:
            blocks = await session.query("query-block", list[query_block.Block])
            drives = query_block.drives_of(disks, blocks, guest.config.drives)
        else:
            drives = await self._from_open_files(guest, disks, state)
        self._drives, self._basis = await self._with_virtio(drives, session, disks), basis
        return self._drives

    async def _from_open_files(
        self, guest: Guest, disks: list[BlockStats], state: str
    ) -> dict[str, Drive]:
        known = {}
        for disk in disks:
            first_node, configured = self._first[disk.name()]
            configured = replace(
                configured,
                backing=None if disk.backing else (),
                io_status=None if state == IO_ERROR else "ok",
            )
            known[disk.name()] = open_images.Disk(
                configured, disk.is_file(), disk.node_name != first_node
            )
        return await in_thread(lambda: open_images.current_drives(guest, known))

    async def _with_virtio(
        self, drives: dict[str, Drive], session: Session, disks: list[BlockStats]
    ) -> dict[str, Drive]:
        for disk in (disk for disk in disks if disk.qdev.endswith("/virtio-backend")):
            if disk.qdev not in self._virtio:
                self._virtio[disk.qdev] = (
                    await session.try_query("qom-get", int, path=disk.qdev, property="num-queues"),
                    await session.try_query("qom-get", str, path=disk.qdev, property="iothread"),
                )
            queues, iothread = self._virtio[disk.qdev]
            iothread = iothread and iothread.rpartition("/")[2]
            drives[disk.name()] = replace(drives[disk.name()], queues=queues, iothread=iothread)
        self._virtio = {d.qdev: self._virtio[d.qdev] for d in disks if d.qdev in self._virtio}
        return drives
