"""Compiles parts into modules. Only fds hold their programs, so they end with the agent."""

import contextlib
import functools
import os
import re
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vmtop.collectors.base import RUN_AS_ROOT, Unavailable, in_thread
from vmtop.collectors.system import kernelfs, perf_events
from vmtop.collectors.system.hostfs import HostFs, read_bytes, read_link
from vmtop.collectors.tracing.bpf import bcc, formats, kernel, tallies
from vmtop.collectors.tracing.bpf.room import Room, cpus
from vmtop.collectors.tracing.bpf.tallies import Counter, Setting, Tally
from vmtop.sample.core import DENIED, MISSING

UPROBE, TRACEPOINT, TIMER, RAW = 2, 5, 7, 17  # The kernel's types of program.
BTF = "/sys/kernel/btf/vmlinux"
TIMER_HZ = 97  # A prime, to avoid running in lockstep with other timers.
_PROGRAMS = Path(__file__).with_name("programs")
_FIRST_PID_NAMESPACE = "pid:[4026531836]"
_OWN_MAPS = ("tallies", "settings", "counters")  # Each part has these, from part.c.


@dataclass(frozen=True)
class Hook:
    program: str
    kind: int
    event: str = ""  # GROUP/NAME of a tracepoint, or the symbol of a uprobe.
    fields: tuple[str, ...] = ()  # The tracepoint's fields that the program reads.

    def exists(self, tracefs: str) -> bool:
        """Whether the kernel has the tracepoint and its fields. True for other kinds of hook."""
        if self.kind not in (TRACEPOINT, RAW):
            return True
        text = formats.read_format(tracefs, self.event)
        return bool(text) and formats.field_names(text) >= set(self.fields)


@dataclass(frozen=True)
class Part:
    """The programs in programs/NAME.c, which work or fail together."""

    name: str
    hooks: tuple[Hook, ...]
    sizes: Callable[[Room], dict[str, int]]  # The entries of each hash map, "tallies" among them.
    defines: Mapping[str, int] = field(default_factory=dict)
    structs: tuple[str, ...] = ()  # Kernel structs whose layout the programs need.

    def c_name(self, map_name: str) -> str:
        return f"{self.name}_{map_name}" if map_name in _OWN_MAPS else map_name


class Links:
    """Fds that are closed, newest first, on request or once nothing refers to them."""

    def __init__(self, fds: Sequence[int] = ()) -> None:
        self.fds = list(fds)

    def close(self) -> None:
        while self.fds:
            os.close(self.fds.pop())

    __del__ = close

    def close_together(self) -> None:
        """Closing one waits for RCU grace periods, while the other programs would still run."""
        fds, self.fds = self.fds, []
        threads = [threading.Thread(target=os.close, args=[fd], daemon=True) for fd in fds]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()


def find_tracefs(fs: HostFs) -> str:
    """Raises Unavailable if BPF cannot work here, so that nothing is compiled in vain."""
    if os.geteuid():
        raise Unavailable(DENIED, "BPF needs root", RUN_AS_ROOT)
    tracefs = kernelfs.locate(fs, "tracefs", "/kernel/tracing")
    if read_link(f"{fs.proc}/1/ns/pid") not in (_FIRST_PID_NAMESPACE, None):
        fix = "run the container with the host's pids"
        raise Unavailable(MISSING, "the kernel's pids are not those of this /proc", fix)
    return tracefs


