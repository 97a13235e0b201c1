"""Pairs the start and end events of VM exits, block requests and QEMU requests."""

from collections.abc import Hashable
from typing import NamedTuple

from vmtop.tracefile.parse import BLOCK_REQUEST, MARK, exit_reason
from vmtop.tracefile.reader import Event

EXIT, REQUEST, QEMU = "exit", "request", "qemu"
MAX_PENDING = 200_000
_QEMU_STARTS = ("virtio_blk_handle_read", "virtio_blk_handle_write")


class Pair(NamedTuple):
    kind: str
    name: str  # The reason, the device, or QEMU's event.
    start: Event
    length: float | int


def qemu_event(event: Event) -> tuple[str, str] | None:
    """The name and arguments of an event from QEMU's log backend or ftrace backend."""
    line = event.line
    if line.cpu is None:
        return line.event, line.text
    name, _, text = line.text.partition(" ")
    return (name, text) if line.event == MARK and name else None


class Pairer:
    def __init__(self) -> None:
        self._pending: dict[Hashable, tuple[str, Event] | None] = {}

    def forget(self) -> None:
        """Drop pending starts: after lost events, an end could be paired with the wrong one."""
        self._pending.clear()

    def take(self, event: Event) -> Pair | None:
        line, side = event.line, event.side
        if line.event in ("kvm_exit", "kvm_entry"):
            reason = exit_reason(line) if line.event == "kvm_exit" else None
            return self._match((EXIT, side, line.tid), reason, event)
        if line.event in ("block_rq_issue", "block_rq_complete"):
            match = BLOCK_REQUEST.match(line.text)
            if not (match and int(match["sectors"])):  # A flush has no sector to pair it by.
                return None
            key: tuple[object, ...] = (REQUEST, side, match["device"], match["sector"])
            if line.event == "block_rq_complete":
                return self._match(key, None, event)
            if key in self._pending:  # Two requests for one sector are ambiguous.
                self._pending[key] = None
                return None
            return self._match(key, match["device"].replace(",", ":"), event)
        name, text = qemu_event(event) or ("", "")
        if name in _QEMU_STARTS or name == "virtio_blk_rw_complete":
            key = (QEMU, side, *text.split()[1:4:2])  # The device's address and the request's.
            return self._match(key, "virtio-blk" if name in _QEMU_STARTS else None, event)
        return None

    def _match(self, key: tuple[object, ...], name: str | None, event: Event) -> Pair | None:
        """An event with a `name` starts a pair. One without completes it."""
        if name is not None:
            if len(self._pending) > MAX_PENDING:
                self.forget()
            self._pending[key] = name, event
        elif (began := self._pending.pop(key, None)) and event.time >= began[1].time:
            return Pair(str(key[0]), *began, event.time - began[1].time)
        return None
