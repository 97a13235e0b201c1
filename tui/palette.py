"""The command palette's search: views, VMs, addresses, stores and actions."""

from collections.abc import Iterator
from functools import partial

from textual.command import DiscoveryHit, Hit, Hits, Provider
from textual.content import Content

from vmtop.tui.screens.table_screen import Command, TableScreen

MAX_HITS = 50


def _closeness(words: list[str], name: str) -> int:
    """A whole word beats the start of one, so that 10.0.0.1 is found before 10.0.0.12."""
    parts = name.casefold().replace(",", "").split()
    return sum((word in parts) + any(part.startswith(word) for part in parts) for word in words)


class Commands(Provider):
    """Names come from outside, so they are matched as plain words and never read as markup."""

    def _commands(self) -> Iterator[Command]:
        if isinstance(screen := self.screen, TableScreen):
            for name, run in screen.commands():
                yield Command(name, partial(screen.perform, run))

    async def discover(self) -> Hits:
        for name, run in self._commands():
            if name.startswith("View"):
                yield DiscoveryHit(Content(name), run, name)

    async def search(self, query: str) -> Hits:
        words = query.casefold().split()
        found = [each for each in self._commands() if all(w in each.name.casefold() for w in words)]
        found.sort(key=lambda each: -_closeness(words, each.name))
        for rank, (name, run) in enumerate(found[:MAX_HITS]):
            yield Hit(1 - rank / MAX_HITS, Content(name), run, name)
