"""Finds the block device that a file is on, without accessing a filesystem that may hang."""

import os
import re
from typing import NamedTuple

from vmtop.collectors.system.hostfs import HostFs, read_text


class Mount(NamedTuple):
    point: str
    number: str
    source: str
    kind: str


def read_mounts(process_dir: str) -> dict[str, Mount]:
    """Returns the mounts by mount id."""
    mounts = {}
    for line in (read_text(f"{process_dir}/mountinfo") or "").split("\n"):
        left, _, right = line.partition(" - ")
        head, tail = left.split(" "), right.split(" ")
        if len(head) >= 5 and len(tail) >= 2:
            point = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), head[4])
            mounts[head[0]] = Mount(point, head[2], tail[1], tail[0])
    return mounts


def mount_of(path: str, mounts: dict[str, Mount]) -> Mount | None:
    holders = [each for each in mounts.values() if path.startswith(each.point.rstrip("/") + "/")]
    return max(reversed(holders), key=lambda mount: len(mount.point), default=None)


def device_of(mount: Mount | None, fs: HostFs) -> str | None:
    """Returns major:minor, or None for a filesystem that has no block device."""
    if mount is None:
        return None
    if not mount.number.startswith("0:"):
        return mount.number
    # btrfs reports an anonymous number, but names its device.
    return device_node(mount.source, fs) if mount.source.startswith("/dev/") else None


def device_node(path: str, fs: HostFs) -> str | None:
    name = os.path.basename(os.path.realpath(fs.root + path))
    return read_text(f"{fs.sys}/class/block/{name}/dev")
