"""Pairs the start and end events of VM exits, block requests and QEMU requests."""

import re
from collections.abc import Hashable

from msgspec import Struct

from vmtop.sample.exits import WFE
from vmtop.tracefile import parse
from vmtop.tracefile.parse import AnyLine, Time
from vmtop.tracefile.reader import Event

EXIT, REQUEST, QEMU = "exit", "request", "qemu"
WFX = "WFx"
MAX_PENDING = 200_000
_BLOCK_EVENTS = ("block_rq_issue", "block_rq_requeue", "block_rq_complete")
_QEMU_STARTS = ("virtio_blk_handle_read", "virtio_blk_handle_write")
_QEMU_REQUEST = re.compile(r"(?:vdev \S+ )?req \S+")  # Before QEMU 2.10 there is no device.
_VCPU_ID, _VCPU_NAME = re.compile(r"\bvcpu (\d+)"), re.compile(r"CPU (\d+)/KVM")
_WFE = re.compile(r"executed wfe|is_wfe=(0x)?1")


class Pair(Struct, frozen=True, gc=False):
    kind: str
    name: str  # The reason, the device, or QEMU's event.
    start: Event
    length: Time | None


def qemu_event(line: AnyLine) -> tuple[str, str] | None:
    """The name and arguments of an event from QEMU's log backend or ftrace backend."""
    if line.tracer == parse.QEMU_LOG:
        return line.event, line.text
    if line.event != parse.MARK:
        return None
    name, _, text = line.text.partition(" ")
    return (name, text) if name else None


def is_wfe(line: AnyLine) -> bool:
    """Whether an event says that its thread's WFx exit was a spin, and not a halt."""
    return line.event in ("kvm_wfx_arm64", "kvm_wfx") and bool(_WFE.search(line.text))


class Pairer:
    def __init__(self) -> None:
        self._pending: dict[Hashable, tuple[str, Event] | None] = {}
        self._vcpus: dict[Hashable, str] = {}
        self.tells_vcpus_apart = True
        self.unreadable_requests = 0

    def take(self, event: Event) -> Pair | None:
        if event.follows_loss:  # An end could now be paired with the wrong start.
            self._pending.clear()
        line = event.line
        if line.event in ("kvm_exit", "kvm_entry") or is_wfe(line):
            return self._exit(event)
        if line.event in _BLOCK_EVENTS:
            return self._request(event)
        name, text = qemu_event(line) or ("", "")
        is_start = name in _QEMU_STARTS
        if (is_start or name == "virtio_blk_rw_complete") and (found := _QEMU_REQUEST.match(text)):
            key = QEMU, event.side, line.instance, found[0]
            return self._match(key, "virtio-blk" if is_start else None, event)
        return None

    def _exit(self, event: Event) -> Pair | None:
        line = event.line
        key = EXIT, event.side, line.instance, line.tid
        if line.tracer == parse.PERF and not self._is_one_vcpu(line):
            self.tells_vcpus_apart = False
        if not self.tells_vcpus_apart:
            return None
        if line.event == "kvm_exit":
            return self._match(key, parse.exit_reason(line), event)
        if line.event == "kvm_entry":
            return self._match(key, None, event)
        if (began := self._pending.get(key)) and began[0] == WFX:
            self._pending[key] = WFE, began[1]
        return None

    def _is_one_vcpu(self, line: AnyLine) -> bool:
        """perf script may print no thread id, or the process's id in its place."""
        for found in filter(None, (_VCPU_ID.search(line.text), _VCPU_NAME.match(line.task))):
            if self._vcpus.setdefault((line.tid, found.re), found[1]) != found[1]:
                return False
        return line.tid != parse.NO_THREAD

    def _request(self, event: Event) -> Pair | None:
        line = event.line
        if not (request := parse.block_request(line)):
            self.unreadable_requests += 1
        if not (request and request.sectors):  # A flush has no sector to pair it by.
            return None
        key = REQUEST, event.side, line.instance, request.device, request.sector
        if line.event == "block_rq_complete":
            return self._match(key, None, event)
        if line.event == "block_rq_requeue":  # It will be issued again.
            if self._pending.get(key):
                del self._pending[key]
        elif key in self._pending:  # Two requests for one sector are ambiguous.
            self._pending[key] = None
        else:
            self._match(key, request.device, event)
        return None

    def _match(self, key: tuple[object, ...], name: str | None, event: Event) -> Pair | None:
        """An event with a `name` starts a pair. One without completes it."""
        if name is not None:
            if len(self._pending) > MAX_PENDING:
                self._pending.clear()
            self._pending[key] = name, event
        elif began := self._pending.pop(key, None):
            length = elapsed(began[1], event)
            if length is None or length >= 0:
                return Pair(str(key[0]), *began, length)
        return None


def elapsed(start: Event, end: Event) -> Time | None:
    if start.time is None or end.time is None or type(start.time) is not type(end.time):
        return None
    # A float holds the seconds since 1970 to only a quarter of a microsecond.
    return round(end.time - start.time, 6 if end.line.tracer == parse.QEMU_LOG else 9)
