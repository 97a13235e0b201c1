"""md arrays.

The state comes from sysfs, whose files take only spinlocks. But sysfs has only the last checkpoint
of a rebuild, which lags by up to a sixteenth of the array. /proc/mdstat has the exact position, and
a child reads it: in recent kernels it waits for a mutex that is held while the bitmap is written.
"""

import re

from msgspec.structs import replace

from vmtop.collectors.base import BlockingCollector, Result, Unavailable
from vmtop.collectors.storage import sysfs
from vmtop.collectors.storage.pools.child_queries import ChildQueries, Query
from vmtop.collectors.system.hostfs import (
    HostFs,
    as_text,
    list_dir,
    read_number,
    read_text,
)
from vmtop.sample.core import UNUSED
from vmtop.sample.pools import MD, Array, Arrays, Leg, Sync

_MDSTAT = "mdstat"
_HEAD = re.compile(r"(md\S+) : (\w+)(?: \(([a-z-]+)\))?(?: ([a-z]+[0-9]*)(?= |$))?(.*)")
_MEMBER = re.compile(r"(\S+)\[[0-9]+\]((?:\(\w\))*)")
_SLOTS = re.compile(r"\[([0-9]{1,4})/([0-9]{1,4})\] \[([U_]+)\]")
_PROGRESS = re.compile(
    r"(\w+) *= *[0-9.]+% \(([0-9]{1,19})/([0-9]{1,19})\)(?:.* speed=([0-9]{1,12})K)?"
)
_WAITING = re.compile(r"(\w+)=(?:DELAYED|PENDING|REMOTE)")
_STATES = {"read-only": "readonly", "auto-read-only": "read-auto"}


def parse_mdstat(text: str) -> dict[str, Array]:
    arrays = {}
    for block in re.split(r"\n(?=\S)", text):
        first, _, rest = block.partition("\n")
        if head := _HEAD.match(first):
            arrays[head[1]] = _parse_array(head, rest)
    return arrays


def _parse_array(head: re.Match[str], text: str) -> Array:
    slots, size = _SLOTS.search(text), re.search(r"\b([0-9]{1,16}) blocks", text)
    missing = max(int(slots[1]) - int(slots[2]), 0) if slots else None
    members = sorted(_MEMBER.findall(head[5]))
    # The file does not say which member is being rebuilt.
    working = sum(not set(flags) & set("FSJ") for _, flags in members)
    all_in_sync = not slots or working <= int(slots[2])
    copies = [int(count) for count in re.findall(r"\b([0-9]{1,3}) \w+-copies", text)]
    only_near = len(copies) == 1 and "near-copies" in text
    return Array(
        level="container" if re.search(r"super external:\w", text) else head[4],
        state=_STATES.get(head[3] or "", head[2]),
        slots=int(slots[1]) if slots else None,
        missing=missing,
        legs=tuple(_listed_leg(name, flags, all_in_sync) for name, flags in members),
        size_bytes=int(size[1]) * 1024 if size else None,
        sync=_parse_sync(text),
        copies=copies[0] if only_near else None,
        filled=tuple(n for n, mark in enumerate(slots[3]) if mark == "U") if slots else None,
    )


def _listed_leg(name: str, flags: str, all_in_sync: bool) -> Leg:
    if "F" in flags:
        return Leg(name, "faulty")
    if "S" in flags:
        return Leg(name, "spare", "spare")
    if "J" in flags:
        return Leg(name, "journal", "journal")
    return Leg(name, "in_sync" if all_in_sync else None)


def _parse_sync(text: str) -> Sync | None:
    if match := _PROGRESS.search(text):
        speed = int(match[4]) * 1024 if match[4] else None
        return Sync(match[1], int(match[2]), int(match[3]), speed)
    return Sync(match[1], waits=True) if (match := _WAITING.search(text)) else None


