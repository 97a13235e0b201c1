"""The kinds and rules of guests and their QEMU processes."""

from vmtop.diagnosis.kinds import IMMEDIATE, MONITORS, Debounce, Kind, Rule
from vmtop.diagnosis.vms import dead_states, deaths, event_loops, limits, lockups, qemu
from vmtop.sample.endings import ENDINGS
from vmtop.sample.health import OPEN_FILES

KINDS = {
    "iothread-starved": Kind(("threads",), explains=("net-drops",)),
    "unresponsive": Kind(MONITORS, explains=("net-drops", "disk-slow")),
    "migration-stuck": Kind(MONITORS),
    # A finding stands for some seconds after its last symptom, even if its VM has died.
    deaths.OOM_KILL: Kind((), IMMEDIATE, explains=("unresponsive", "swapping", "memory-stalled")),
    deaths.DIED: Kind((ENDINGS.name,), IMMEDIATE, explains=("unresponsive",)),
    dead_states.DEAD: Kind(MONITORS, IMMEDIATE, explains=("net-drops", lockups.LOCKED_UP)),
    dead_states.HALTED: Kind((), Debounce(may_recur=False), explains=("net-drops",)),
    lockups.LOCKED_UP: Kind(
        (),
        Debounce(seen_s=3.5, gone_s=2.5, may_recur=False),
        explains=("net-drops", "cpu-starved", "cpu-quota"),
        explained_by=("disk-stalled", "io-error", "memory-stalled", "unresponsive", "exit-storm"),
    ),
    limits.FILE_LIMIT: Kind((OPEN_FILES.name,)),
    limits.OUT_OF_FILES: Kind((OPEN_FILES.name,), explains=("unresponsive", "iothread-starved")),
    limits.EMULATED: Kind(),
}
RULES: tuple[Rule, ...] = (
    *(event_loops.held_up, qemu.unresponsive, qemu.stuck_migrations),
    *(deaths.oom_kills, deaths.crashes, dead_states.dead_guests, lockups.locked_up),
    *(limits.few_files_left, limits.emulated),
)
