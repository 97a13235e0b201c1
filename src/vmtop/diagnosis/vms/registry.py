"""The kinds and rules of guests and their QEMU processes."""

from vmtop.diagnosis.kinds import MONITORS, Kind, Rule
from vmtop.diagnosis.vms import event_loops, qemu

KINDS = {
    "iothread-starved": Kind(("threads",), explains=("net-drops",)),
    "unresponsive": Kind(MONITORS, explains=("net-drops", "disk-slow")),
    "migration-stuck": Kind(MONITORS),
}
RULES: tuple[Rule, ...] = event_loops.held_up, qemu.unresponsive, qemu.stuck_migrations
