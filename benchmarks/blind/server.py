"""An NBD server that stores nothing, and behaves like a store with a latency and a capacity."""

import asyncio
import contextlib
import errno
import random
import struct
import threading
import time

SIZE_BYTES = 8 << 30
_OPTION = struct.Struct(">QII")
_REQUEST = struct.Struct(">IHHQQI")
_GO, _ACK, _INFO, _UNSUPPORTED = 7, 1, 3, 2**31 + 1
_READ, _WRITE, _DISCONNECT = 0, 1, 2


class Server:
    """Requests of all clients pass one queue. The attributes may change at any time."""

    def __init__(self, latency_ms: float, ios_per_s: float, bytes_per_s: float) -> None:
        self.latency_ms, self.ios_per_s, self.bytes_per_s = latency_ms, ios_per_s, bytes_per_s
        self.error_share, self.errors = 0.0, 0
        self._free_s, self._may_answer = 0.0, asyncio.Event()
        self._may_answer.set()
        self._loop = asyncio.new_event_loop()
        listening = asyncio.start_server(self._serve, "127.0.0.1", 0)
        self._server = self._loop.run_until_complete(listening)
        self.port = self._server.sockets[0].getsockname()[1]
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def freeze(self, seconds: float) -> None:
        self._free_s = max(self._free_s, time.monotonic() + seconds)

    def hold(self, is_held: bool) -> None:
        """The connections stay open, and TCP acknowledges the requests."""
        self._loop.call_soon_threadsafe(self._may_answer.clear if is_held else self._may_answer.set)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._server.close)
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(EOFError, OSError), contextlib.closing(writer):
            await _negotiate(reader, writer)
            while True:
                _, _, kind, handle, _, size = _REQUEST.unpack(
                    await reader.readexactly(_REQUEST.size)
                )
                if kind == _DISCONNECT:
                    return
                if kind == _WRITE:
                    await reader.readexactly(size)
                await self._may_answer.wait()
                error = errno.EIO * (random.random() < self.error_share)
                self.errors += bool(error)
                service_s = 1 / self.ios_per_s + size / self.bytes_per_s
                self._free_s = max(self._free_s, time.monotonic()) + service_s
                reply = struct.pack(">IIQ", 0x67446698, error, handle)
                reply += bytes(size * (kind == _READ and not error))
                self._loop.call_at(self._free_s + self.latency_ms / 1000, _send, writer, reply)


def _send(writer: asyncio.StreamWriter, data: bytes) -> None:
    if not writer.is_closing():
        writer.write(data)


async def _negotiate(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    def reply(option: int, kind: int, data: bytes = b"") -> None:
        writer.write(struct.pack(">QIII", 0x3E889045565A9, option, kind, len(data)) + data)

    writer.write(b"NBDMAGICIHAVEOPT\0\3")
    await reader.readexactly(4)
    while True:
        _, option, size = _OPTION.unpack(await reader.readexactly(_OPTION.size))
        await reader.readexactly(size)
        if option == _GO:
            reply(option, _INFO, struct.pack(">HQH", 0, SIZE_BYTES, 1))
            reply(option, _ACK)
            return
        reply(option, _UNSUPPORTED)
