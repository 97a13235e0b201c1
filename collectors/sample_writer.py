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
_UNFIT = (OverflowError, UnicodeEncodeError)


def sendable(tree: Tree) -> Tree:
    """A number or a name that MessagePack cannot hold costs only its source."""
    sources: Tree = {}
    for name, reading in tree["sources"].items():
        try:
            msgspec.msgpack.encode(sources.setdefault(name, reading))
        except _UNFIT as error:
            sources[name] = {"status": ERROR, "detail": f"it read nonsense: {type(error).__name__}"}
    return tree | {"sources": sources}


class SampleWriter:
    """While the viewer lags, the oldest samples are dropped. Counters add up, so the rates of the
    next sample that it does get are still true."""

    def __init__(self, fd: int, on_closed: Callable[[], None]) -> None:
        self._fd, self._on_closed = fd, on_closed
        self._waiting: deque[Tree] = deque(maxlen=BACKLOG)
        self._news = threading.Condition()
        threading.Thread(target=self._run, daemon=True).start()

    def offer(self, tree: Tree) -> None:
        with self._news:
            self._waiting.append(tree)
            self._news.notify()

    def _run(self) -> None:
        sent = None
        try:
            write_all(self._fd, protocol.GREETING)
            while True:
                with self._news:
                    self._news.wait_for(lambda: self._waiting)
                    tree = self._waiting.popleft()
                try:
                    message = protocol.encode(sent, tree)
                except _UNFIT:
                    message = protocol.encode(sent, tree := sendable(tree))
                write_all(self._fd, message)
                sent = tree
        except OSError:
            pass
        finally:
            self._on_closed()
