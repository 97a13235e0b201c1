"""Finds known names in free text. Adding a name, or searching, takes no longer for many names."""

import bisect
import os
import re
from typing import NamedTuple

from vmtop.sample import names

LUN = re.compile(r"\d{1,3}")
_ESCAPED_DASH = r"\x2d"  # As systemd writes it in a unit's name.
_START = re.compile(rf"(?:(?<![^\W_])|(?<={re.escape(_ESCAPED_DASH)}))(?=.)", re.DOTALL | re.I)
_END = re.compile(r"(?![^\W_])")
_ALIAS_IN_A_DOMAIN = "anon"


class Found(NamedTuple):
    start: int
    end: int
    alias: str


class Spellings:
    """The ways in which names are written, whatever their case, with their aliases."""

    def __init__(self) -> None:
        self._aliases: dict[str, str] = {}
        self._of_vms: set[str] = set()  # If a VM shares a spelling, the text means the VM.
        self._lengths: dict[str, list[int]] = {}  # By the first character, in ascending order.
        self._domains: set[str] = set()
        self._in_a_domain: re.Pattern[str] | None = None

    def add(self, what: str, name: str, alias: str) -> None:
        short = os.path.basename(name)
        if what == names.HOST:
            short, _, domain = name.partition(".")
            if "." in domain and domain not in self._domains:
                self._domains.add(domain)
                self._in_a_domain = None
        short = "" if LUN.fullmatch(short) else short
        for spelling in (short or name, name, name.replace("-", _ESCAPED_DASH)):
            key = spelling.casefold()
            if what == names.VM:
                self._of_vms.add(key)
            if what == names.VM or key not in self._of_vms:
                self._aliases[key] = alias
            lengths = self._lengths.setdefault(key[0], [])
            for length in {len(spelling), len(key)}.difference(lengths):
                bisect.insort(lengths, length)

    def search(self, text: str, position: int) -> Found | None:
        """The first name that is made of whole words; of several at one place, the longest."""
        for start in (match.start() for match in _START.finditer(text, position)):
            if match := self._match_domain(text, start):
                alias = self._aliases.get(match[0].casefold(), _ALIAS_IN_A_DOMAIN)
                return Found(start, match.end(), alias)
            for length in reversed(self._lengths.get(text[start].casefold()[0], ())):
                end = start + length
                known = self._aliases.get(text[start:end].casefold())
                if known and end <= len(text) and _END.match(text, end):
                    return Found(start, end, known)
        return None

    def _match_domain(self, text: str, start: int) -> re.Match[str] | None:
        if not self._domains:
            return None
        if self._in_a_domain is None:
            domains = "|".join(map(re.escape, sorted(self._domains, key=len, reverse=True)))
            pattern = rf"(?:[\w-]{{1,63}}\.){{0,8}}(?:{domains}){_END.pattern}"
            self._in_a_domain = re.compile(pattern, re.IGNORECASE)
        return self._in_a_domain.match(text, start)
