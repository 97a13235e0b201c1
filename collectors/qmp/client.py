"""A QMP client that can only ask questions."""

import asyncio
import contextlib
import socket
import struct
from collections.abc import AsyncIterator, Callable
from typing import Any, Literal, TypeVar

import msgspec

T = TypeVar("T")

MAX_REPLY_BYTES = 8 << 20
MAX_EVENTS = 10_000  # Between a question and its answer.

Query = Literal[
    "qmp_capabilities",
    "qom-get",
    "query-balloon",
    "query-block",
    "query-block-jobs",
    "query-chardev",
    "query-migrate",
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


_MESSAGE = msgspec.json.Decoder(_Message)


class Session:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._asked = 0

    def peer_pid(self) -> int:
        peer = self._writer.get_extra_info("socket")
        pid: int = struct.unpack("3i", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[
            0
        ]
        return pid

    async def greet(self) -> None:
        """Nothing is sent to a peer that has not said that it speaks QMP."""
        await self._find(lambda message: message.greeting is not None)
        await self.ask("qmp_capabilities", object)

    async def ask(self, query: Query, reply_type: type[T], **arguments: object) -> T:
        self._asked += 1
        ticket = f"vmtop-{id(self)}-{self._asked}"  # Replies to an earlier client arrive too.
        command = {"execute": query, "arguments": arguments, "id": ticket}
        self._writer.write(msgspec.json.encode(command) + b"\n")
        reply = await self._find(lambda message: message.id == ticket)
        if reply.error is not None:
            raise Refused(f"{query}: {reply.error.get('desc')}")
        try:
            return msgspec.json.decode(reply.value, type=reply_type)
        except (ValueError, RecursionError) as error:
            raise ProtocolError(f"odd reply to {query}: {error}") from error

    async def try_ask(self, query: Query, reply_type: type[T], **arguments: object) -> T | None:
        """For what a QEMU may be built or started without."""
        try:
            return await self.ask(query, reply_type, **arguments)
        except Refused:
            return None

    async def _find(self, wanted: Callable[[_Message], bool]) -> _Message:
        for _ in range(MAX_EVENTS):
            if wanted(message := await self._receive()):
                return message
        raise ProtocolError(f"more than {MAX_EVENTS} events and no reply")

    async def _receive(self) -> _Message:
        try:
            text = await self._reader.readuntil(b"\n")
            if text.strip() == b"{":  # -qmp-pretty indents all but the outer braces.
                text += await self._reader.readuntil(b"\n}")
                await self._reader.readuntil(b"\n")
            return _MESSAGE.decode(text)
        except asyncio.IncompleteReadError as error:
            raise ProtocolError("QEMU closed the socket") from error
        except asyncio.LimitOverrunError as error:
            raise ProtocolError(f"a reply is over {MAX_REPLY_BYTES >> 20} MiB") from error
        except (ValueError, RecursionError) as error:
            raise ProtocolError("the socket does not speak QMP") from error

    async def leave(self) -> None:
        """Return once QEMU has let go, so that its next client finds the socket free."""
        self._writer.write_eof()
        await self._reader.read(1 << 16)


@contextlib.asynccontextmanager
async def connect(path: str) -> AsyncIterator[Session]:
    with socket.socket(socket.AF_UNIX) as endpoint:
        endpoint.setblocking(False)
        endpoint.connect(path)  # A Unix socket connects or fails at once.
        reader, writer = await asyncio.open_unix_connection(sock=endpoint, limit=MAX_REPLY_BYTES)
        try:
            yield Session(reader, writer)
        finally:
            writer.transport.abort()
            with contextlib.suppress(OSError):
                await writer.wait_closed()
