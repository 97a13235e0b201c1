"""Block devices in sysfs."""

import math
import os
import re
import time

from vmtop.collectors.system.hostfs import HostFs, list_dir, read_number

LIST_EVERY_S = 3.0


class DeviceList:
    """The whole devices whose names match. `inodes` stays the same object while they do."""

    def __init__(self, fs: HostFs, pattern: str) -> None:
        self._directory, self._pattern = f"{fs.sys}/block", re.compile(pattern)
        self._inodes: dict[str, int] = {}
        self._listed_s = -math.inf

    def inodes(self) -> dict[str, int]:
        """A name may be given to a new device, which then has another inode."""
        if time.monotonic() - self._listed_s >= LIST_EVERY_S:
            self._listed_s = time.monotonic()
            try:
                with os.scandir(self._directory) as entries:
                    found = {e.name: e.inode() for e in entries if self._pattern.fullmatch(e.name)}
            except FileNotFoundError:
                found = {}
            if found != self._inodes:
                self._inodes = dict(sorted(found.items()))
        return self._inodes


def size_bytes(fs: HostFs, device: str) -> int | None:
    sectors = read_number(f"{fs.sys}/block/{device}/size")
    return sectors * 512 if sectors and sectors < 2**54 else None


def slaves(fs: HostFs, device: str) -> list[str]:
    return sorted(each.replace("!", "/") for each in list_dir(f"{fs.sys}/block/{device}/slaves"))


def name_of(fs: HostFs, number: str) -> str | None:
    """The name of the device with this major:minor."""
    try:
        return os.path.basename(os.readlink(f"{fs.sys}/dev/block/{number}")).replace("!", "/")
    except OSError:
        return None
