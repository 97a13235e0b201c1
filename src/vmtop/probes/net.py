"""Times one-byte TCP round trips, and provides the echo server for them."""

import contextlib
import socket
import threading
import time
from array import array
from collections.abc import Callable, Sequence
from typing import NamedTuple

from vmtop.errors import VmtopError

TIMEOUT_S = 5.0
MAX_CLIENTS = 16
MAX_TRIPS = 5_000_000


class Endpoint(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _describe(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def time_round_trips(peer: Endpoint, count: int | None, seconds: float) -> Sequence[int]:
    """Return the duration of each round trip in ns."""
    times_ns, hint = array("q"), f"is `vmtop probe net {peer} --listen` running there?"
    try:
        with socket.create_connection(peer, TIMEOUT_S) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            end_s = time.monotonic() + seconds
            while len(times_ns) < min(count or MAX_TRIPS, MAX_TRIPS) and (
                not times_ns or time.monotonic() < end_s
            ):
                began_ns, byte = time.perf_counter_ns(), bytes([len(times_ns) % 251])
                connection.sendall(byte)
                if connection.recv(1) != byte:
                    raise VmtopError(f"{peer} does not echo; {hint}")
                times_ns.append(time.perf_counter_ns() - began_ns)
    except (OSError, UnicodeError) as error:
        raise VmtopError(f"cannot reach {peer}: {_describe(error)}; {hint}") from error
    return times_ns


def listen(endpoint: Endpoint, on_ready: Callable[[Endpoint], None]) -> None:
    try:
        family, *_, address = socket.getaddrinfo(*endpoint, type=socket.SOCK_STREAM)[0]
        server = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise VmtopError(f"cannot listen on {endpoint}: {_describe(error)}") from error
    free_slots = threading.Semaphore(MAX_CLIENTS)

    def echo(client: socket.socket) -> None:
        with client, contextlib.suppress(OSError):
            client.settimeout(TIMEOUT_S * 6)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := client.recv(64):
                client.sendall(data)
        free_slots.release()

    with server:
        on_ready(Endpoint(*server.getsockname()[:2]))
        while free_slots.acquire():
            threading.Thread(target=echo, args=server.accept()[:1], daemon=True).start()
