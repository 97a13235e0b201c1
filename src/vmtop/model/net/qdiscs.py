"""The drops and the backlog of a link's qdiscs."""

import functools

from msgspec import Struct

from vmtop.model.counters import growth, per, total
from vmtop.model.spans import Span
from vmtop.sample.net import Qdisc, Qdiscs


class Queue(Struct, frozen=True, gc=False):
    kinds: str | None
    drops_per_s: float | None
    limit_drops_per_s: float | None  # The part that is dropped by design.
    backlog_packets: int
    backlog_bytes: int
    root_drops_per_s: float | None
    classes: int | None
    has_ingress: bool


def queue_of(span: Span[Qdiscs] | None, index: int | None) -> Queue | None:
    if span is None or index is None:
        return None
    root, ingress = span.after.root.get(index), span.after.ingress.get(index)
    if not ((root and root.drops) or (ingress and ingress.drops)):
        return _queue(root, ingress, 0.0, 0.0)
    old = span.before or Qdiscs({}, {})
    root_rate = _drops_per_s(old.root.get(index), root, span.seconds)
    return _queue(
        root, ingress, root_rate, _drops_per_s(old.ingress.get(index), ingress, span.seconds)
    )


def _drops_per_s(old: Qdisc | None, new: Qdisc | None, seconds: float | None) -> float | None:
    if new is None or not new.drops:
        return 0.0
    if old is None or (old.kind, old.handle) != (new.kind, new.handle):
        return None
    return per(growth(old.drops, new.drops), seconds)


@functools.lru_cache(maxsize=1024)  # Most links have equal qdiscs, which have dropped nothing.
def _queue(
    root: Qdisc | None, ingress: Qdisc | None, root_rate: float | None, ingress_rate: float | None
) -> Queue:
    """An ingress or clsact qdisc has no queue, so it drops only what a policer or filter says."""
    trees = [(each.kind, *each.below) for each in (root, ingress) if each]
    is_limit = root is not None and root.shapes and "netem" not in trees[0]
    return Queue(
        kinds=", ".join(map("+".join, trees)) or None,
        drops_per_s=total((root_rate, ingress_rate)),
        limit_drops_per_s=total((root_rate if is_limit else 0, ingress_rate)),
        backlog_packets=root.backlog_packets if root else 0,
        backlog_bytes=root.backlog_bytes if root else 0,
        root_drops_per_s=root_rate,
        classes=root.classes if root else None,
        has_ingress=ingress is not None,
    )