class Module:
    """One part, compiled and loaded. `attach` blocks."""

    def __init__(
        self, part: Part, job: "_Job", answer: dict[str, Any], fds: dict[str, int]
    ) -> None:
        self.part, self.sizes = part, part.sizes(job.room)
        self._tracefs, self._pid, self._hooks = job.tracefs, job.pid, job.hooks
        self._offsets: dict[str, int] = answer["offsets"]
        programs = [hook.program for hook in part.hooks]
        names = [*programs, *map(part.c_name, (*_OWN_MAPS, *self.sizes))]
        self._fds = {name: fds[name] for name in names if name in fds}
        self._own = Links(list(self._fds.values()))
        self.refused: dict[str, str] = {n: e for n, e in answer["refused"].items() if n in programs}
        self._refused_puts = set[str]()
        self._tallies = self.map("tallies", tallies.KEY, tallies.VALUE)
        self._settings = self.map("settings", "I", "Q")
        counters = self.map("counters", "I", f"{len(cpus('possible'))}Q")
        self._counters = [counters.reader_of(slot) for slot in range(tallies.SLOTS)]
        self._overflows = dict.fromkeys(self.sizes, 0)

    def format_of(self, hook: Hook) -> str:
        return formats.read_format(self._tracefs, hook.event)

    def has(self, hook: Hook) -> bool:
        found = hook.event in self._offsets if hook.kind == UPROBE else hook in self._hooks
        return found and hook.program in self._fds

    def map(self, name: str, key: str, value: str) -> kernel.Map:
        fd = self._fds[self.part.c_name(name)]
        # A reference to `self` would make a cycle, which keeps the maps until a collection.
        return kernel.Map(fd, key, value, functools.partial(self._refused_puts.add, name))

    def set(self, setting: Setting, value: int) -> None:
        self._settings.put(setting, value)

    def count(self, counter: int) -> int:
        return sum(self._counters[counter]())

    def take(self) -> list[Tally]:
        return tallies.take_tallies(self._tallies)

    def overflowed(self) -> str:
        """Describe the maps that have refused an entry since the last call, if any."""
        before = self._overflows
        self._overflows = {name: self.count(i) for i, name in enumerate(before, len(Counter))}
        full = [n for n in before if before[n] != self._overflows[n] or n in self._refused_puts]
        self._refused_puts.clear()
        return " and ".join(f"the map of {n} was full at {self.sizes[n]:,} entries" for n in full)

    def refusal(self) -> str:
        """Describe the programs that the kernel's verifier has refused, if any."""
        named = [f"{program} ({why})" for program, why in self.refused.items()]
        return f"the kernel refuses {', '.join(named)}" if named else ""

    def attach(self) -> Links:
        """Attach the hooks that the kernel supports, until the result is closed."""
        links = Links()
        try:
            for hook in filter(self.has, self.part.hooks):
                program = self._fds[hook.program]
                if hook.kind == RAW:
                    links.fds.append(kernel.attach_raw(program, hook.event.partition("/")[2]))
                    continue
                for fd in self._open_events(hook):
                    links.fds.append(fd)
                    perf_events.run_program(fd, program)
                    if hook.kind != TRACEPOINT:  # A disabled one still runs it, at less cost.
                        perf_events.enable(fd)
        except OSError:
            links.close()
            raise
        return links

    @contextlib.asynccontextmanager
    async def attached(self) -> AsyncIterator[None]:
        links = await in_thread(self.attach)
        try:
            yield
        finally:
            await in_thread(links.close)

    def _open_events(self, hook: Hook) -> Iterator[int]:
        online = cpus("online")
        if hook.kind == TRACEPOINT:
            number = int(read_bytes(f"{self._tracefs}/events/{hook.event}/id"))
            yield perf_events.open_event(perf_events.TRACEPOINT, number, cpu=online[0], on=False)
        elif hook.kind == UPROBE:
            yield perf_events.open_uprobe(self._pid, self._offsets[hook.event])
        else:
            yield from (perf_events.open_timer(cpu, TIMER_HZ) for cpu in online)


class _Job:
    """What the child needs to compile some parts as one unit."""

    def __init__(self, tracefs: str, parts: Sequence[Part], room: Room, pid: int) -> None:
        self.tracefs, self.room, self.pid, self._parts = tracefs, room, pid, parts
        self._wanted = [hook for part in parts for hook in part.hooks]
        self.hooks = [hook for hook in self._wanted if hook.exists(tracefs)]

    def as_json(self) -> dict[str, Any]:
        maps = [p.c_name(name) for p in self._parts for name in (*_OWN_MAPS, *p.sizes(self.room))]
        return {
            "text": "".join(self._sources()),
            "flags": [f"-D{name}={value}" for name, value in self._defines().items()],
            "btf": BTF,
            "structs": [name for part in self._parts for name in part.structs],
            "programs": {hook.program: hook.kind for hook in self.hooks},
            "maps": list(dict.fromkeys(maps)),
            "file": f"/proc/{self.pid}/exe",
            "symbols": [hook.event for hook in self.hooks if hook.kind == UPROBE],
        }

    def _sources(self) -> Iterator[str]:
        for event in dict.fromkeys(hook.event for hook in self._wanted if hook.fields):
            fields = [name for hook in self._wanted if hook.event == event for name in hook.fields]
            yield formats.as_struct(event, formats.read_format(self.tracefs, event), fields)
        yield (_PROGRAMS / "common.c").read_text()
        for part in self._parts:
            yield (_PROGRAMS / "part.c").read_text().replace("PART", part.name)
            yield (_PROGRAMS / f"{part.name}.c").read_text()

    def _defines(self) -> dict[str, int]:
        major, minor = map(int, re.findall(r"\d+", os.uname().release)[:2])
        defines = tallies.defines(tallies.Kind, Setting, Counter) | {
            "LINUX_VERSION_CODE": major << 16 | minor << 8,
            "PAGE_SIZE": os.sysconf("SC_PAGE_SIZE"),
            "SLOTS": tallies.SLOTS,
        }
        for part in self._parts:
            defines |= part.defines
            for counter, (name, size) in enumerate(part.sizes(self.room).items(), len(Counter)):
                defines |= {f"SIZE_{part.c_name(name)}": size, f"FULL_{part.c_name(name)}": counter}
        return defines


def load(tracefs: str, parts: Sequence[Part], room: Room, pid: int = 0) -> list[Module]:
    """Compile the parts in one run of bcc. This blocks. `pid` is the target process of uprobes."""
    job = _Job(tracefs, parts, room, pid)
    answer, fds = bcc.run(job.as_json())
    by_name = dict(zip(answer["fds"], fds, strict=True))
    return [Module(part, job, answer, by_name) for part in parts]


def load_each(tracefs: str, parts: Sequence[Part], room: Room) -> dict[str, Module | Unavailable]:
    """As `load`, but if the parts do not compile together, find out which of them do alone."""
    try:
        return {module.part.name: module for module in load(tracefs, parts, room)}
    except bcc.Failed as error:
        if len(parts) == 1:
            return {parts[0].name: error.with_traceback(None)}
    return {part.name: load_each(tracefs, [part], room)[part.name] for part in parts}
