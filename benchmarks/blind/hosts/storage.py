"""Pools that fill, arrays and paths that fail, an NFS server in trouble, and look-alikes."""

from benchmarks.blind.draws import BEFORE, DISK, STEP, Case, Draw
from benchmarks.blind.hosts.nested import NestedHost
from tests.support.core import Lab
from tests.support.hypervisor.host import spare_disk


class Mirror(NestedHost):
    """An md mirror loses a disk, or is scrubbed."""

    def __init__(self, lab: Lab, draw: Draw) -> None:
        super().__init__(lab)
        self._draw, self.part = draw, f"md{draw.seed % 100}"
        self.sh(f"""
            mdadm -q --create /dev/{self.part} --run --assume-clean --bitmap none --level 1 \\
                --raid-devices 2 {spare_disk("a")} {spare_disk("b")}
            echo 500 >/sys/block/{self.part}/md/sync_speed_min
            echo 500 >/sys/block/{self.part}/md/sync_speed_max
        """)
        self.workers.append(self.tenant(draw.subject, f"/dev/{self.part}"))
        self.wait_for_work()

    def turn(self, level: float) -> None:
        if level and self._draw.is_healthy:
            self.sh(f"echo check >/sys/block/{self.part}/md/sync_action")
        elif level:
            self.sh(f"mdadm -q /dev/{self.part} --fail $(realpath {spare_disk('b')})")


_ONCE = (STEP, BEFORE)
CASES = {
    "degraded-array": Case(Mirror, DISK, _ONCE, ("md",), foretells=True),
    "scrubbed-array": Case(Mirror, None, _ONCE, ("md",)),
}
