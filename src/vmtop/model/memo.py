"""Avoids deriving topology again while it has not changed."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Memo(Generic[T]):
    """Caches a function's last result by the identity of its arguments. Topology that has not
    changed stays the same object."""

    def __init__(self, function: Callable[..., T]) -> None:
        self._function = function
        self._last: tuple[tuple[Any, ...], T] | None = None

    def __call__(self, *arguments: Any) -> T:
        last = self._last
        if last is None or any(a is not b for a, b in zip(arguments, last[0], strict=True)):
            last = self._last = arguments, self._function(*arguments)
        return last[1]
