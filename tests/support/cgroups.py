"""Temporary cgroups with CPU, I/O or memory limits, on cgroup v1 or v2."""

import os
import re
from pathlib import Path

from tests.support.core import wait_for
from tests.support.needs import need, skip_or_fail

TOP = Path("/sys/fs/cgroup")


class Cgroup:
    """Create the cgroup before its processes, so that it is removed after they exit."""

    def __init__(self, lab, controller, name=""):
        need("root")
        self.is_v2 = (TOP / "cgroup.controllers").exists()
        own = re.search(
            rf"(?m)^\d+:(?:.*,)?{controller}(?:,.*)?:/(.*)", Path("/proc/self/cgroup").read_text()
        )
        top = TOP / controller / own[1] if own else TOP
        if not os.access(top, os.W_OK):
            skip_or_fail(f"needs a {controller} cgroup")
        if self.is_v2:
            (top / "cgroup.subtree_control").write_text(f"+{controller.replace('blkio', 'io')}")
        self.path = top / (name or f"{lab.directory.name}-{lab.path('').name}")
        self.path.mkdir()
        lab.callback(self._remove)
        self.prefix = ("sh", "-c", f'echo $$ > {self.path}/cgroup.procs; exec "$@"', "sh")

    def _remove(self):
        wait_for(lambda: not (self.path / "cgroup.procs").read_text(), "the cgroup to empty")
        self.path.rmdir()

    def limit_cpu(self, pct):
        name = "cpu.max" if self.is_v2 else "cpu.cfs_quota_us"
        (self.path / name).write_text(str(pct * 1000))

    def limit_reads(self, device, iops):
        number = Path(f"/sys/block/{device.name}/dev").read_text().strip()
        name = "io.max" if self.is_v2 else "blkio.throttle.read_iops_device"
        (self.path / name).write_text(f"{number} {'riops=' * self.is_v2}{iops}")

    def limit_writes(self, mount_point, iops):
        device = mount_point.stat().st_dev
        name = "io.max" if self.is_v2 else "blkio.throttle.write_iops_device"
        number = f"{os.major(device)}:{os.minor(device)}"
        (self.path / name).write_text(f"{number} {'wiops=' * self.is_v2}{iops}")

    def limit_memory(self, size_bytes):
        name = "memory.high" if self.is_v2 else "memory.limit_in_bytes"
        (self.path / name).write_text(str(size_bytes))
