"""What lies in each ZFS pool and under it, from plain files: /dev/zvol, udev and mount tables."""

import os
import re
from collections.abc import Iterable, Iterator

from vmtop.collectors.storage import mounts, sysfs
from vmtop.collectors.storage.device_stacks import PARTITION
from vmtop.collectors.system.hostfs import (
    HostFs,
    as_text,
    list_dir,
    read_link,
    read_text,
)

_NO_MEMBER = re.compile(r"(zd|zram|ram|sr|fd)[0-9]+(p[0-9]+)?")


def pool_of(dataset: str) -> str:
    return re.split(r"[/@]", dataset)[0]


def name_zvols(fs: HostFs, zvols: Iterable[str]) -> dict[str, str | None]:
    """The dataset of each zvol. Opening one to ask it would take the lock of all pools."""
    names = dict(_links(f"{fs.root}/dev/zvol", ""))
    found = {zvol: names.get(zvol) or _name_from_udev(fs, zvol) for zvol in zvols}
    # udev writes a space as "+", which no dataset's name may contain.
    return {zvol: name and name.replace("+", " ") for zvol, name in found.items()}


def _links(directory: str, prefix: str) -> Iterator[tuple[str, str]]:
    for entry in list_dir(directory):
        if target := read_link(f"{directory}/{entry}"):
            yield os.path.basename(target), as_text(prefix + entry)
        else:
            yield from _links(f"{directory}/{entry}", f"{prefix}{entry}/")


def _udev(fs: HostFs, number: str | None) -> str:
    return read_text(f"{fs.run}/udev/data/b{number}") or ""


def _name_from_udev(fs: HostFs, zvol: str) -> str | None:
    record = _udev(fs, read_text(f"{fs.sys}/block/{zvol}/dev"))
    return match[1] if (match := re.search(r"^S:zvol/(.+)$", record, re.MULTILINE)) else None


def labelled_members(fs: HostFs, guids: dict[str, str | None]) -> dict[str, list[str]]:
    """The devices on which udev saw each pool's label. Cache devices have none.

    A guest's pool may have the same name, so the pool's GUID is compared if the kernel shows it
    (from 2.2). Otherwise a name that several pools have says nothing.
    """
    found: dict[str, dict[str | None, list[str]]] = {}
    for device in sorted(list_dir(f"{fs.sys}/class/block")):
        directory = f"{fs.sys}/class/block/{device}"
        if _NO_MEMBER.fullmatch(device):
            continue
        record = _udev(fs, read_text(f"{directory}/dev"))
        if "ID_FS_TYPE=zfs_member" not in record:
            continue
        facts = dict(re.findall(r"^E:(\w+)=(.*)$", record, re.MULTILINE))
        # A device that another one holds, such as a path to a LUN, only shows that one's label.
        if not list_dir(f"{directory}/holders"):
            pool = facts.get("ID_FS_LABEL_ENC", facts.get("ID_FS_LABEL", "")).replace(r"\x20", " ")
            by_guid = found.setdefault(pool, {})
            by_guid.setdefault(facts.get("ID_FS_UUID"), []).append(device.replace("!", "/"))
    members = {}
    for pool, guid in guids.items():
        by_guid = found.get(pool, {})
        if guid and None not in by_guid:
            members[pool] = by_guid.get(guid, [])
        elif len(by_guid) == 1:
            (members[pool],) = by_guid.values()
    return {pool: _without_wholes(devices) for pool, devices in members.items()}


def _without_wholes(devices: list[str]) -> list[str]:
    """A disk shows the labels at the end of its last partition as its own."""
    wholes = {match[1] or match[2] for each in devices if (match := PARTITION.fullmatch(each))}
    return [device for device in devices if device not in wholes]


def only_disk(fs: HostFs) -> str | None:
    """The host's disk, if it has just one. Every pool is then on that."""
    disks = [
        name
        for name in list_dir(f"{fs.sys}/block")
        if not _NO_MEMBER.fullmatch(name)
        and not name.startswith(("loop", "dm-", "md"))
        and read_text(f"{fs.sys}/block/{name}/size") != "0"
    ]
    return disks[0] if len(disks) == 1 else None


def datasets(table: dict[str, mounts.Mount]) -> dict[str, str]:
    """The pool of each ZFS filesystem, by its device number."""
    return {
        mount.number: pool_of(mount.source.replace(r"\040", " "))
        for mount in table.values()
        if mount.kind == "zfs"
    }


def loop_volumes(fs: HostFs, table: dict[str, mounts.Mount]) -> Iterator[tuple[str, str]]:
    """Each loop device, and the device number of the filesystem that holds its file."""
    for name in sorted(list_dir(f"{fs.sys}/block")):
        file = name.startswith("loop") and read_text(f"{fs.sys}/block/{name}/loop/backing_file")
        if file and (mount := mounts.mount_of(file, table)):
            yield name, mount.number


def device_at(fs: HostFs, path: str) -> str | None:
    """The device that a vdev's path names. Only paths in /dev are followed, which cannot hang."""
    if not path.startswith("/dev/"):
        return None
    return sysfs.name_of(fs, mounts.device_node(path, fs) or "")


def device_under(fs: HostFs, file: str, table: dict[str, mounts.Mount]) -> str | None:
    number = mounts.device_of(mounts.mount_of(file, table), fs)
    return sysfs.name_of(fs, number) if number else None
