"""Parses one line of a trace, by its format rather than by the version of the tracer."""

import functools
import re
from datetime import UTC, datetime
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct

from vmtop.tracefile import reasons

MAX_LINE = 4096
MARK = "tracing_mark_write"
FTRACE, PERF, QEMU_LOG = "ftrace", "perf", "qemu"
NO_THREAD = 0

Time = float | int  # Seconds; or an integer of ticks, from a clock such as x86-tsc.
_Time = TypeVar("_Time", bound=Time | None)
_Time_co = TypeVar("_Time_co", bound=Time | None, covariant=True)

_FTRACE = re.compile(
    r"\s*(?P<task>\S.{0,127}?|)-(?P<tid>\d{1,10})\s+(?:\(\s*[\d-]+\)\s+)?"
    # The CPU and its flags, which `trace-cmd report -R` gives in hex, or the latency format's.
    # Kernels with the PREEMPT_RT patches have up to seven flags.
    r"(?:\[(?P<cpu>\d{1,5})\](?:-0x\w+\s+|\s*(?:[\w.]{4,7}\s+)?)"
    r"|(?P<short_cpu>\d{1,5})[a-zA-Z.][\w.]{2,6}\s+)"
    r"(?P<time>\d{1,20}(?:\.\d{1,9})?)(?P<us>us.?)?:\s+(?:\(\+-?\d+\)\s*)?"
    r"(?P<event>\w+):(?!\w+:)\s*(?P<text>.*)"  # SYSTEM:EVENT: is perf's.
)
_INSTANCE = re.compile(r"(\S+):\s+(.*)")
_PRINT = re.compile(rf"{MARK}:\s*|ip=.{{1,80}}? buf=")
_PERF = re.compile(
    r"(?P<head>.{0,128}?)(?<!\S)(?P<time>\d{1,12}\.\d{1,9}):\s+(?P<period>\d+\s+)?"
    r"(?P<event>[a-zA-Z]\S*):(?:\s+(?P<text>.*))?"
)
_UNTIMED_PERF = re.compile(
    r"(?P<head>.{0,128}?)(?<!\S)(?P<event>[a-z]\w+:\w+):(?:\s+(?P<text>.*))?"
)
# What `perf script -F` can put before the time: comm, pid/tid, cpu, misc and tod.
_PERF_HEAD = re.compile(
    r"(?P<task>.*?)(?: (?:-?\d+/)?(?P<tid>-?\d{1,10}))?(?: \[(?P<cpu>-?\d{1,5})\])?"
    r"(?: [KUHGg])?(?: \d{4}-\d\d-\d\d [\d:.]+)?"
)
_PERF_MODIFIERS = re.compile(r":[ukhIGHpPSDWe]+$")
_QEMU_EVENT = r"(?P<event>[a-z]\w*_\w+)(?: (?P<text>.*))?"
_QEMU = re.compile(
    r"(?:(?P<tid>\d{1,10})@(?P<time>\d{1,12}\.\d{1,9}):|(?P<iso>\d{4}-\d\d-\d\dT[\d:.]{8,18})Z )"
    + _QEMU_EVENT
)
_UNTIMED_QEMU = re.compile(_QEMU_EVENT)

_LOST = re.compile(
    r"CPU:\s*\d+ \[(?:LOST )?(?:(\d{1,18}) )?EVENTS(?: DROPPED)?\]"
    r"|PERF_RECORD_LOST lost (\d{1,18})"
)
_OVERWRITTEN = re.compile(r"#.*(?:entries-written: | us, #)(\d{1,18})/(\d{1,18})")
_NO_EVENT = re.compile(
    "|".join(
        (
            r"\s*(#|$)",
            r"(\S+: +)?(cpus=\d|version = \d|CPU \d+ is empty)",  # trace-cmd's header.
            r"\s*=> |.*: +<(user )?stack trace ?>",  # The kernel's stacks.
            r"\s+[0-9a-f]{1,16}( \S.* \(.*\)| \S+)?\s*$",  # perf's call chains.
            r"(.* )?PERF_RECORD_[A-Z]",
            r"\d{4}-\d\d-\d\d [\d:.]+[+-]\d{4}: ",  # libvirt's lines in a domain's log,
            r"[A-Z][A-Z_]+=\S|/\S+ \\\s*$|-[a-zA-Z][\w-]*( |\s*$)",  # and QEMU's command there.
            r"(\S+Z (\S+ )?)?(\S*/)?(qemu[\w.-]*|kvm): |char device redirected",  # QEMU's messages.
        )
    )
)
_STACKS = ("kernel_stack", "user_stack")

BLOCK_REQUEST = re.compile(
    r"(?P<device>\d+,\d+) (?P<flags>\w+) (?:\d+ (?=\())?(?:\([^)]*\) )?"
    r"(?P<sector>\d{1,20}) \+ (?P<sectors>\d{1,10})"
)
_FIELD = re.compile(r"(?<!\w)(\w+)=(?:0x([0-9a-f]{1,16})|(-?\d{1,20}))\b")
_MINOR_BITS = 20


