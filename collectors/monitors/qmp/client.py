"""A QMP client that can send only read-only queries."""

import asyncio
import contextlib
import itertools
import os
import socket
import struct
from collections.abc import Callable
from typing import Any, Literal, Self, TypeVar

import msgspec

T = TypeVar("T")

# Limits on what may arrive between a query and its reply:
MAX_REPLY_BYTES = 8 << 20
MAX_EVENTS = 10_000
MAX_VALUES = 200_000  # In one message. Two bytes of JSON can decode to a 100-byte object.
# While all sessions together hold this much, none may hold more than a small reply.
MAX_HELD_BYTES, SMALL_BYTES = 32 << 20, 256 << 10

Query = Literal[
    "qmp_capabilities",
    "qom-get",
    "qom-list",
    "query-balloon",
    "query-block",
    "query-block-jobs",
    "query-chardev",
    "query-fdsets",
    "query-memory-devices",
    "query-memory-size-summary",
    "query-migrate",
    "query-named-block-nodes",
    "query-pci",
    "query-spice",
    "query-vnc-servers",
    "query-blockstats",
    "query-cpus-fast",
    "query-iothreads",
    "query-stats",
    "query-status",
]


class ProtocolError(Exception):
    pass


class Refused(Exception):
    """QEMU answered with an error, as it does to a query that it is too old for."""


class _Message(msgspec.Struct):
    id: Any = None
    value: msgspec.Raw = msgspec.field(name="return", default=msgspec.Raw(b"null"))
    error: dict[str, Any] | None = None
    greeting: Any = msgspec.field(name="QMP", default=None)


def _version_of(greeting: object) -> tuple[int, int]:
    match greeting:
        case {"version": {"qemu": {"major": int(major), "minor": int(minor)}}}:
            return major, minor
    return 0, 0


_ID_PREFIX = "vmtop-"
_CLOSED = "QEMU closed the socket"
_ENCODER, _NUMBERS = msgspec.json.Encoder(), itertools.count()
_MESSAGE = msgspec.json.Decoder(_Message)


