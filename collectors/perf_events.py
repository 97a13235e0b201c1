"""perf_event_open(2), for which Python has no wrapper."""

import ctypes
import errno
import os
import struct

from vmtop.collectors import syscalls

_NUMBERS = {"x86_64": 298, "aarch64": 241, "riscv64": 241, "ppc64le": 319, "s390x": 331}
TRACEPOINT = 2
_ATTRIBUTES = struct.Struct("=IIQQ88x")  # Type, size, config and sample period.
_FD_CLOEXEC = 8


def open_event(kind: int, config: int, *, tid: int = -1, cpu: int = -1, period: int = 0) -> int:
    if (number := _NUMBERS.get(os.uname().machine)) is None:
        raise OSError(errno.ENOSYS, f"perf events are not known on {os.uname().machine}")
    attributes = _ATTRIBUTES.pack(kind, _ATTRIBUTES.size, config, period)
    return syscalls.call(number, ctypes.create_string_buffer(attributes), tid, cpu, -1, _FD_CLOEXEC)


def read_count(fd: int) -> int:
    count: int = struct.unpack("=Q", os.read(fd, 8))[0]
    return count
