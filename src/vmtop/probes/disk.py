"""Times synchronous writes to an unlinked file, so that nothing can be left behind."""

import os
import random
import tempfile
import time
from typing import NamedTuple

from vmtop.errors import VmtopError

METHODS = ("fsync", "fdatasync", "o_sync", "o_dsync", "none", "sync")  # sync flushes all disks.
ORDERS = ("sequential", "interleaved", "random")
MAX_SHARE_OF_FREE = 0.1


class Plan(NamedTuple):
    directory: str
    order: str
    append: bool
    blocks: int
    block_bytes: int
    seconds: float


def _blocks(plan: Plan) -> list[int]:
    blocks = list(range(plan.blocks))
    if plan.order == "random":
        random.Random(0).shuffle(blocks)
    return blocks[::2] + blocks[1::2] if plan.order == "interleaved" else blocks


def _open(plan: Plan, method: str) -> int:
    free = os.statvfs(plan.directory)
    if (size := plan.blocks * plan.block_bytes) > free.f_bavail * free.f_frsize * MAX_SHARE_OF_FREE:
        raise VmtopError(f"{size:,} bytes is over a tenth of what is free in {plan.directory}")
    fd, path = tempfile.mkstemp(prefix=".vmtop-probe-", dir=plan.directory)
    try:
        synced = os.open(
            path, os.O_WRONLY | {"o_sync": os.O_SYNC, "o_dsync": os.O_DSYNC}.get(method, 0)
        )
    finally:
        os.unlink(path)
    with open(fd, "wb") as file:
        if not plan.append:
            file.writelines(os.urandom(plan.block_bytes) for _ in range(plan.blocks))
            file.flush()
            os.fsync(fd)
    return synced


def time_writes(plan: Plan, method: str) -> list[int]:
    """Time each write and its flush in ns, until all blocks are written or the time is up."""
    try:
        fd = _open(plan, method)
        try:
            return _write(fd, plan, method)
        finally:
            os.close(fd)
    except OSError as error:
        raise VmtopError(f"cannot write in {plan.directory}: {error.strerror}") from error


def _write(fd: int, plan: Plan, method: str) -> list[int]:
    flush = getattr(os, method, os.fsync) if method in ("fsync", "fdatasync") else None
    data, times_ns, end_s = os.urandom(plan.block_bytes), [], time.monotonic() + plan.seconds
    for block in _blocks(plan):
        began_ns = time.perf_counter_ns()
        os.pwrite(fd, data, block * plan.block_bytes)
        if flush:
            flush(fd)
        elif method == "sync":
            os.sync()
        times_ns.append(time.perf_counter_ns() - began_ns)
        if time.monotonic() > end_s:
            break
    return times_ns