class Session:
    _held_bytes = 0

    def __init__(self, endpoint: socket.socket) -> None:
        self._endpoint, self._loop = endpoint, asyncio.get_running_loop()
        self._buffer = bytearray()
        self._received_bytes = 0
        self._arrival: asyncio.Future[None] | None = None
        self._is_closed = self._is_watching = False
        self._awaited_replies = 0  # The reader is woken when that many more have come.
        self._pending_ids: dict[Query, str] = {}  # The ids of pipelined queries.
        self.version = (0, 0)  # Major and minor, from the greeting.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        Session._held_bytes -= len(self._buffer)
        self._buffer.clear()
        self._stop_watching()
        self._endpoint.close()

    def peer_pid(self) -> int:
        credentials = self._endpoint.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return int(struct.unpack("3i", credentials)[0])

    async def greet(self, *queries: Query) -> None:
        """Waits for the QMP greeting before sending anything, then pipelines `queries`, which saves
        both sides a wakeup for each. The caller must pass them to `query` next, in this order."""
        greeting = await self._find(lambda message: message.greeting is not None)
        self.version = _version_of(greeting.greeting)
        pipelined: tuple[Query, ...] = ("qmp_capabilities", *queries)
        self._pending_ids = {query: self._next_id() for query in pipelined}
        await self._send(
            *({"execute": query, "id": self._pending_ids[query]} for query in pipelined)
        )
        self._awaited_replies = len(pipelined)
        await self.query("qmp_capabilities", object)

    def _next_id(self) -> str:
        """Includes the pid, because replies to an earlier client can arrive too."""
        return f"{_ID_PREFIX}{os.getpid()}-{next(_NUMBERS)}"

    async def _send(self, *commands: object) -> None:
        try:
            await self._loop.sock_sendall(self._endpoint, _ENCODER.encode_lines(commands))
        except ConnectionError as error:
            raise ProtocolError(_CLOSED) from error

    async def query(self, query: Query, reply_type: type[T], **arguments: object) -> T:
        if (request_id := self._pending_ids.pop(query, None)) is None:
            request_id = self._next_id()
            await self._send({"execute": query, "arguments": arguments, "id": request_id})
        reply = await self._find(lambda message: message.id == request_id)
        if reply.error is not None:
            raise Refused(f"{query}: {reply.error.get('desc')}"[:200])
        try:
            return msgspec.json.decode(reply.value, type=reply_type)
        except (ValueError, RecursionError) as error:
            raise ProtocolError(f"odd reply to {query}: {error}") from error

    async def try_query(self, query: Query, reply_type: type[T], **arguments: object) -> T | None:
        """Returns None if QEMU refuses, as it does for a feature that it lacks."""
        try:
            return await self.query(query, reply_type, **arguments)
        except Refused:
            return None

    async def _find(self, wanted: Callable[[_Message], bool]) -> _Message:
        self._received_bytes = 0
        for _ in range(MAX_EVENTS):
            if wanted(message := await self._receive()):
                return message
        raise ProtocolError(f"more than {MAX_EVENTS} events and no reply")

    async def _receive(self) -> _Message:
        text = await self._read_through(b"\n")
        if text.strip() == b"{":  # -qmp-pretty indents all but the outer braces.
            text += await self._read_through(b"\n}") + await self._read_through(b"\n")
        if len(text) > MAX_VALUES and sum(map(text.count, b",[{")) > MAX_VALUES:
            raise ProtocolError(f"a reply has over {MAX_VALUES:,} values")
        try:
            return _MESSAGE.decode(text)
        except RecursionError as error:
            raise ProtocolError("a reply is nested too deeply") from error
        except ValueError as error:
            raise ProtocolError("the socket does not speak QMP") from error

    async def _read_through(self, ending: bytes) -> bytearray:
        buffer, start = self._buffer, 0
        while (place := buffer.find(ending, start)) < 0:
            start = max(len(buffer) - 1, 0)
            await self._read_more()
        text = buffer[: place + len(ending)]
        del buffer[: len(text)]
        Session._held_bytes -= len(text)
        return text

    async def _read_more(self) -> None:
        if self._received_bytes > MAX_REPLY_BYTES:
            raise ProtocolError(f"a reply is over {MAX_REPLY_BYTES >> 20} MiB")
        if len(self._buffer) > SMALL_BYTES and Session._held_bytes > MAX_HELD_BYTES:
            raise ProtocolError("too many VMs send large replies at once")
        if self._is_closed:
            raise ProtocolError(_CLOSED)
        await self._wait()

    async def _wait(self) -> None:
        if not self._is_watching:
            self._loop.add_reader(self._endpoint.fileno(), self._on_readable)
        self._arrival, self._is_watching = self._loop.create_future(), True
        await self._arrival

    def _stop_watching(self) -> None:
        if self._is_watching:
            self._loop.remove_reader(self._endpoint.fileno())
        self._is_watching = False

    def _on_readable(self) -> None:
        """Waking the reader for each of several replies would cost more than reading them."""
        if self._arrival is None or self._arrival.done():
            self._stop_watching()
            return
        try:
            data = self._endpoint.recv(1 << 16)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._buffer += data
        self._received_bytes += len(data)
        Session._held_bytes += len(data)
        replies = data.count(_ID_PREFIX.encode())
        self._is_closed, self._awaited_replies = not data, self._awaited_replies - replies
        # Anything but whole replies is looked at now.
        if self._awaited_replies <= 0 or not 0 < replies == data.count(b"\n"):
            self._arrival.set_result(None)

    async def disconnect(self) -> None:
        """Returns once QEMU has closed the connection, so that the next client can connect."""
        with contextlib.suppress(OSError):
            self._endpoint.shutdown(socket.SHUT_WR)
            await self._wait()
