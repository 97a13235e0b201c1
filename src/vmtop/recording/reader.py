"""Decodes the samples of a tape."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec

from vmtop.recording.codec import Decoder, Unreadable
from vmtop.recording.format import LEAD_IN
from vmtop.recording.tape import Cursor, Loss, Tape
from vmtop.sample.core import Sample
from vmtop.sample.tree import Inflater, Tree


class Entry(NamedTuple):
    time_us: int
    lead_in: bool
    tree: Tree
    sample: Sample


class Reader:
    """Gives the samples from `from_us` on."""

    def __init__(
        self, tape: Tape, from_us: int = 0, on_loss: Callable[[Loss], None] = lambda _: None
    ) -> None:
        self.cursor, self._from_us, self._on_loss = Cursor(tape, from_us), from_us, on_loss
        self._decoder, self._inflate = Decoder(), Inflater()
        self._failing, self._good_us = False, 0

    def read(self) -> Iterator[Entry]:
        for item in self.cursor.read():
            if isinstance(item, Loss):
                self._on_loss(item)
            elif item.is_sample:
                try:
                    tree = self._decoder.decode(item)
                    sample = self._inflate(tree) if item.time_us >= self._from_us else None
                except (Unreadable, msgspec.ValidationError, RecursionError) as error:
                    if not self._failing:
                        self._on_loss(Loss(self._good_us, f"a sample is unreadable ({error})"))
                    self._failing = True
                    continue
                self._failing, self._good_us = False, item.time_us
                if sample:
                    yield Entry(item.time_us, bool(item.flags & LEAD_IN), tree, sample)