class Line(Struct, Generic[_Time_co], frozen=True, gc=False):
    time: _Time_co
    cpu: int | None
    tid: int
    task: str
    event: str
    text: str
    tracer: str = FTRACE
    instance: str = ""  # The buffer or the file, where trace-cmd prints several.


AnyLine = Line[Time | None]


class BlockRequest(NamedTuple):
    device: str
    sector: int
    sectors: int


def parse_line(text: str) -> Line[Time] | None:
    """An event that has a timestamp."""
    text = text[:MAX_LINE].rstrip()
    if match := _FTRACE.fullmatch(text):
        return _ftrace_line(match)
    if match := _QEMU.fullmatch(text):
        try:
            iso = match["iso"] and datetime.fromisoformat(match["iso"]).replace(tzinfo=UTC)
        except ValueError:
            return None
        seconds = iso.timestamp() if iso else float(match["time"])
        tid = int(match["tid"] or NO_THREAD)
        return Line(seconds, None, tid, "qemu", match["event"], match["text"] or "", QEMU_LOG)
    if (match := _PERF.fullmatch(text)) and (match["period"] or ":" in match["event"]):
        return _perf_line(float(match["time"]), match)
    return None


def parse_untimed(text: str) -> Line[None] | None:
    """What may be an event without a timestamp. Other text can have the same shape."""
    text = text[:MAX_LINE].rstrip()
    if match := _UNTIMED_PERF.fullmatch(text):
        return _perf_line(None, match)
    if match := _UNTIMED_QEMU.fullmatch(text):
        return Line(None, None, NO_THREAD, "qemu", match["event"], match["text"] or "", QEMU_LOG)
    return None


def _ftrace_line(match: re.Match[str]) -> Line[Time] | None:
    task, tid, cpu, short_cpu, stamp, in_us, event, text = match.groups()
    if event in _STACKS:
        return None
    if event == "print" and (prefix := _PRINT.match(text)):  # As trace-cmd writes a marker.
        event, text = MARK, text[prefix.end() :]
    instance = ""
    # A task's name may hold ": " too, but is never this long.
    if len(task) > (8 if short_cpu else 15) and (named := _INSTANCE.fullmatch(task)):
        instance, task = named.groups()
    time = float(stamp) / 1e6 if in_us else float(stamp) if "." in stamp else int(stamp)
    return Line(time, int(cpu or short_cpu), int(tid), task, event, text, FTRACE, instance)


def _perf_line(time: _Time, match: re.Match[str]) -> Line[_Time]:
    cpu, tid, task = _perf_head(match["head"])
    return Line(time, cpu, tid, task, _perf_event(match["event"]), match["text"] or "", PERF)


@functools.lru_cache(4096)
def _perf_head(head: str) -> tuple[int | None, int, str]:
    match = _PERF_HEAD.fullmatch("".join(f" {word}" for word in head.split()))
    assert match, "every part is optional"
    cpu, tid = int(match["cpu"] or -1), int(match["tid"] or -1)  # perf's own "unknown" is -1.
    return None if cpu < 0 else cpu, NO_THREAD if tid < 0 else tid, match["task"].strip()


@functools.lru_cache(4096)
def _perf_event(name: str) -> str:
    return _PERF_MODIFIERS.sub("", name).rpartition(":")[2]


def lost_in(text: str) -> int | None:
    """The events that a line reports as lost or overwritten, if it is such a report."""
    if text.startswith("##### CPU "):  # A wrapped buffer starts here. The header has the count.
        return 0
    if match := _OVERWRITTEN.match(text):
        return max(int(match[2]) - int(match[1]), 0)
    match = _LOST.search(text)
    return int(match[1] or match[2] or 1) if match else None


def is_no_event(text: str) -> bool:
    """Whether this is something that the tools are known to print between events."""
    return bool(_NO_EVENT.match(text))


def raw_fields(text: str) -> dict[str, int]:
    """The numbers of an event that is printed as NAME=VALUE, without its format."""
    if "=" not in text:
        return {}
    found = _FIELD.findall(text)
    # The first of a name counts: a task's name, which comes later, can hold anything.
    return {name: int(hexed, 16) if hexed else int(plain) for name, hexed, plain in found[::-1]}


def exit_reason(line: AnyLine) -> str:
    return _exit_reason(line.event, line.text)


@functools.lru_cache(1)  # An exit is counted, and then paired.
def _exit_reason(event: str, text: str) -> str:
    name = reasons.exit_to_kvm if event == "kvm_exit" else reasons.exit_to_userspace
    return name(text, raw_fields(text))


def block_request(line: AnyLine) -> BlockRequest | None:
    if match := BLOCK_REQUEST.match(line.text):
        device = match["device"].replace(",", ":")
        return BlockRequest(device, int(match["sector"]), int(match["sectors"]))
    match raw_fields(line.text):
        case {"dev": number, "sector": sector, "nr_sector": sectors}:
            major, minor = divmod(number, 1 << _MINOR_BITS)
            return BlockRequest(f"{major}:{minor}", sector, sectors)
    return None
