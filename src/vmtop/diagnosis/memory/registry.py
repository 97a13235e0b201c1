"""The kinds and rules of memory."""

from vmtop.diagnosis.kinds import Kind, Rule
from vmtop.diagnosis.memory import balloons, remapping, shortage
from vmtop.diagnosis.memory.shortage import STALLED, SWAPPING

_SOURCES = "threads", "memory"
_EFFECTS = "disk-slow", "unresponsive", "net-drops", "exit-storm"

KINDS = {
    SWAPPING: Kind(_SOURCES, explains=(*_EFFECTS, "disk-saturated", STALLED)),
    STALLED: Kind(_SOURCES, explains=_EFFECTS),
}
RULES: tuple[Rule, ...] = shortage.shortages, remapping.remapping, balloons.squeezed_guests
