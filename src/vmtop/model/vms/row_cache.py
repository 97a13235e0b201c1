"""Which VMs need no new rows. Counters that have not moved are the very same objects."""

from collections.abc import Mapping
from typing import Generic, TypeVar

from vmtop.model.net.links import LinkIndex
from vmtop.model.spans import Spans
from vmtop.sample.exits import DEBUGFS, PERF
from vmtop.sample.net import NEIGHBOURS, NETDEV
from vmtop.sample.vms import THREADS, Vm

T = TypeVar("T")

_Values = Mapping[str, object]
_Pairs = dict[str, tuple[_Values, _Values]]  # Before and after.
_ByLink = dict[tuple[str, str], list[str]]  # The VMs on each namespace's link.


class RowCache(Generic[T]):
    """The rows of VMs none of whose counters moved. Such rows do not depend on the time, and most
    VMs of a large host have them in most frames."""

    def __init__(
        self, vms: dict[str, Vm], spans: Spans, links: LinkIndex, last: "RowCache[T] | None"
    ) -> None:
        """Takes over the rows of `last` that still hold. It need not be of the frame before."""
        self._vms: dict[str, Vm] = vms
        self._counters: _Pairs = _counters(spans)
        self._traffic: _Pairs = _traffic(spans)
        self._by_link: _ByLink = last._by_link if last and last._vms is vms else _by_link(vms)
        self._monitors: _Values = {key: each.monitor for key, each in spans.monitors.items()}
        netdev, neighbours = spans.of(NETDEV), spans.of(NEIGHBOURS)
        answers = [*self._counters, *self._traffic], netdev and netdev.seconds is None
        self._shared: object = links, neighbours and neighbours.after, answers
        self._moving = self._differing(self._counters, self._traffic) | _asked_anew(spans)
        self.rows: dict[str, T] = {}
        if last and last._shared == self._shared:
            self.rows = last.rows.copy()
            for key in self._moving | self._changed_since(last):
                self.rows.pop(key, None)

    def offer(self, key: str, rows: T) -> None:
        if key not in self._moving:
            self.rows[key] = rows

    def _changed_since(self, last: "RowCache[T]") -> set[str]:
        pairs = _since(last._counters, self._counters), _since(last._traffic, self._traffic)
        described = _moved(last._vms, self._vms) | _moved(last._monitors, self._monitors)
        return described | self._differing(*pairs)

    def _differing(self, counters: _Pairs, traffic: _Pairs) -> set[str]:
        links = ((netns, name) for netns, pair in traffic.items() for name in _moved(*pair))
        keys = {key for link in links for key in self._by_link.get(link, ())}
        return keys.union(*(_moved(*pair) for pair in counters.values()))


def _moved(old: _Values, new: _Values) -> set[str]:
    if old is new:
        return set()
    keys = {key for key, value in new.items() if old.get(key) is not value}
    return keys if len(old) == len(new) and keys <= old.keys() else keys | old.keys() - new.keys()


def _since(old: _Pairs, new: _Pairs) -> _Pairs:
    """Leaves out those that follow on, whose own pairs tell the same."""
    return {n: (old[n][1], after) for n, (before, after) in new.items() if old[n][1] is not before}


def _counters(spans: Spans) -> _Pairs:
    """By source, and then by VM."""
    pairs: _Pairs = {}
    if threads := spans.of(THREADS):
        pairs[THREADS.name] = threads.before.vms if threads.before else {}, threads.after.vms
    for source in (DEBUGFS, PERF):
        if (span := spans.of(source)) and span.before:
            pairs[source.name] = span.before.vms, span.after.vms
    if trace := spans.exit_trace:
        pairs[trace.source] = trace.before.vms, trace.after.vms
    return pairs


def _traffic(spans: Spans) -> _Pairs:
    """By network namespace, and then by link."""
    if not ((span := spans.of(NETDEV)) and span.before):
        return {}
    before, after = span.before.namespaces, span.after.namespaces
    return {netns: (before.get(netns, {}), after.get(netns, {})) for netns in before | after}


def _asked_anew(spans: Spans) -> set[str]:
    return {
        key
        for key, each in spans.monitors.items()
        for span in (each.io, each.exits)
        if span and span.before is not span.after
    }


def _by_link(vms: dict[str, Vm]) -> _ByLink:
    found: _ByLink = {}
    for key, vm in vms.items():
        for name in vm.nics or ():
            found.setdefault((vm.netns, name), []).append(key)
    return found
