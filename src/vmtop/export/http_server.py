"""Serves a WSGI application with two threads, however many clients come.

A connection costs only its socket until its request is complete, and slow clients cannot keep
a scrape out. The libraries that were considered do not give that:

- The standard library's servers use a thread for each connection or serve one at a time, so idle
  clients exhaust the threads or block the server.
- waitress 3.0 bounds its threads, connections and backlog, but its only timeout is for inactivity,
  and at its connection limit it stops accepting. Clients that send a byte now and then hold every
  connection, and no scrape is answered. This server has a deadline for the whole request, and
  shortens it when all connections are in use.
"""

import asyncio
import contextlib
import http.client
import io
import socket
import threading
import time
import traceback
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple
from wsgiref.types import WSGIApplication

MAX_CONNECTIONS = 256  # More wait in the kernel's backlog.
BACKLOG = 4096  # The kernel caps it at net.core.somaxconn.
MAX_REQUEST_BYTES = 16 << 10
CLIENT_TIMEOUT_S = 10.0  # For the whole request, and for each chunk of the response.
CROWDED_TIMEOUT_S = 0.5  # Recandidates it while all connections are in use.
CHUNK_BYTES = 64 << 10
REUSE_S = 0.1  # How long a response is reused for identical requests.


class _Request(NamedTuple):
    """The parts of a request that the response depends on."""

    method: str
    target: str
    accept: str
    accept_encoding: str


def _response(status: str, headers: list[tuple[str, str]], body: bytes = b"") -> bytes:
    headers = [*headers, ("Content-Length", str(len(body))), ("Connection", "close")]
    head = "".join(f"{name}: {value}\r\n" for name, value in headers)
    return f"HTTP/1.0 {status}\r\n{head}\r\n".encode("latin-1") + body


def _parse(head: bytes) -> _Request:
    lines = io.BytesIO(head)
    method, target, _ = lines.readline().decode("latin-1").split()
    headers = http.client.parse_headers(lines)
    accept, encoding = (",".join(headers.get_all(n, ())) for n in ("Accept", "Accept-Encoding"))
    return _Request(method, target, accept, encoding)


class HttpServer:
    def __init__(self, address: str, port: int, application: WSGIApplication) -> None:
        candidates = socket.getaddrinfo(
            address, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
        family, _, _, _, socket_address = candidates[0]
        self._listener = socket.socket(family)
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._listener.bind(socket_address)
        self._listener.listen(BACKLOG)
        self._listener.setblocking(False)
        self.port: int = self._listener.getsockname()[1]
        self._application, self._worker = application, ThreadPoolExecutor(1)
        self._responses: dict[_Request, asyncio.Future[bytes]] = {}
        self._clients: set[asyncio.Task[None]] = set()
        self._waiting_since: dict[asyncio.Timeout, float] = {}  # Pending client timeouts.

    def start(self) -> None:
        """Serves on a background thread until the process exits."""
        threading.Thread(target=asyncio.run, args=[self._accept()], daemon=True).start()

    async def _accept(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            while len(self._clients) >= MAX_CONNECTIONS:
                await self._drop_slow_clients()
            try:
                connection, _ = await loop.sock_accept(self._listener)
            except OSError:  # For example, the limit on open files.
                await self._drop_slow_clients()
                continue
            self._clients.add(client := asyncio.create_task(self._serve(connection)))
            client.add_done_callback(self._clients.discard)

    async def _drop_slow_clients(self) -> None:
        for timeout, since_s in self._waiting_since.items():
            if time.monotonic() - since_s > CROWDED_TIMEOUT_S and not timeout.expired():
                timeout.reschedule(0)
        await asyncio.sleep(0.01)

    @contextlib.asynccontextmanager
    async def _waiting_for_client(self) -> AsyncIterator[None]:
        async with asyncio.timeout(CLIENT_TIMEOUT_S) as timeout:
            self._waiting_since[timeout] = time.monotonic()
            try:
                yield
            finally:
                del self._waiting_since[timeout]

    async def _serve(self, connection: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        with connection, contextlib.suppress(OSError):  # Includes TimeoutError.
            try:
                request = _parse(await self._read_head(connection))
            except (ValueError, http.client.HTTPException):
                response = _response("400 Bad Request", [])
            else:
                response = await self._respond(request)
            for start in range(0, len(response), CHUNK_BYTES):
                async with self._waiting_for_client():
                    await loop.sock_sendall(connection, response[start : start + CHUNK_BYTES])

    async def _read_head(self, connection: socket.socket) -> bytes:
        loop, head = asyncio.get_running_loop(), b""
        async with self._waiting_for_client():
            while b"\n\r\n" not in head and b"\n\n" not in head:
                if len(head) >= MAX_REQUEST_BYTES:
                    raise ValueError("the request is too long")
                if not (more := await loop.sock_recv(connection, MAX_REQUEST_BYTES)):
                    break
                head += more
        return head

    def _respond(self, request: _Request) -> "asyncio.Future[bytes]":
        if request not in self._responses:
            loop = asyncio.get_running_loop()
            future = loop.run_in_executor(self._worker, self._run_application, request)
            future.add_done_callback(
                lambda _: loop.call_later(REUSE_S, self._responses.pop, request)
            )
            self._responses[request] = future
        return self._responses[request]

    def _run_application(self, request: _Request) -> bytes:
        path, _, query = request.target.partition("?")
        environ = {
            "REQUEST_METHOD": request.method,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "HTTP_ACCEPT": request.accept,
            "HTTP_ACCEPT_ENCODING": request.accept_encoding,
        }
        heads = []

        def start_response(status: str, headers: list[tuple[str, str]], _: Any = None, /) -> Any:
            heads.append((status, headers))

        try:
            body = b"".join(self._application(environ, start_response))
        except Exception:  # One failed scrape must not stop the server.
            traceback.print_exc()
            return _response("500 Internal Server Error", [])
        return _response(*heads[-1], body)
