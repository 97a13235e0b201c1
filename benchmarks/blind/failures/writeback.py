"""A program that floods a guest's disk through the page cache, and one that floods another."""

import itertools
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

from benchmarks.blind.draws import BLOCK, DISK, Case, Draw, Staged
from benchmarks.blind.tenants import Tenant
from tests.support import devices, guests
from tests.support.core import Lab, end, run
from tests.support.needs import need

MIB = 1 << 20


def slow_filesystem(lab: Lab, bytes_per_s: int, dirty_bytes: int) -> Path:
    """Its own dirty limit makes it write back at once, as a host with less memory would."""
    need("mkfs.ext4")
    image, point = lab.path(".ext4"), lab.path("-mount")
    run("mkfs.ext4", "-q", "-m", "0", "-N", "4096", "-J", "size=16", image, "32G")
    device = devices.exported(
        lab,
        *("--object", f"throttle-group,id=group,x-bps-total={bytes_per_s}"),
        *("--blockdev", f"file,node-name=file,filename={image},cache.no-flush=on"),
        *("--blockdev", "throttle,node-name=top,throttle-group=group,file=file"),
    )
    bdi = Path(f"/sys/block/{device.name}/bdi")
    lab.callback((bdi / "max_ratio").write_text, "100")
    lab.callback((bdi / "strict_limit").write_text, "0")
    (bdi / "strict_limit").write_text("1")
    (bdi / "max_bytes").write_text(str(dirty_bytes))
    point.mkdir()
    run("mount", "-o", "noinit_itable", device.path, point)
    lab.callback(subprocess.run, ["umount", "--lazy", point])
    return point


class Host(Staged):
    def __init__(self, lab: Lab, draw: Draw) -> None:
        self._lab, self._draw = lab, draw
        bytes_per_s = draw.capacity_per_s * 12_000
        # What is dirty takes from half a second to several to write.
        dirty_bytes = round(bytes_per_s * (0.5 + 5 * draw.strength**2))
        point = slow_filesystem(lab, bytes_per_s, dirty_bytes)
        with open(image := point / "disk.raw", "wb") as file:
            file.write(bytes(MIB))
            file.truncate(4 << 30)
            os.fsync(file.fileno())
        store = SimpleNamespace(kind=BLOCK, path=str(image), numbers=itertools.count())
        self.workers = [Tenant(lab, work, store) for work in (draw.subject, *draw.bystanders)]
        for name in draw.sleepers:
            guests.rom_guest(lab, name)
        for tenant in self.workers:
            tenant.guest.wait_until_running()
            tenant.set_load(1)
        if draw.is_healthy:
            point = slow_filesystem(lab, bytes_per_s, dirty_bytes)
        self._archive, self._source = point / "backup.tar", lab.path(".data")
        with open(self._source, "wb") as file:
            file.truncate(900 * MIB)
        self.tar: subprocess.Popen[bytes] | None = None

    def culprits(self) -> list[str]:
        return [] if self._draw.is_healthy else ["tar"]

    def turn(self, level: float) -> None:
        if self.tar:
            end(self.tar)
        arguments = "--file", self._archive, "--create", self._source.name
        self.tar = self._lab.spawn("tar", *arguments) if level else None


CASES = {
    "writeback-flood": Case(Host, DISK, stores=(BLOCK,)),
    "writeback-elsewhere": Case(Host, None, stores=(BLOCK,)),
}
