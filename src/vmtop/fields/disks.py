"""Fields of the host's block devices."""

import os

from vmtop.fields import limits
from vmtop.fields.field import Field, Table
from vmtop.fields.units import (
    BYTE_RATE,
    BYTES,
    FLAG,
    INTEGER,
    MILLISECONDS,
    NUMBER,
    PERCENT,
    RATE,
    TEXT,
)
from vmtop.model.storage.disks import DiskRow


def _write_name(row: DiskRow) -> str:
    label = row.label if row.kind in ("dm", "zvol") else None
    return TEXT.show(os.path.basename(label or "") or row.name)


def _write_p99(row: DiskRow) -> str:
    return ("~" if row.sampled and row.p99_ms else "") + MILLISECONDS.show(row.p99_ms)


def _write_label(row: DiskRow) -> str:
    is_file = row.label and row.kind != "zvol"
    return TEXT.show(os.path.basename(row.label or "") if is_file else row.label)


# fmt: off
def _direction(one: str, many: str, done: str, priority: int) -> tuple[Field, ...]:
    """iostat's six columns for reads, writes or discards."""
    c, title = one[0], many.capitalize()
    return (
        Field(f"{many}_per_s", f"{c}/s", RATE, priority, f"{title} completed.", f"Δ{many} / Δt"),
        Field(f"{one}_bytes_per_s", f"{c}B/s", BYTE_RATE, priority + 1, f"Bytes {done} (iostat's {c}kB/s).", "Δsectors × 512 / Δt"),
        Field(f"{many}_merged_per_s", f"{c}rqm/s", RATE, priority + 7, f"{title} merged into others before they were issued.", "Δmerged / Δt"),
        Field(f"{many}_merged_pct", f"%{c}rqm", PERCENT, priority + 8, f"The share of {many} that were merged.", f"Δmerged / (Δmerged + Δ{many})"),
        Field(f"{one}_await_ms", f"{c}_await", MILLISECONDS, priority, f"Mean time of a {one}, including time in the queue. Unknown if none completed.", f"Δms / Δ{many}", judge=None if one == "discard" else limits.LATENCY),
        Field(f"{one}_size_bytes", f"{c}areq-sz", BYTES, priority + 6, f"Mean size of a {one}.", f"Δsectors × 512 / Δ{many}"),
    )


DISKS = Table("disks", "Disks", "One row for each block device of the host, with the columns of `iostat -x`. Loop, ram, nbd and zram devices appear once they have been used.", sort="util_pct", fields=(
    Field("name", "DEVICE", TEXT, 0, "The kernel's name for the device. On screen, a dm device is shown by its mapper name, and a zvol by the last part of its dataset's name.", width=16, write=_write_name),
    Field("kind", "KIND", TEXT, 12, "`disk`, `partition`, `dm`, `md`, `loop`, `zvol` or `multipath`.", width=9),
    Field("ios_per_s", "IOPS", RATE, 13, "Reads and writes.", "reads + writes"),
    Field("await_ms", "AWAIT", MILLISECONDS, 13, "Mean time of a read or write.", "Δ(read + write ms) / Δ(reads + writes)", judge=limits.LATENCY),
    *_direction("read", "reads", "read", 0),
    *_direction("write", "writes", "written", 0),
    *_direction("discard", "discards", "discarded", 9),
    Field("flushes_per_s", "f/s", RATE, 6, "Flushes completed.", "Δflushes / Δt"),
    Field("flush_await_ms", "f_await", MILLISECONDS, 6, "Mean time of a flush.", "Δms / Δflushes"),
    Field("queue_depth", "aqu-sz", NUMBER, 2, "Mean number of requests queued or in service.", "Δweighted ms / Δt"),
    Field("in_flight", "in-flight", INTEGER, 4, "Requests in flight now. If this is above 0 and none complete, the device may be hung.", width=4, former_title="INFL"),
    Field("util_pct", "%util", PERCENT, 0, "Time with a request in flight. A device that works in parallel may have room at 100.", "Δbusy ms / Δt, at most 100", judge=limits.UTILISATION),
    Field("p50_ms", "p50", MILLISECONDS, 5, "Median time from issue to completion, excluding time in the queue. Unknown for partitions, md devices and most dm devices, which have no requests of their own.", "block_rq_complete - block_rq_issue, ±4.5%"),
    Field("p99_ms", "p99", MILLISECONDS, 2, "The 99th percentile of the time from issue to completion. On screen, `~` means that only some requests were traced.", "as p50", width=6, judge=limits.TAIL_LATENCY, write=_write_p99),
    Field("max_ms", "max", MILLISECONDS, 5, "The time of the slowest traced request.", "as p50, exact"),
    Field("sequential_pct", "SEQ%", PERCENT, 6, "The share of requests that start where one of four recent streams ended.", "Δsequential / Δrequests"),
    Field("sampled", "SAMPLED", FLAG, 14, "Whether only some requests were traced, to stay within the trace budget."),
    Field("vms", "VMS", TEXT, 4, "The VMs that have an image on this device, or on a device or ZFS pool stacked on it.", width=20),
    Field("below", "ON", TEXT, 11, "The devices that this one is stacked on.", width=14),
    Field("in_total", "IN TOTAL", FLAG, 14, "Whether the device counts towards the host's totals. Only devices with none below them do, and none that is in a ZFS pool."),
    Field("label", "LABEL", TEXT, 12, "The mapper name of a dm device, the dataset of a zvol, or the backing file of a loop device.", width=18, write=_write_label),
    Field("pool", "POOL", TEXT, 12, "The ZFS pool that the device is in, or that lies on it.", width=10),
))
# fmt: on
