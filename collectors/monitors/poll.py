"""The request and the result of one poll of a VM's monitor, over QMP or through libvirt."""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from vmtop.collectors.base import Unavailable
from vmtop.collectors.vms.facts import NO_DEVICES, Devices, Roles
from vmtop.sample.core import ERROR
from vmtop.sample.monitor import Monitor

MAX_RESULT_BYTES = 1 << 20


class PollRequest(NamedTuple):
    """What to query besides the run state and the disk counters."""

    exits: bool
    details: bool  # Images, limits, displays and the like, which seldom change.


@dataclass(frozen=True)
class PollResult:
    monitor: Monitor
    io_ns: int
    exits: dict[str, int] | None = None
    exits_ns: int = 0
    roles: Roles | None = None
    devices: Devices = NO_DEVICES  # Without the files, which `monitor` has.
    report_overdue_in_s: float | None = None  # That of the guest's balloon driver.


def checked(result: PollResult) -> PollResult:
    """Raises Unavailable if the result does not fit into a sample."""
    try:
        size = len(msgspec.msgpack.encode(result, enc_hook=dict))  # Roles has a read-only mapping.
    except OverflowError as error:
        raise Unavailable(ERROR, "its answer has a number of over 64 bits") from error
    if size > MAX_RESULT_BYTES:
        raise Unavailable(ERROR, f"its answer has over {MAX_RESULT_BYTES >> 20} MiB of facts")
    return result
