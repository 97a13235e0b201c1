"""Keeps the latest entries, at a bounded size and rate however much the kernel logs."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from vmtop.sample.kernel_log import OTHER, LogEntry

MAX_ENTRIES = 200
REPEAT_NS = 60 * 10**9  # A message that comes again within this time only counts up its entry.
_NO_DIGITS = str.maketrans("", "", "0123456789")
_BUS_ADDRESS = re.compile(r"ata\d+|sd [\d:]+")  # Its disk is looked up only later.
_WORDING = 48  # Characters. Later ones tend to be addresses.


def _subject(entry: LogEntry) -> tuple[object, ...]:
    """Equal for messages that differ only in figures, such as a sector."""
    wording = (entry.text or entry.unknown_text).translate(_NO_DIGITS)[:_WORDING]
    if entry.kind == OTHER:
        return (wording,)
    device = address[0] if (address := _BUS_ADDRESS.match(entry.text)) else entry.device
    # Every name, or a repeat's text could have one that the anonymizer is not told of.
    process, links = (entry.pid, entry.task, entry.binary), (entry.link, entry.master)
    storage = device, entry.device_number, entry.array, entry.session, entry.server
    return entry.kind, wording, process, links, storage


class Entries:
    def __init__(self) -> None:
        self.by_number: dict[int, LogEntry] = {}  # Replaced, never changed.
        self._numbers = itertools.count()

    def add(self, new: Iterable[LogEntry], tie: Callable[[LogEntry], LogEntry]) -> None:
        """`tie` is called only for new entries that are kept."""
        entries = dict(self.by_number)
        latest = {_subject(entry): number for number, entry in entries.items()}
        kinds = Counter(entry.kind for entry in entries.values())
        for entry in new:
            number = latest.get(subject := _subject(entry), -1)
            if (first := entries.get(number)) and entry.time_ns - first.last_ns < REPEAT_NS:
                text, last_ns = entry.text, max(first.last_ns, entry.last_ns)
                entries[number] = replace(first, count=first.count + 1, last_ns=last_ns, text=text)
                continue
            latest[subject] = number = next(self._numbers)
            entries[number] = entry
            kinds[entry.kind] += 1
            if len(entries) > MAX_ENTRIES:  # A flood of one kind must not push out the others.
                kind = max(kinds, key=kinds.__getitem__)
                del entries[min((e.last_ns, n) for n, e in entries.items() if e.kind == kind)[1]]
                kinds[kind] -= 1
        self.by_number = {n: e if n in self.by_number else tie(e) for n, e in entries.items()}
