"""Stores that the host's kernel reaches over the network, or through FUSE."""

from vmtop.model.spans import Spans
from vmtop.model.stores.local import Devices
from vmtop.model.stores.nfs import find_nfs_stores
from vmtop.model.stores.remote_disks import find_disk_stores
from vmtop.model.stores.remote_filesystems import find_filesystem_stores
from vmtop.model.stores.store import Store


def find_remote_stores(spans: Spans, devices: Devices) -> list[Store]:
    return [
        *find_nfs_stores(spans),
        *find_filesystem_stores(spans),
        *find_disk_stores(spans, devices),
    ]
