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
    options: str = ""  # The superblock's.

    def option(self, name: str) -> str | None:
        pairs = (each.partition("=") for each in self.options.split(","))
        return next((unescape(value) for key, _, value in pairs if key == name), None)


def unescape(text: str) -> str:
    """The kernel writes spaces and other separators in octal."""
    return re.sub(r"\\([0-7]{3})", lambda m: chr(int(m[1], 8)), text) if "\\" in text else text


def read_mounts(process_dir: str) -> dict[str, Mount]:
    """Returns the mounts by mount id."""
    mounts = {}
    for line in (read_text(f"{process_dir}/mountinfo") or "").split("\n"):
        left, _, right = line.partition(" - ")
        head, tail = left.split(" "), right.split(" ", 2)
        if len(head) >= 5 and len(tail) >= 2:
            mounts[head[0]] = Mount(
                unescape(head[4]), head[2], unescape(tail[1]), tail[0], *tail[2:]
            )
    return mounts


def mount_of(path: str, mounts: dict[str, Mount]) -> Mount | None:
    """The path may be a mount point itself, also that of a single file."""
    path += "/"
    holders = [each for each in mounts.values() if path.startswith(each.point.rstrip("/") + "/")]
    return max(reversed(holders), key=lambda mount: len(mount.point), default=None)


def device_of(mount: Mount | None, fs: HostFs) -> str | None:
    """Returns major:minor, or None for a filesystem that has no block device."""
    if mount and mount.kind == "overlay":
        # A file that is open for writing is in the upper layer, whose path is the host's.
        upper = mount.option("upperdir")
        mount = mount_of(upper, read_mounts(fs.mounts)) if upper else None
    if mount is None:
        return None
    if not mount.number.startswith("0:"):
        return mount.number
    # btrfs reports an anonymous number, but names its device.
    return device_node(mount.source, fs) if mount.source.startswith("/dev/") else None


def device_node(path: str, fs: HostFs) -> str | None:
    if "\0" in path:
        return None
    name = os.path.basename(os.path.realpath(fs.root + path))
    return read_text(f"{fs.sys}/class/block/{name}/dev")
