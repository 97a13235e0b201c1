"""Parsers for the kernel's memory counters: PSI, and files with a name and a number per line."""

import re

from vmtop.collectors.vms.page_sample import PAGE_BYTES

_PSI = re.compile(r"(?m)^(some|full) .*total=(\d{1,19})$")


def parse_pressure(text: str | None) -> tuple[int | None, int | None]:
    """The totals of `some` and `full`, in microseconds."""
    totals = {kind: int(total) for kind, total in _PSI.findall(text or "")}
    return totals.get("some"), totals.get("full")


class Counters:
    """Picks a few lines from vmstat, memory.stat and the like, which have up to 200."""

    def __init__(self, *names: str) -> None:
        self._pattern = re.compile(rf"\n({'|'.join(names)}):?[ \t]+(\d{{1,19}})\b")

    def parse(self, text: str | None) -> dict[str, int]:
        return {name: int(value) for name, value in self._pattern.findall(f"\n{text or ''}")}


def in_bytes(pages: int | None) -> int | None:
    return None if pages is None else pages * PAGE_BYTES % 2**64


def rise(before: int | None, after: int | None) -> int:
    return 0 if before is None or after is None else after - before
