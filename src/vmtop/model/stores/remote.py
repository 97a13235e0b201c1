"""Stores that the host's kernel reaches over the network, or through FUSE."""

from vmtop.model.spans import Spans
from vmtop.model.stores.store import Store


def find_remote_stores(spans: Spans) -> list[Store]:
    return []
