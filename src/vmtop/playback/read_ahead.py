"""Keeps a source going while whoever reads from it is stalled."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

BACKLOG = 16


def read_ahead(items: Iterable[T]) -> Iterator[T]:
    """Beyond the backlog, the oldest items are dropped."""
    waiting: deque[T] = deque(maxlen=BACKLOG)
    ending: list[Exception | None] = []
    news = threading.Condition()

    def run() -> None:
        outcome = None
        try:
            for item in items:
                with news:
                    waiting.append(item)
                    news.notify()
        except Exception as error:
            outcome = error
        with news:
            ending.append(outcome)
            news.notify()

    threading.Thread(target=run, daemon=True).start()
    while True:
        with news:
            news.wait_for(lambda: waiting or ending)
            if not waiting:
                break
            item = waiting.popleft()
        yield item
    if ending[0]:
        raise ending[0]
