"""btrfs filesystems with several devices. One with a single device is like any other filesystem."""

from collections.abc import Iterator

from vmtop.model.spans import Spans
from vmtop.model.stores.local import Devices
from vmtop.model.stores.store import DEGRADED, HEALTHY, STALLED, Member, Store
from vmtop.sample.btrfs import BTRFS
from vmtop.sample.disks import DISKSTATS
from vmtop.sample.vms import Vm


def find_btrfs_stores(spans: Spans, vms: dict[str, Vm], devices: Devices) -> Iterator[Store]:
    btrfs, stats = spans.latest(BTRFS), spans.latest(DISKSTATS)
    if btrfs is None:
        return
    images = {i for vm in vms.values() for i in vm.images.values() if i.filesystem == "btrfs"}
    disks = stats.devices if stats else {}
    for uuid, filesystem in btrfs.filesystems.items():
        present, missing = filesystem.present, filesystem.missing
        numbers = {disks[name].number for name in present if name in disks}
        own = [image for image in images if image.device in numbers]
        mount, names = min((image.mount or "" for image in own), default=""), "+".join(present)
        absent = [Member("disk", f"devid {n}", "missing", False) for n in missing or ()]
        health, detail = devices.worst_health(present)
        if absent and health != STALLED:
            health, detail = DEGRADED, f"{', '.join(each.name for each in absent)}: missing"
        elif missing is None and health == HEALTHY:
            health, detail = None, "before Linux 5.6, sysfs does not show a missing device"
        yield Store(
            f"btrfs:{uuid}",
            "btrfs",
            f"{mount} ({names})" if mount else names,
            volumes=tuple(sorted({image.volume for image in own if image.volume})),
            disks=present,
            members=(*absent, *map(devices.member, present)),
            health=health,
            detail=detail,
        )
