"""The devices of btrfs filesystems, from sysfs. These files take none of the filesystem's locks."""

from vmtop.collectors.base import BlockingCollector, Result, Unavailable
from vmtop.collectors.system.hostfs import HostFs, as_text, list_dir, read_text
from vmtop.sample.btrfs import BTRFS, Btrfs, BtrfsDevices
from vmtop.sample.core import UNUSED


class BtrfsCollector(BlockingCollector[Btrfs]):
    source = BTRFS
    is_often_absent = True

    def __init__(self, fs: HostFs) -> None:
        self._directory = f"{fs.sys}/fs/btrfs"

    def read(self) -> Result[Btrfs]:
        found = {as_text(uuid): self._devices(uuid) for uuid in list_dir(self._directory)}
        several = {uuid: d for uuid, d in found.items() if len(d.present) > 1 or d.missing}
        if not several:
            raise Unavailable(UNUSED, "no btrfs filesystem has several devices")
        return Result(Btrfs(several), detail=f"filesystems: {len(several)}")

    def _devices(self, uuid: str) -> BtrfsDevices:
        directory = f"{self._directory}/{uuid}"
        present = sorted(as_text(n).replace("!", "/") for n in list_dir(f"{directory}/devices"))
        ids = [name for name in list_dir(f"{directory}/devinfo") if name.isdecimal()]
        missing = (int(n) for n in ids if read_text(f"{directory}/devinfo/{n}/missing") == "1")
        return BtrfsDevices(tuple(present), tuple(sorted(missing)) if ids else None)
