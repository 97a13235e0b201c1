"""The VMs and programs about which the agent should tell more, so that advice can be exact."""

from vmtop.diagnosis.rules import KINDS
from vmtop.model.findings import FindingRow, Symptom
from vmtop.model.frame import Frame
from vmtop.sample.labels import identity

MAX_SUSPECTS = 16
KEPT_NS = 60 * 10**9  # A job that comes in bursts is known again as soon as it is back.


class Suspects:
    def __init__(self) -> None:
        self._seen_ns: dict[str, int] = {}

    def after(self, frame: Frame) -> tuple[str, ...]:
        """VM keys and program names. Those of findings come before those of mere symptoms."""
        now_ns = frame.sample.time_ns
        troubles: list[FindingRow | Symptom] = [*frame.all_findings]
        troubles += (each.symptom for each in frame.pending)
        names = (
            identity(name)
            for each in troubles
            if each.culprits or KINDS[each.kind].is_limit
            for name in (*each.culprits[:1], *each.victims[:1])
        )
        earlier = {name: ns for name, ns in self._seen_ns.items() if 0 <= now_ns - ns < KEPT_NS}
        current = dict.fromkeys(names, now_ns)
        self._seen_ns = dict(list((current | earlier | current).items())[:MAX_SUSPECTS])
        return tuple(sorted(self._seen_ns))
