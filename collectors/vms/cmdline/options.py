"""QEMU's option syntax."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

Option = dict[str, str]

_PART = re.compile(r"(?:[^,]|,,)+")
_SIZE = re.compile(r"(\d{1,20}(?:\.\d+)?)([bkmgt]?)", re.IGNORECASE)


class CommandLine:
    def __init__(self, argv: Sequence[str]) -> None:
        self._positions: dict[str, list[int]] = {}
        self._parsed: dict[tuple[tuple[str, ...], str], list[Option]] = {}
        # VMMs other than QEMU also accept the form --id=web.
        self._argv = [p for w in argv for p in (w.split("=", 1) if w.startswith("--") else [w])]
        for position, word in enumerate(self._argv):
            if position and word.startswith("-"):
                self._positions.setdefault(word.lstrip("-"), []).append(position)

    def has(self, *flags: str) -> bool:
        return any(flag in self._positions for flag in flags)

    def values(self, *flags: str) -> list[str]:
        positions = sorted(position for flag in flags for position in self._positions.get(flag, ()))
        return [
            self._argv[position + 1] for position in positions if position + 1 < len(self._argv)
        ]

    def lists(self, flag: str) -> Iterator[str]:
        """Yields the values of a flag that takes all words up to the next flag."""
        for position in self._positions.get(flag, ()):
            yield from itertools.takewhile(lambda word: word[:1] != "-", self._argv[position + 1 :])

    def each(self, *flags: str, implied: str = "") -> list[Option]:
        if (flags, implied) not in self._parsed:
            self._parsed[flags, implied] = [parse_option(v, implied) for v in self.values(*flags)]
        return list(self._parsed[flags, implied])

    def by_id(self, flag: str, implied: str) -> dict[str, Option]:
        return {each["id"]: each for each in self.each(flag, implied=implied) if "id" in each}

    def merged(self, *flags: str, implied: str = "") -> Option:
        """For options that may be given more than once: the last value of a key wins."""
        return {k: v for option in self.each(*flags, implied=implied) for k, v in option.items()}


def parse_option(text: str, implied: str = "") -> Option:
    """`implied` is the key of a leading value that has none. JSON is flattened to dotted keys."""
    if text.startswith("{"):
        try:
            return dict(_flatten("", json.loads(text)))
        except (ValueError, RecursionError):
            pass
    option = {}
    for position, part in enumerate(_PART.findall(text)):
        key, equals, value = part.replace(",,", ",").partition("=")
        if equals:
            option[key] = value
        elif position == 0 and implied:
            option[implied] = key
        else:
            option[key] = "on"
    return option


def _flatten(prefix: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flatten(f"{prefix}.{key}" if prefix else key, inner)
    elif isinstance(value, list):
        yield from _flatten(prefix, {str(index): inner for index, inner in enumerate(value)})
    elif value is None:
        yield prefix, ""
    elif isinstance(value, bool):
        yield prefix, "on" if value else "off"
    else:
        # JSON can encode NULs and lone surrogates, which no argument or path can hold.
        yield prefix, str(value).encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def options_under(option: Option, key: str) -> Option:
    """The options of a nested object: `file.driver` is `driver` under `file`."""
    prefix = f"{key}."
    return {k.removeprefix(prefix): v for k, v in option.items() if k.startswith(prefix)}


def is_on(value: str | None) -> bool:
    return value in ("on", "yes", "true", "y")


def parse_count(text: str) -> int | None:
    """Parses a number with an optional binary suffix, such as 10M."""
    return parse_memory(text + "b" if text[-1:].isdigit() else text)


def parse_memory(text: str) -> int | None:
    """Returns bytes. A bare number is MiB."""
    match = _SIZE.fullmatch(text)
    if match is None:
        return None
    size = int(float(match[1]) * (1 << 10 * "bkmgt".index(match[2].lower() or "m")))
    return size if size < 2**63 else None
