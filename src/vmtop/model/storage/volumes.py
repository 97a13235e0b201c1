"""The filesystems that hold images."""

from collections.abc import Iterator

from msgspec import Struct

from vmtop.model.counters import per
from vmtop.model.spans import Span
from vmtop.sample.resources import Volumes
from vmtop.sample.vms import Image, Vm


class VolumeRow(Struct, gc=False):
    key: str
    mount: str | None
    filesystem: str | None
    hung: bool
    size_bytes: int | None = None
    free_bytes: int | None = None
    free_pct: float | None = None
    filling_bytes_per_s: float | None = None


def places_of(vms: dict[str, Vm]) -> dict[str, Image]:
    return {
        image.volume: image for vm in vms.values() for image in vm.images.values() if image.volume
    }


def derive_volumes(span: Span[Volumes] | None, places: dict[str, Image]) -> Iterator[VolumeRow]:
    if span is None:
        return
    for volume, image in places.items():
        row = VolumeRow(volume, image.mount, image.filesystem, volume in span.after.hung)
        if new := span.after.volumes.get(volume):
            row.size_bytes, row.free_bytes = new.size_bytes, new.free_bytes
            row.free_pct = per(new.free_bytes, new.size_bytes, 100)
            if old := span.before.volumes.get(volume) if span.before else None:
                row.filling_bytes_per_s = per(max(old.free_bytes - new.free_bytes, 0), span.seconds)
        yield row
