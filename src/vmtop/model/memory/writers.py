"""The processes that write much to each device through the page cache."""

from collections.abc import Iterator

from msgspec import Struct

from vmtop.model.counters import growth, per
from vmtop.model.spans import Spans
from vmtop.model.storage.disks import DiskRow, with_all_below
from vmtop.sample.disks import DISKSTATS
from vmtop.sample.memory import WRITERS

ONLY_SHARE = 0.9


class WriterRow(Struct, gc=False):
    key: tuple[int, str]
    name: str
    pid: int | None  # None once it has exited.
    device: str
    dirtied_bytes_per_s: float | None
    pending_bytes: int
    device_names: tuple[str, ...]  # With those below it.
    # The most that the device can have written for it in this interval.
    offered_bytes_per_s: float


def derive_writers(spans: Spans, disks: list[DiskRow]) -> Iterator[WriterRow]:
    """The bytes of a process that writes to several devices are divided as their writes are."""
    span, stats = spans.of(WRITERS), spans.latest(DISKSTATS)
    if span is None or stats is None or not span.after.writers:
        return
    by_number = {stats.devices[disk.name].number: disk for disk in disks}
    for pid, new in span.after.writers.items():
        old = span.before.writers.get(pid) if span.before else None
        old = old if old and old.started_ms == new.started_ms else None
        dirtied = per(growth(old.dirtied_bytes if old else None, new.dirtied_bytes), span.seconds)
        offered = (dirtied or 0) + (per((old or new).pending_bytes, span.seconds) or 0)
        own = [by_number[number] for number in new.devices or () if number in by_number]
        own = _only_written(disks) if new.devices is None else own
        written = sum(disk.write_bytes_per_s or 0 for disk in own)
        for disk in own:
            share = (disk.write_bytes_per_s or 0) / written if written else 1 / len(own)
            yield WriterRow(
                key=(pid, disk.name),
                name=new.name,
                pid=None if new.has_exited else pid,
                device=disk.name,
                dirtied_bytes_per_s=None if dirtied is None else dirtied * share,
                pending_bytes=round(new.pending_bytes * share),
                device_names=tuple(with_all_below(stats.devices, [disk.name])),
                offered_bytes_per_s=offered * share,
            )


def _only_written(disks: list[DiskRow]) -> list[DiskRow]:
    """The disk that gets nearly all of the host's writes, for a process whose files are unknown."""
    bottom = [disk for disk in disks if disk.in_total and disk.write_bytes_per_s]
    least = ONLY_SHARE * sum(disk.write_bytes_per_s or 0 for disk in bottom)
    return [disk for disk in bottom if (disk.write_bytes_per_s or 0) >= least]
