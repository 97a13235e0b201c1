"""bpf(2): maps, and raw tracepoints."""

import contextlib
import ctypes
import errno
import itertools
import os
import struct
from collections.abc import Callable, Iterator
from typing import Any

from vmtop.collectors.system import syscalls

_NUMBERS = {"x86_64": 321, "aarch64": 280, "riscv64": 280, "ppc64le": 361, "s390x": 351}
_MACHINE = os.uname().machine
_LOOKUP, _UPDATE, _DELETE, _NEXT_KEY, _OPEN_RAW_TRACEPOINT = 1, 2, 3, 4, 17
_READ_BATCH, _TAKE_BATCH = 24, 25
_BATCH_BYTES, _LEAST_BATCH = 32 << 10, 64  # A batch must hold a whole bucket of the hash table.

Buffer = ctypes.Array[ctypes.c_char]
Fields = tuple[Any, ...]


def _bpf(command: int, attributes: Buffer) -> int:
    if (number := _NUMBERS.get(_MACHINE)) is None:
        raise OSError(errno.ENOSYS, f"BPF is not known on {_MACHINE}")
    return syscalls.call(number, command, attributes, len(attributes))


def _attributes(layout: str, *values: int | Buffer | None) -> Buffer:
    words = [v if isinstance(v, int) else ctypes.addressof(v) if v else 0 for v in values]
    packed = struct.pack(layout, *words)
    return ctypes.create_string_buffer(packed, len(packed))


def attach_raw(program: int, tracepoint: str) -> int:
    """The program stays attached while the returned fd is open."""
    name = ctypes.create_string_buffer(tracepoint.encode())
    return _bpf(_OPEN_RAW_TRACEPOINT, _attributes("=QI4x", name, program))


class Map:
    """`key` and `value` are formats of the struct module."""

    def __init__(self, fd: int, key: str, value: str, on_full: Callable[[], None]) -> None:
        self._on_full = on_full
        self._fd, self._key, self._value = fd, struct.Struct(f"={key}"), struct.Struct(f"={value}")
        self._has_batches = True
        self._batch = max(_BATCH_BYTES // self._value.size, _LEAST_BATCH)

    def _call(self, command: int, key: bytes | None, value: Buffer | None) -> bool:
        buffer = ctypes.create_string_buffer(key) if key else None
        try:
            _bpf(command, _attributes("=I4xQQQ", self._fd, buffer, value, 0))
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.E2BIG):
                raise
            return False
        return True

    def _read(self, key: bytes) -> bytes | None:
        value = ctypes.create_string_buffer(self._value.size)
        return value.raw if self._call(_LOOKUP, key, value) else None

    def get(self, key: int) -> tuple[int, ...] | None:
        value = self._read(self._key.pack(key))
        return self._value.unpack(value) if value else None

    def reader_of(self, key: int) -> Callable[[], tuple[int, ...]]:
        """For an array's entry that is read often. Making the buffers costs more than the call."""
        packed = ctypes.create_string_buffer(self._key.pack(key))
        value = ctypes.create_string_buffer(self._value.size)
        buffers = packed, value, _attributes("=I4xQQQ", self._fd, packed, value, 0)
        unpack = self._value.unpack

        def read() -> tuple[int, ...]:
            _bpf(_LOOKUP, buffers[-1])  # The others must live as long.
            return unpack(value)

        return read

    def put(self, key: int, *value: int) -> bool:
        """Store the value, or zeros if none is given. Return False if the map is full."""
        packed = self._value.pack(*value) if value else b""
        buffer = ctypes.create_string_buffer(packed, self._value.size)
        if not (fits := self._call(_UPDATE, self._key.pack(key), buffer)):
            self._on_full()
        return fits

    def remove(self, key: int) -> None:
        self._call(_DELETE, self._key.pack(key), None)

    def remove_if(self, is_stale: Callable[[int, Fields], bool]) -> None:
        for (key,), value in list(self.items()):
            if is_stale(key, value):
                self.remove(key)

    def items(self, *, remove: bool = False) -> Iterator[tuple[Fields, Fields]]:
        return itertools.chain.from_iterable(
            zip(self._key.iter_unpack(keys), self._value.iter_unpack(values), strict=True)
            for keys, values in self._chunks(remove)
        )

    def _chunks(self, remove: bool) -> Iterator[tuple[bytes, bytes]]:
        """Concatenated keys, and their concatenated values."""
        if self._has_batches:
            try:
                yield from self._batches(_TAKE_BATCH if remove else _READ_BATCH)
                return
            except OSError as error:  # Batch operations need Linux 5.6.
                if error.errno != errno.EINVAL:
                    raise
                self._has_batches = False
        yield from self._one_by_one(remove)

    def _batches(self, command: int) -> Iterator[tuple[bytes, bytes]]:
        sizes = (self._key.size * self._batch, self._value.size * self._batch, 8)
        keys, values, cursor = map(ctypes.create_string_buffer, sizes)
        start: Buffer | None = None
        more = True
        while more:
            fields = start, cursor, keys, values, self._batch, self._fd, 0, 0
            batch = _attributes("=QQQQIIQQ", *fields)
            start, more = cursor, False
            with contextlib.suppress(FileNotFoundError):  # The last batch.
                _bpf(command, batch)
                more = True
            (count,) = struct.unpack_from("=I", batch, 32)
            yield (
                ctypes.string_at(keys, count * self._key.size),
                ctypes.string_at(values, count * self._value.size),
            )

    def _one_by_one(self, remove: bool) -> Iterator[tuple[bytes, bytes]]:
        keys: list[bytes] = []
        following = ctypes.create_string_buffer(self._key.size)
        while self._call(_NEXT_KEY, keys[-1] if keys else None, following):
            keys.append(following.raw)
        for key in keys:
            if value := self._read(key):
                if remove:
                    self._call(_DELETE, key, None)
                yield key, value
