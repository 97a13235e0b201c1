"""JSON-RPC to a daemon of Open vSwitch, over one connection that never blocks.

A daemon that is stopped keeps its listen queue, so each new connection would wait there. The one
connection is therefore kept, with at most one request unanswered, until the daemon closes it.
"""

import codecs
import contextlib
import json
import os
import select
import socket
import time
from collections.abc import Iterator
from typing import Any

import msgspec

from vmtop.collectors.base import RUN_AS_ROOT, Unavailable
from vmtop.collectors.system.hostfs import HostFs
from vmtop.sample.core import DENIED, ERROR, MISSING, STALE, UNUSED

MAX_MESSAGE_CHARS = 16 << 20
MAX_READS = 64  # In one tick.
WAIT_S = 0.1  # For a reply, in the tick that asks. A later reply is read in a later tick.
SILENT_AFTER_S = 3

_RUN_DIRS = ("run/openvswitch", "var/run/openvswitch", "usr/local/var/run/openvswitch")


class Message(msgspec.Struct):
    id: Any = None
    method: str | None = None
    params: Any = None
    result: Any = None
    error: Any = None


def run_dirs(fs: HostFs) -> Iterator[str]:
    """/var/run is an absolute link, which under --root leads out of the root."""
    for directory in (f"{fs.root}/{each}" for each in _RUN_DIRS):
        if os.path.isdir(directory) and os.path.realpath(directory).startswith(f"{fs.root}/"):
            yield directory


def not_running(fs: HostFs, daemon: str) -> Unavailable:
    if not os.path.exists(f"{fs.sys}/class/net/ovs-system"):
        return Unavailable(UNUSED, "Open vSwitch does not run")
    detail = f"{daemon} has no socket in /run/openvswitch that takes connections"
    return Unavailable(MISSING, detail, f"start {daemon}, or mount its directory there")


def printable(text: str) -> str:
    """JSON can hold lone surrogates, which no sample can."""
    return text.encode(errors="backslashreplace").decode()


class Connection:
    def __init__(self, fs: HostFs, daemon: str, path: str) -> None:
        self._daemon, self._text = daemon, ""
        self._utf8 = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._asked_s: float | None = None
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        try:
            fd = os.open(path, os.O_PATH)  # A socket's address has room for only 107 bytes.
            try:
                self._socket.connect(f"/proc/self/fd/{fd}")
            finally:
                os.close(fd)
        except OSError as error:
            self.close()
            if isinstance(error, FileNotFoundError | ConnectionRefusedError):
                raise not_running(fs, daemon) from error
            if isinstance(error, PermissionError):
                raise Unavailable(DENIED, f"may not connect to {daemon}", RUN_AS_ROOT) from error
            if isinstance(error, BlockingIOError):
                raise Unavailable(STALE, f"{daemon} accepts no connections") from error
            raise

    def close(self) -> None:
        self._socket.close()

    @property
    def awaits_reply(self) -> bool:
        return self._asked_s is not None

    @property
    def is_silent(self) -> bool:
        return self._asked_s is not None and time.monotonic() - self._asked_s > SILENT_AFTER_S

    def ask(self, method: str, *params: object) -> None:
        self._asked_s = time.monotonic()
        self._send({"id": 0, "method": method, "params": params})

    def _send(self, message: object) -> None:
        with self._failing():
            self._socket.sendall(json.dumps(message).encode())

    @contextlib.contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(STALE, f"{self._daemon} has closed the connection") from error
        except (ValueError, RecursionError) as error:
            raise Unavailable(ERROR, f"{self._daemon} sent an invalid message") from error

    def receive(self, until_s: float = 0) -> list[Message]:
        """The notifications and the reply that have arrived. Waits for a reply until `until_s`."""
        found, poller = [], select.poll()
        poller.register(self._socket, select.POLLIN)
        for _ in range(MAX_READS):
            if not poller.poll(max(until_s - time.monotonic(), 0) * 1000 * self.awaits_reply):
                break
            until_s = until_s or time.monotonic() + WAIT_S  # A long reply fills the buffer often.
            with self._failing():
                messages = list(self._read())
            for message in messages:
                if message.method == "echo":
                    self._send({"id": message.id, "result": message.params, "error": None})
                    continue
                found.append(message)
                self._asked_s = self._asked_s if message.method else None
        return found

    def _read(self) -> Iterator[Message]:
        if not (chunk := self._socket.recv(1 << 20)):
            raise ConnectionResetError
        self._text = (self._text + self._utf8.decode(chunk)).lstrip()
        if len(self._text) > MAX_MESSAGE_CHARS or self._text[:1] not in "{":
            raise ValueError
        # Messages have no delimiter, so text that does not parse is taken to be incomplete.
        with contextlib.suppress(json.JSONDecodeError):
            while "}" in self._text:
                value, end = json.JSONDecoder().raw_decode(self._text)
                self._text = self._text[end:].lstrip()
                yield msgspec.convert(value, Message)
