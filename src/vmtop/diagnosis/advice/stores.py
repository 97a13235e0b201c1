"""What to do about a store, in the terms of its own tools."""

from vmtop.diagnosis.wording import quote
from vmtop.model.findings import Advice
from vmtop.model.stores.rows import StoreRow

AT_THE_SERVER = Advice(
    "Look at the server, and at the paths to it.", "vmtop dump stores store_members -n 3"
)
_REPLACE = "See the state of its disks, and replace any that has failed."


def inspect(store: StoreRow) -> Advice:
    name = quote(store.name)
    match store.kind:
        case "zfs":
            return Advice(_REPLACE, f"zpool status -v -- {name}")
        case "md":
            return Advice(_REPLACE, "cat /proc/mdstat")
        case "thin" | "lvm-raid":
            command = f"lvs -a -o +lv_health_status,devices -- {quote(_volume_group(store))}"
            return Advice("See its state, and the disks below it.", command)
        case "multipath":
            return Advice("See its paths, and mend the lost ones.", f"multipath -ll -- {name}")
        case "rbd" | "cephfs":
            return Advice("Look for recovery, slow requests or a slow OSD.", "ceph health detail")
        case "btrfs":
            return Advice(_REPLACE, "btrfs filesystem show")
    return AT_THE_SERVER


def make_room(store: StoreRow, for_metadata: bool) -> Advice:
    name = quote(store.name)
    if store.kind == "zfs":
        command = f"zfs list -r -t all -o space -s used -- {name}"
        return Advice("Find snapshots or datasets to delete, or add a disk.", command)
    if "/" not in store.name:  # Not made by LVM.
        return Advice("Extend the pool's devices.", f"dmsetup status --noflush -- {name}")
    if for_metadata:
        text = "Extend its metadata from the volume group's free space. It cannot shrink again."
        return Advice(text, f"lvextend --poolmetadatasize +256M -- {name}")
    text = "Extend it by half of the volume group's free space. It cannot shrink again."
    return Advice(text, f"lvextend --extents +50%FREE -- {name}")


def _volume_group(store: StoreRow) -> str:
    return store.name.partition("/")[0]
