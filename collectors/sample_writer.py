"""Writes samples to a viewer that may stop reading."""

import threading
from collections import deque
from collections.abc import Callable

import msgspec

from vmtop.sample.core import ERROR
from vmtop.sample.wire import protocol
from vmtop.sample.wire.tree import Tree
from vmtop.writing import write_all

BACKLOG = 4
_ENCODING_ERRORS = (OverflowError, UnicodeEncodeError)


def sendable(tree: Tree) -> Tree:
    """Replaces with an error each source that has a number or name MessagePack cannot encode."""
    sources: Tree = {}
    for name, reading in tree["sources"].items():
        try:
            msgspec.msgpack.encode(sources.setdefault(name, reading))
        except _ENCODING_ERRORS as error:
            sources[name] = {"status": ERROR, "detail": f"it read nonsense: {type(error).__name__}"}
    return tree | {"sources": sources}


class SampleWriter:
    """Drops the oldest samples while the viewer lags. Counters are cumulative, so the rates from
    the next sample that the viewer receives are still correct."""

    def __init__(self, fd: int, on_closed: Callable[[], None]) -> None:
        self._fd, self._on_closed = fd, on_closed
        self._queue: deque[Tree] = deque(maxlen=BACKLOG)
        self._queued = threading.Condition()
        threading.Thread(target=self._run, daemon=True).start()

    def offer(self, tree: Tree) -> None:
        with self._queued:
            self._queue.append(tree)
            self._queued.notify()

    def _run(self) -> None:
        sent = None
        try:
            write_all(self._fd, protocol.GREETING)
            while True:
                with self._queued:
                    self._queued.wait_for(lambda: self._queue)
                    tree = self._queue.popleft()
                try:
                    message = protocol.encode(sent, tree)
                except _ENCODING_ERRORS:
                    message = protocol.encode(sent, tree := sendable(tree))
                write_all(self._fd, message)
                sent = tree
        except OSError:
            pass
        finally:
            self._on_closed()
