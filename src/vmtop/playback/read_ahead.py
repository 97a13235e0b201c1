"""Consumes an iterator on a thread, so that it keeps running while its reader is stalled."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

BACKLOG = 16


def read_ahead(items: Iterable[T]) -> Iterator[T]:
    """If more than BACKLOG items are waiting, the oldest are dropped."""
    waiting: deque[T] = deque(maxlen=BACKLOG)
    outcomes: list[Exception | None] = []
    changed = threading.Condition()

    def run() -> None:
        outcome = None
        try:
            for item in items:
                with changed:
                    waiting.append(item)
                    changed.notify()
        except Exception as error:
            outcome = error
        with changed:
            outcomes.append(outcome)
            changed.notify()

    threading.Thread(target=run, daemon=True).start()
    while True:
        with changed:
            changed.wait_for(lambda: waiting or outcomes)
            if not waiting:
                break
            item = waiting.popleft()
        yield item
    if outcomes[0]:
        raise outcomes[0]
