"""The byte stream between agent and viewer.

The agent writes GREETING, then for each sample a 32-bit big-endian length and a MessagePack patch
against the sample that it sent before. The viewer writes one JSON `Request` per line.
"""

import struct
import weakref
from collections.abc import Iterator
from typing import IO, Annotated

import msgspec

from vmtop.errors import VmtopError
from vmtop.sample.wire import patch
from vmtop.sample.wire.tree import Tree

GREETING = b"vmtop stream 1\n"
MAX_MESSAGE_BYTES = 256 << 20
MIN_INTERVAL_S = 0.1
MAX_INTERVAL_S = 3600.0
MAX_PROBE_S = 600.0
LAYERS_S, PROFILE_S = 30.0, 10.0
_LENGTH = struct.Struct(">I")


Interval = Annotated[float, msgspec.Meta(ge=MIN_INTERVAL_S, le=MAX_INTERVAL_S)]


class Settings(msgspec.Struct, frozen=True):
    """The settings with which an agent is started."""

    interval_s: Interval = 1.0
    root: str = "/"
    qmp_sockets: tuple[str, ...] = ()
    trace_budget_pct: float = 3.0
    bpf: bool = True
    viewer_pid: int | None = None  # If it runs on the same host.
    blocking_queries: bool = False  # Whether to also send the queries that can wait for storage.


class Request(msgspec.Struct, frozen=True, omit_defaults=True):
    """A message from the viewer to the agent. It names a VM by key, label or name."""

    interval_s: Interval | None = None
    layers: str | None = None  # Time the finer layers of this VM; "" stops.
    profile: str | None = None  # Profile this VM; "" is the host.
    seconds: Annotated[float, msgspec.Meta(gt=0, le=MAX_PROBE_S)] | None = None  # For either.
    trace: bool | None = None  # Whether to send individual trace events.
    # The VM that is open on screen, whose facts are refreshed often; "" for none.
    focus: str | None = None
    # The keys of the VMs and the names of the programs that advice may be aimed at.
    suspects: tuple[str, ...] | None = None
    usage: bool | None = None  # Whether to read every core and every process.


class Received(Tree):
    """A sample with the patch that made it, so that recording it need not compute that again."""

    def __init__(self, tree: Tree, body: bytes, before: "Received | None") -> None:
        super().__init__(tree)
        self._body, self._before = body, weakref.ref(before) if before else None

    def patch_against(self, before: Tree) -> bytes | None:
        """As MessagePack, if `before` is the sample that was received before this one."""
        return self._body if self._before and self._before() is before else None


def encode(before: Tree | None, tree: Tree) -> bytes:
    body = msgspec.msgpack.encode(patch.diff(before, tree))
    return _LENGTH.pack(len(body)) + body


def decode(stream: IO[bytes]) -> Iterator[Tree]:
    """Yield the trees that follow the greeting, until the stream ends."""
    tree = received = None
    while len(head := stream.read(_LENGTH.size)) == _LENGTH.size:
        (size,) = _LENGTH.unpack(head)
        if size > MAX_MESSAGE_BYTES:
            raise VmtopError(f"the agent sent a sample of {size} bytes, which is over the limit")
        if len(body := stream.read(size)) < size:
            return
        try:
            tree = patch.apply(tree, msgspec.msgpack.decode(body))
            received = Received(tree, body, received)
        except (ValueError, TypeError, RecursionError) as error:
            raise VmtopError(f"the agent sent a damaged sample: {error}") from error
        yield received
