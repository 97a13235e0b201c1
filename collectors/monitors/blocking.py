"""Predicts when a query that reads only QEMU's memory could still block on storage.

QEMU answers a query in its main loop. While that loop is blocked, the guest stalls.
docs/queries.md traces each query through QEMU's source.
"""

from collections.abc import Iterable

from vmtop.collectors.system.hostfs import HostFs, read_text
from vmtop.collectors.vms.facts import Roles
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.sample.vms import Drive

BLOCKING_QUERIES = "vmtop --blocking-queries, if its storage is sound"
SHARED_LOCK = "disk counters are not asked for: before QEMU 9.0 that can wait for its iothread"
# These aio modes submit requests in the thread that serves the disk, which can block.
_SUBMITS_IN_PLACE = ("native", "io_uring")


def iothread_may_block(guest: Guest, roles: Roles, drives: Iterable[Drive]) -> bool:
    """Before QEMU 9.0, an iothread blocks while holding a lock that the block queries need."""
    has_iothreads = guest.config.has_iothreads or bool(roles.iothreads)
    return any(
        drive.aio in _SUBMITS_IN_PLACE
        # Unknown for a SCSI disk, because the iothread belongs to its controller.
        and (has_iothreads if drive.iothread is None else bool(drive.iothread))
        for drive in drives
    )


def may_query_storage(guests: Guests, guest: Guest, drives: Iterable[Drive]) -> bool:
    """The limits that remain with --blocking-queries.

    Gluster's driver closes a disk whose flush has failed, and QEMU then crashes in query-block.
    """
    all_drives = (*drives, *guest.vm.drives.values())
    on_gluster = any(each.remote and each.remote.protocol == "gluster" for each in all_drives)
    return not (on_gluster or guests.space[guest.key].hangs)


def host_has_swap(fs: HostFs) -> bool:
    return "\n" in (read_text(f"{fs.proc}/swaps") or "")  # The first line is a heading.


def exits_may_block(guest: Guest, has_swap: bool) -> bool:
    """Before QEMU 8.1, query-stats waits for each vCPU, which may be waiting for a page.

    Later versions keep a statistics fd open for each vCPU, and read that instead.
    """
    if guest.keeps_stats_fds:
        return False
    return has_swap or not guest.memory_is_in_ram
