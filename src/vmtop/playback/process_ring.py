"""Forked processes in a ring: each receives from the one before it, and sends to the next."""

import contextlib
import multiprocessing
import pickle
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

from vmtop.errors import VmtopError


class RingBroken(VmtopError):
    def __init__(self) -> None:
        super().__init__("a process that reads the recording has ended early; try --jobs 1")


class Neighbours:
    def __init__(self, before: Connection, after: Connection) -> None:
        self._before, self._after = before, after
        self._sender = ThreadPoolExecutor(1)

    def send(self, value: object) -> None:
        """Does not wait, or processes that all send a large value would deadlock."""
        try:
            data = pickle.dumps(value)
        except RecursionError as error:
            raise RingBroken from error
        self._sender.submit(self._after.send_bytes, data)

    def receive(self) -> Any:
        try:
            return self._before.recv()
        except (EOFError, OSError) as error:
            raise RingBroken from error

    def close(self) -> None:
        self._before.close()
        self._sender.shutdown()
        self._after.close()


@contextlib.contextmanager
def process_ring(size: int, work: Callable[[Neighbours], object]) -> Iterator[Neighbours]:
    """The caller is one of the `size` processes. The others run `work`, and are killed when the
    caller leaves. If it dies, they end at their next `receive`."""
    context = multiprocessing.get_context("fork")
    pipes = [context.Pipe(duplex=False) for _ in range(size)]

    def take_place(place: int) -> Neighbours:
        own = pipes[place][0], pipes[(place + 1) % size][1]
        for end in (end for pipe in pipes for end in pipe if end not in own):
            end.close()
        return Neighbours(*own)

    def run(place: int) -> None:
        with contextlib.suppress(RingBroken), contextlib.closing(take_place(place)) as neighbours:
            work(neighbours)

    with contextlib.ExitStack() as stack, contextlib.ExitStack() as children:
        # Ctrl-C reaches all of them. The children inherit this mask, and leave it to the caller.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            for place in range(1, size):
                (child := context.Process(target=run, args=[place])).start()
                children.callback(child.join)
                children.callback(child.kill)
        except OSError as error:
            raise VmtopError(f"cannot start a process: {error.strerror}; try --jobs 1") from error
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        yield stack.enter_context(contextlib.closing(take_place(0)))
