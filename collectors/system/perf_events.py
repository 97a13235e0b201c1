"""perf_event_open(2), for which Python has no wrapper."""

import ctypes
import errno
import fcntl
import os
import struct

from vmtop.collectors.system import syscalls
from vmtop.collectors.system.hostfs import read_bytes

_NUMBERS = {"x86_64": 298, "aarch64": 241, "riscv64": 241, "ppc64le": 319, "s390x": 331}
SOFTWARE, TRACEPOINT = 1, 2
_CPU_CLOCK = 0
# Type, size, config, sample period, whether it starts disabled, and two more words of config.
_ATTRIBUTES = struct.Struct("=IIQQ16xQ8xQQ40x")
_FD_CLOEXEC = 8
_ENABLE, _SET_BPF = 0x2400, 0x40042408


def open_event(
    kind: int,
    config: int,
    *,
    tid: int = -1,
    cpu: int = -1,
    period: int = 0,
    on: bool = True,
    more: tuple[int, int] = (0, 0),
) -> int:
    if (number := _NUMBERS.get(os.uname().machine)) is None:
        raise OSError(errno.ENOSYS, f"perf events are not known on {os.uname().machine}")
    attributes = _ATTRIBUTES.pack(kind, _ATTRIBUTES.size, config, period, not on, *more)
    return syscalls.call(number, ctypes.create_string_buffer(attributes), tid, cpu, -1, _FD_CLOEXEC)


def open_timer(cpu: int, hz: int) -> int:
    return open_event(SOFTWARE, _CPU_CLOCK, cpu=cpu, period=10**9 // hz, on=False)


def open_uprobe(pid: int, offset: int) -> int:
    """Opens a uprobe at `offset` in the process's executable, which fires only in that process."""
    kind = int(read_bytes("/sys/bus/event_source/devices/uprobe/type"))
    path = ctypes.create_string_buffer(f"/proc/{pid}/exe".encode())
    return open_event(kind, 0, tid=pid, on=False, more=(ctypes.addressof(path), offset))


def run_program(fd: int, program: int) -> None:
    fcntl.ioctl(fd, _SET_BPF, program)


def enable(fd: int) -> None:
    fcntl.ioctl(fd, _ENABLE, 0)


def read_count(fd: int) -> int:
    count: int = struct.unpack("=Q", os.read(fd, 8))[0]
    return count
