"""ZFS pools, thin pools, md arrays and multipath devices."""

from vmtop.model.spans import Spans
from vmtop.model.stores.store import Store


def find_pools(spans: Spans) -> list[Store]:
    return []
