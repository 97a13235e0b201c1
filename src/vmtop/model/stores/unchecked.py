"""The storage that is present and not understood."""

from collections.abc import Iterator

from vmtop.model.stores.tables import StoreTables
from vmtop.model.unchecked import Unchecked
from vmtop.sample.sockets import SOCKETS

SOURCE = "stores"


def find_unchecked(tables: StoreTables) -> Iterator[Unchecked]:
    for store in tables.rows:
        if store.health is None:
            source = SOCKETS.name if store.key in tables.topology.network else SOURCE
            why = f"{store.name}: {store.detail or 'its health is unknown'}"
            yield Unchecked(source, "store health", why, None, store.vm_keys)
    if keys := tables.topology.unplaced:
        yield Unchecked(SOURCE, "store health", "cannot tell what a disk lies on", None, keys)
