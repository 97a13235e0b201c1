"""Finds the few links of a large host whose figures are not all 0."""

import itertools
import operator
from collections.abc import Set

from vmtop.model.net.index import LinkIndex
from vmtop.model.spans import Span
from vmtop.sample.net import LinkCounters, Qdiscs, Traffic

_RESTING = LinkCounters(0, 0, 0, 0, 0, 0, 0, 0, 0)


def traffic_at_rest(names: Set[str]) -> Span[Traffic]:
    traffic = Traffic({"": dict.fromkeys(names, _RESTING)})
    return Span(traffic, 0, traffic, 1.0)


def qdiscs_at_rest(qdiscs: Qdiscs | None) -> Span[Qdiscs] | None:
    return Span(qdiscs, 0, qdiscs, 1.0) if qdiscs else None


def restless_links(
    names: Set[str], traffic: Span[Traffic] | None, qdiscs: Span[Qdiscs] | None, links: LinkIndex
) -> Set[str]:
    """Those among `names`, in the host's namespace, whose figures may not be those at rest."""
    if traffic is None or traffic.before is None:
        return names
    old, new = traffic.before.namespaces.get("", {}), traffic.after.namespaces.get("", {})
    found = set(itertools.compress(new, map(operator.is_not, map(old.get, new), new.values())))
    if qdiscs and qdiscs.before is not qdiscs.after:
        queues = itertools.chain(qdiscs.after.root.items(), qdiscs.after.ingress.items())
        found.update(links.name(index) or "" for index, qdisc in queues if qdisc.drops)
    return (found & names) | (names - new.keys())
