"""Gets the exit status of processes that are not our children. They notice nothing of it."""

import contextlib
import ctypes
import errno
import fcntl
import os
import re
import resource
import socket
import struct
from typing import Protocol

from vmtop.collectors.base import RUN_AS_ROOT, Unavailable
from vmtop.collectors.system.cached_files import SPARE_FDS
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms.visibility import Visibility
from vmtop.sample.core import DENIED, MISSING
from vmtop.sample.vms import USE_HOST_PIDS

_PIDFD_INFO = struct.Struct("Q52xi")  # The mask and exit_code of struct pidfd_info.
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 8

_NETLINK_CONNECTOR, _CN_IDX_PROC, _CN_VAL_PROC, _NLMSG_DONE = 11, 1, 1, 3
_LISTEN, _IGNORE, _PROC_EVENT_EXIT = 1, 2, 0x80000000
_SO_ATTACH_FILTER, _SO_RCVBUFFORCE = 26, 33
_WHAT_AT, _PID_AT, _TGID_AT = 36, 52, 56  # After struct nlmsghdr and struct cn_msg.
_EXIT = struct.Struct(f"{_TGID_AT}xII")  # process_tgid and exit_code
_BUFFER_BYTES = 4 << 20  # For about 10,000 exits between two ticks.
# Classic BPF that passes only the exits of main threads. It loads words in network order.
_MAIN_THREADS_EXITS = (
    (0x20, 0, 0, _WHAT_AT),
    (0x15, 0, 5, socket.htonl(_PROC_EVENT_EXIT)),
    (0x20, 0, 0, _PID_AT),
    (0x07, 0, 0, 0),  # tax
    (0x20, 0, 0, _TGID_AT),
    (0x1D, 0, 1, 0),  # jeq x
    (0x06, 0, 0, 0xFFFF),
    (0x06, 0, 0, 0),
)


class ExitStatuses(Protocol):
    def watch(self, pid: int) -> None: ...

    def poll(self) -> None:
        """Call this in every tick."""

    def status_of(self, pid: int) -> int | None:
        """As from wait(2). None until the process has exited, or if it was missed."""

    def forget(self, pid: int) -> None: ...

    def close(self) -> None: ...


def open_exit_statuses(fs: HostFs) -> ExitStatuses:
    if not fs.shares_pids:
        raise Unavailable(MISSING, "vmtop has other pids than the host", USE_HOST_PIDS)
    # Only a process that has exited would show whether pidfds have the feature.
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (6, 15):
        return Pidfds()
    if Visibility(fs).in_pid_namespace:  # The kernel ignores such a listener without an error.
        raise Unavailable(MISSING, "vmtop runs in a pid namespace", USE_HOST_PIDS)
    return ProcessEvents()


class Pidfds:
    """From Linux 6.15, a pidfd keeps the status once the process is reaped. It needs no root."""

    def __init__(self) -> None:
        self._fds: dict[int, int] = {}

    def watch(self, pid: int) -> None:
        self.forget(pid)
        with contextlib.suppress(OSError):
            fd = self._fds[pid] = os.pidfd_open(pid)
            # Cached files take all but the spare fds, so pidfds may have half of those.
            if fd >= resource.getrlimit(resource.RLIMIT_NOFILE)[0] - SPARE_FDS // 2:
                self.forget(pid)

    def poll(self) -> None:
        pass

    def status_of(self, pid: int) -> int | None:
        try:
            asked = _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0)
            mask, status = _PIDFD_INFO.unpack(fcntl.ioctl(self._fds[pid], _PIDFD_GET_INFO, asked))
        except (KeyError, OSError):
            return None
        return int(status) if mask & _PIDFD_INFO_EXIT else None

    def forget(self, pid: int) -> None:
        if (fd := self._fds.pop(pid, None)) is not None:
            os.close(fd)

    def close(self) -> None:
        for pid in list(self._fds):
            self.forget(pid)


class ProcessEvents:
    """The kernel's process connector. It drops what a listener has no room for, and never waits."""

    def __init__(self) -> None:
        self._statuses: dict[int, int | None] = {}
        try:
            self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_CONNECTOR)
            with contextlib.ExitStack() as on_failure:
                on_failure.enter_context(self._socket)
                self._subscribe()
                on_failure.pop_all()
        except PermissionError as error:
            raise Unavailable(DENIED, "may not listen to process events", RUN_AS_ROOT) from error
        except OSError as error:
            detail = "the kernel sends no process events to this network namespace"
            raise Unavailable(MISSING, detail) from error

    def _subscribe(self) -> None:
        code = b"".join(struct.pack("HBBI", *each) for each in _MAIN_THREADS_EXITS)
        buffer = ctypes.create_string_buffer(code)
        program = struct.pack("HP", len(_MAIN_THREADS_EXITS), ctypes.addressof(buffer))
        self._socket.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)
        self._socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _BUFFER_BYTES)
        self._socket.bind((0, _CN_IDX_PROC))
        self._socket.setblocking(False)
        self._send(_LISTEN)

    def _send(self, operation: int) -> None:
        body = struct.pack("IIIIHHI", _CN_IDX_PROC, _CN_VAL_PROC, 0, 0, 4, 0, operation)
        self._socket.send(struct.pack("IHHII", 16 + len(body), _NLMSG_DONE, 0, 0, 0) + body)

    def watch(self, pid: int) -> None:
        self._statuses[pid] = None

    def poll(self) -> None:
        while True:
            try:
                message, (sender, _) = self._socket.recvfrom(256)
            except BlockingIOError:
                return
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
                continue
            if sender == 0 and len(message) >= _EXIT.size:
                pid, status = _EXIT.unpack_from(message)
                if self._statuses.get(pid, 0) is None:
                    self._statuses[pid] = status

    def status_of(self, pid: int) -> int | None:
        return self._statuses.get(pid)

    def forget(self, pid: int) -> None:
        self._statuses.pop(pid, None)

    def close(self) -> None:
        with self._socket, contextlib.suppress(OSError):
            self._send(_IGNORE)  # Before Linux 6.6, closing the socket does not end the events.
