"""Decodes the name-value lists that ZFS's ioctls return, in their native encoding."""

import struct
import sys
from typing import Any

from vmtop.collectors.system.hostfs import as_text

NvList = dict[str, Any]

_PAIR = struct.Struct("=ihhii")  # Its size, the name's size, unused, the count and the type.
_UINT64, _STRING, _UINT64_ARRAY, _LIST, _LIST_ARRAY = 8, 9, 16, 19, 20
_HEADER = bytes([0, sys.byteorder == "little"])
_MAX_DEPTH = 32


def unpack(packed: bytes) -> NvList:
    """Values of types that a pool's configuration does not need are left out. Raises ValueError."""
    if not packed.startswith(_HEADER):
        raise ValueError("not in the native encoding")
    try:
        return _read_list(packed, 12, 0)[0]  # After the header, a version and flags.
    except struct.error as error:
        raise ValueError("the list ends early") from error


def _read_list(data: bytes, offset: int, depth: int) -> tuple[NvList, int]:
    """The pairs of an embedded list follow the pair that holds it. Four zero bytes end a list."""
    found: NvList = {}
    while struct.unpack_from("=i", data, offset)[0]:
        size, name_size, _, count, kind = _PAIR.unpack_from(data, offset)
        if min(size - _PAIR.size, name_size, count) < 0 or depth > _MAX_DEPTH:
            raise ValueError("a malformed pair")
        name = as_text(data[offset + _PAIR.size : offset + _PAIR.size + name_size - 1])
        value = data[offset + (_PAIR.size + name_size + 7) // 8 * 8 : offset + size]
        offset += size
        if kind == _UINT64:
            (found[name],) = struct.unpack_from("=Q", value)
        elif kind == _UINT64_ARRAY:
            found[name] = struct.unpack_from(f"={count}Q", value)
        elif kind == _STRING:
            found[name] = as_text(value.partition(b"\0")[0])
        elif kind == _LIST:
            found[name], offset = _read_list(data, offset, depth + 1)
        elif kind == _LIST_ARRAY:
            found[name] = []
            for _ in range(count):
                item, offset = _read_list(data, offset, depth + 1)
                found[name].append(item)
    return found, offset + 4
