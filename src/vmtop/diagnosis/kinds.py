"""What the diagnosis must know of a kind of finding. Each domain's registry lists its own."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.sample.monitor import LIBVIRT, QMP

Rule = Callable[[Frame], Iterable[Symptom]]
MONITORS = QMP.name, LIBVIRT.name


class Debounce(NamedTuple):
    """A finding begins after `seen_s` of symptoms within `within_s`, and ends after `gone_s`
    without."""

    seen_s: float = 2.5
    within_s: float = 4.5
    gone_s: float = 4.5
    least: int = 2  # The minimum number of symptoms, whatever the interval.
    mild_share: float = 1.0  # The weight of a second whose symptom is not critical.
    may_recur: bool = True  # Whether bursts that are each too short add up to a finding.


# For facts that QEMU or the configuration states outright.
IMMEDIATE = Debounce(seen_s=0, least=1, gone_s=2.5, may_recur=False)
# Any program that starts, including vmtop, delays vCPUs and requests a little for some seconds.
SLOWLY_IF_MILD = Debounce(within_s=7.5, mild_share=0.45)


def thrice_within(seconds: float) -> Debounce:
    """For symptoms that show only now and then while their cause lasts."""
    return Debounce(seen_s=0, within_s=seconds, gone_s=seconds, least=3, may_recur=False)


class Kind(NamedTuple):
    needs: tuple[str, ...] = ()  # The sources without which it is listed as unchecked.
    debounce: Debounce | None = None
    # A finding hides the findings of the kinds that it explains, unless they have other victims.
    explains: tuple[str, ...] = ()
    explained_by: tuple[str, ...] = ()
    is_limit: bool = False  # The victim's own limit causes it, so the advice is about the victim.