def read_array(fs: HostFs, name: str) -> Array | None:
    directory = f"{fs.sys}/block/{name}/md"
    level, state = read_text(f"{directory}/level"), read_text(f"{directory}/array_state")
    if level is None and state is None:
        return None
    members = [
        (entry[4:].replace("!", "/"), f"{directory}/{entry}")
        for entry in sorted(list_dir(directory))
        if entry.startswith("dev-")
    ]
    slots = [read_number(f"{path}/slot") for _, path in members]
    legs = [_read_leg(*member, slot) for member, slot in zip(members, slots, strict=True)]
    filled = [slot for leg, slot in zip(legs, slots, strict=True) if leg.state == "in_sync"]
    layout = read_number(f"{directory}/layout") if level == "raid10" else None
    return Array(
        # An array of external metadata, such as Intel's, holds no data itself.
        level="container" if _is_container(directory, level) else level or None,
        # These alternate with every write.
        state="active" if state in ("clean", "active-idle", "write-pending") else state,
        slots=read_number(f"{directory}/raid_disks"),
        missing=read_number(f"{directory}/degraded"),
        legs=tuple(legs),
        size_bytes=sysfs.size_bytes(fs, name),
        sync=_read_sync(directory),
        copies=layout & 0xFF if layout and layout >> 8 == 1 else None,  # The near layout.
        filled=None if None in filled or not legs else tuple(sorted(n or 0 for n in filled)),
    )


def _is_container(directory: str, level: str | None) -> bool:
    return not level and bool(
        re.match(r"external:\w", read_text(f"{directory}/metadata_version") or "")
    )


def _read_leg(device: str, directory: str, slot: int | None) -> Leg:
    flags = (read_text(f"{directory}/state") or "").split(",")
    state: str | None = next(
        (s for s in ("faulty", "in_sync", "journal", "spare") if s in flags), None
    )
    if state == "spare" and slot is not None:
        state = "rebuilding"
    role = state if state in ("spare", "journal") else "disk"
    return Leg(device, state, role, errors=read_number(f"{directory}/errors"))


def _read_sync(directory: str) -> Sync | None:
    action = read_text(f"{directory}/sync_action")
    if action not in ("resync", "recover", "check", "repair", "reshape"):
        return None
    action = "recovery" if action == "recover" else action
    text = read_text(f"{directory}/sync_completed") or ""
    if match := re.fullmatch(r"([0-9]{1,19}) / ([0-9]{1,19})", text):
        speed = read_number(f"{directory}/sync_speed")
        is_sane = speed is not None and speed < 2**32  # It underflows as a pass begins.
        return Sync(
            action, int(match[1]), int(match[2]), speed * 1024 if speed and is_sane else None
        )
    # sync_action also names what md is about to consider, even if there is nothing to do.
    return None if text == "none" else Sync(action, waits=text == "delayed")


class MdCollector(BlockingCollector[Arrays]):
    source = MD
    is_often_absent = True

    def __init__(self, fs: HostFs) -> None:
        self._fs, self._devices = fs, sysfs.DeviceList(fs, r"md[0-9]+|md_.+")
        self._queries = ChildQueries(every_s=0)
        self._listed: dict[str, Array] = {}

    def read(self) -> Result[Arrays]:
        found = {name: read_array(self._fs, name) for name in self._devices.inodes()}
        in_use = [array for array in found.values() if not array or array.state != "clear"]
        self._read_mdstat(any(not array or array.sync or not array.legs for array in in_use))
        arrays = {}
        for name, array in found.items():
            array = _merged(array, self._listed.get(name))
            if array.state != "clear" and array.level != "container":
                arrays[name] = array
        if not arrays:
            raise Unavailable(UNUSED, "the host has no md array")
        return Result(Arrays(arrays), detail=f"arrays: {len(arrays)}")

    def _read_mdstat(self, needed: bool) -> None:
        queries = {_MDSTAT: Query(f"{self._fs.proc}/mdstat")} if needed else {}
        answer = self._queries.poll(queries).get(_MDSTAT)
        if isinstance(answer, bytes):
            self._listed = parse_mdstat(as_text(answer))
        elif answer or not needed or self._queries.hangs(_MDSTAT):
            self._listed = {}

    def close(self) -> None:
        self._queries.close()


def _merged(array: Array | None, listed: Array | None) -> Array:
    if array is None or listed is None:
        return array or listed or Array()
    if not array.legs:
        return listed
    if array.sync and listed.sync and listed.sync.total:
        # mdstat calls a repair a resync.
        return replace(array, sync=replace(listed.sync, action=array.sync.action))
    return array
