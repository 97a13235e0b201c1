"""The kinds and rules of memory."""

from vmtop.diagnosis.kinds import Kind, Rule
from vmtop.diagnosis.memory import shortage

KINDS = {
    "swapping": Kind(
        ("threads",), explains=("disk-slow", "disk-saturated", "net-drops", "memory-stalled")
    ),
    "memory-stalled": Kind(("threads",), explains=("disk-slow", "unresponsive", "net-drops")),
}
RULES: tuple[Rule, ...] = shortage.swapping, shortage.memory_stalls
