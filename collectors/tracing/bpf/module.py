"""A compiled set of programs. Only fds hold them, so they are freed when the agent exits."""

import contextlib
import os
import re
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vmtop.collectors.base import RUN_AS_ROOT, Unavailable, in_thread
from vmtop.collectors.system import kernelfs, perf_events
from vmtop.collectors.system.hostfs import HostFs, cpu_list, read_bytes, read_link, read_text
from vmtop.collectors.tracing.bpf import bcc, formats, kernel, tallies
from vmtop.collectors.tracing.bpf.tallies import Counter, Setting, Tally
from vmtop.sample.core import DENIED, MISSING

UPROBE, TRACEPOINT, TIMER, RAW = 2, 5, 7, 17  # The kernel's types of program.
BTF = "/sys/kernel/btf/vmlinux"
TIMER_HZ = 97  # A prime, to avoid running in lockstep with other timers.
_PROGRAMS = Path(__file__).with_name("programs")
_FIRST_PID_NAMESPACE = "pid:[4026531836]"


@dataclass(frozen=True)
class Hook:
    program: str
    kind: int
    event: str = ""  # GROUP/NAME of a tracepoint, or the symbol of a uprobe.
    fields: tuple[str, ...] = ()  # The tracepoint's fields that the program reads.


@dataclass(frozen=True)
class Part:
    file: str
    hooks: tuple[Hook, ...]
    maps: tuple[str, ...] = ()
    defines: Mapping[str, int] = field(default_factory=dict)
    structs: tuple[str, ...] = ()  # Kernel structs whose layout the programs need.


class Links:
    """Fds that are closed, newest first, on request or once nothing refers to them."""

    def __init__(self, fds: Sequence[int] = ()) -> None:
        self.fds = list(fds)

    def close(self) -> None:
        while self.fds:
            os.close(self.fds.pop())

    __del__ = close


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
    """The constructor and `attach` both block. `pid` is the target process of uprobes."""

    def __init__(self, tracefs: str, parts: Sequence[Part], pid: int = 0) -> None:
        self._tracefs, self._pid = tracefs, pid
        hooks = [hook for part in parts for hook in part.hooks]
        self.formats = {
            hook.event: formats.read_format(tracefs, hook.event) or ""
            for hook in hooks
            if hook.kind in (TRACEPOINT, RAW)
        }
        reading = [hook for hook in hooks if hook.fields]
        structs = [formats.as_struct(h.event, self.formats[h.event], h.fields) for h in reading]
        files = [(_PROGRAMS / name).read_text() for name in ("common.c", *(p.file for p in parts))]
        answer, fds = bcc.run(
            {
                "text": "".join([*dict.fromkeys(structs), *files]),
                "flags": [f"-D{name}={value}" for name, value in _defines(parts).items()],
                "btf": BTF,
                "structs": [name for part in parts for name in part.structs],
                "programs": {hook.program: hook.kind for hook in hooks if self._exists(hook)},
                "maps": ["tallies", "settings", "counters", *(m for p in parts for m in p.maps)],
                "file": f"/proc/{pid}/exe",
                "symbols": [hook.event for hook in hooks if hook.kind == UPROBE],
            }
        )
        self._own, self._fds = Links(fds), dict(zip(answer["fds"], fds, strict=True))
        self._offsets: dict[str, int] = answer["offsets"]
        self.refused: dict[str, str] = answer["refused"]
        self._settings = self.map("settings", "I", "Q")
        self._counters = self.map("counters", "I", f"{len(_cpus('possible'))}Q")

    def _exists(self, hook: Hook) -> bool:
        text = self.formats.get(hook.event)
        return text is None or (bool(text) and formats.field_names(text) >= set(hook.fields))

    def has(self, hook: Hook) -> bool:
        found = hook.event in self._offsets if hook.kind == UPROBE else self._exists(hook)
        return found and hook.program in self._fds

    def map(self, name: str, key: str, value: str) -> kernel.Map:
        return kernel.Map(self._fds[name], key, value)

    def set(self, setting: Setting, value: int) -> None:
        self._settings.put(setting, value)

    def count(self, counter: Counter) -> int:
        return sum(self._counters.get(counter) or ())

    def take(self) -> Iterator[Tally]:
        return tallies.take_tallies(self._fds["tallies"])

    def attach(self, hooks: Sequence[Hook]) -> Links:
        """Attach the hooks that the kernel supports, until the result is closed."""
        links = Links()
        try:
            for hook in filter(self.has, hooks):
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
    async def attached(self, hooks: Sequence[Hook]) -> AsyncIterator[None]:
        links = await in_thread(lambda: self.attach(hooks))
        try:
            yield
        finally:
            await in_thread(links.close)

    def _open_events(self, hook: Hook) -> Iterator[int]:
        cpus = _cpus("online")
        if hook.kind == TRACEPOINT:
            number = int(read_bytes(f"{self._tracefs}/events/{hook.event}/id"))
            yield perf_events.open_event(perf_events.TRACEPOINT, number, cpu=cpus[0], on=False)
        elif hook.kind == UPROBE:
            yield perf_events.open_uprobe(self._pid, self._offsets[hook.event])
        else:
            yield from (perf_events.open_timer(cpu, TIMER_HZ) for cpu in cpus)


def _defines(parts: Sequence[Part]) -> dict[str, int]:
    major, minor = map(int, re.findall(r"\d+", os.uname().release)[:2])
    return (
        {"LINUX_VERSION_CODE": major << 16 | minor << 8, "PAGE_SIZE": os.sysconf("SC_PAGE_SIZE")}
        | {"TALLIES": tallies.SIZE}
        | tallies.defines(tallies.Kind, Setting, Counter)
        | {name: value for part in parts for name, value in part.defines.items()}
    )


def _cpus(which: str) -> list[int]:
    return cpu_list(read_text(f"/sys/devices/system/cpu/{which}") or "0")
