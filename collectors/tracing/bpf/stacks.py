"""Turns the tallies of a profile into named stacks, lock sites and system calls."""

import collections
import itertools
import re
from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeVar

from vmtop.collectors.tracing.bpf import bcc
from vmtop.collectors.tracing.bpf.module import Module
from vmtop.collectors.tracing.bpf.tallies import Kind, Tally
from vmtop.collectors.tracing.totals.owners import Owners, comm_text
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.sample.profile import Calls, LockWaits, Stack

K = TypeVar("K", bound=Hashable)

MAX_STACKS, MAX_ROWS = 2000, 200
MAX_SYMBOL = 120
UNKNOWN, RARE, LOST, GUEST = "[unknown]", "[rare stacks]", "[lost stack]", "[guest]"
_DEPTH = 127
_KERNEL = -1
_NO_STACK = 2**32 - 14  # -EFAULT
_PROBE = re.compile(r"bpf_|__bpf_|__traceiter_|trace_contention|\[unknown\]")
_LOCKING = re.compile(
    r"_*(raw_(spin|read|write)_|(native_|pv_)?queued_|mutex_|ww_mutex|rwsem_|rt_mutex|rt_spin|rwbase"
    r"|down(_read|_write|_common|$)|percpu_(down|rwsem)|spin_rq_lock|raw_spin_rq_)"
)


class _StackKey(NamedTuple):
    vm: str | None
    program: str
    pid: int
    kernel: int
    user: int


class _Times(NamedTuple):
    n: int = 0
    total_ns: int = 0
    max_ns: int = 0


def _add(times: dict[K, _Times], key: K, more: Tally | _Times) -> None:
    old = times.get(key, _Times())
    times[key] = _Times(old.n + more.n, old.total_ns + more.total_ns, max(old.max_ns, more.max_ns))


def _longest(times: Mapping[K, _Times]) -> list[tuple[K, _Times]]:
    return sorted(times.items(), key=lambda item: -item[1].total_ns)[:MAX_ROWS]


def _role(guests: Guests, guest: Guest, tid: int, comm: bytes) -> str:
    if tid == guest.vm.pid:
        return "main loop"
    roles = guests.threads[guest.key].roles
    index = next((index for index, own in roles.vcpus.items() if own == tid), None)
    if index is not None:
        return f"vCPU {index}"
    return "iothread" if tid in roles.iothreads else comm_text(comm)


def _valid_frames(symbols: list[str], pid: int) -> list[str]:
    """Cut a user stack at its first invalid return address: one outside any code, or at the very
    start of a function. Without frame pointers, unwinding soon reaches one."""
    if pid != _KERNEL:
        callers = itertools.takewhile(lambda s: s != UNKNOWN and s[-4:] != "+0x0", symbols[1:])
        symbols = [*symbols[:1], *callers]
    return [symbol.partition("+0x")[0][:MAX_SYMBOL] for symbol in symbols]


def lock_site(symbols: list[str]) -> tuple[str, str]:
    """The caller and the locking function, from a stack with the innermost first."""
    rest = list(itertools.dropwhile(_PROBE.match, symbols))
    locking = list(itertools.takewhile(_LOCKING.match, rest))
    return [*rest, UNKNOWN][len(locking)], [UNKNOWN, *locking][-1]


class ProfileTotals:
    def __init__(self, module: Module, owners: Owners) -> None:
        self._module, self._owners = module, owners
        self._samples = collections.Counter[_StackKey]()
        self._locks: dict[int, _Times] = {}
        self._calls: dict[tuple[str, str, int, int], _Times] = {}
        self.lost = 0

    def drain(self) -> None:
        """Call this often, so that processes are named before they exit."""
        self._owners.forget()
        for tally in self._module.take():
            pid, tid = tally.extra, tally.who
            guest = self._owners.guest_of(pid)
            if tally.kind == Kind.LOCK:
                _add(self._locks, tally.a, tally)
            elif tally.kind == Kind.CALL and guest:
                role = _role(self._owners.guests, guest, tid, tally.comm)
                _add(self._calls, (guest.label, role, tid, tally.a), tally)
            elif guest:
                role = _role(self._owners.guests, guest, tid, tally.comm)
                self._samples[_StackKey(guest.label, role, pid, tally.a, tally.b)] += tally.n
            elif tally.kind == Kind.STACK:
                program = self._owners.of_process(pid, tally.comm).program
                self._samples[_StackKey(None, program, pid, tally.a, tally.b)] += tally.n

    def symbolize(self) -> tuple[tuple[Stack, ...], tuple[LockWaits, ...], tuple[Calls, ...]]:
        """Resolve addresses and system call numbers to names. This call blocks."""
        self.drain()
        wanted = {(_KERNEL, stack) for stack in self._locks}
        for key in self._samples:
            wanted |= {(_KERNEL, key.kernel), (key.pid, key.user)}
        numbers = sorted({key[-1] for key in self._calls})
        symbols, call_names = self._look_up(wanted, numbers)
        locks: dict[tuple[str, str], _Times] = {}
        for stack, times in self._locks.items():
            _add(locks, lock_site(symbols[_KERNEL, stack]), times)
        return (
            self._stacks(symbols),
            tuple(LockWaits(*site, *times) for site, times in _longest(locks)),
            tuple(
                Calls(vm, thread, tid, call_names[number], *times)
                for (vm, thread, tid, number), times in _longest(self._calls)
            ),
        )

    def _look_up(
        self, wanted: set[tuple[int, int]], numbers: list[int]
    ) -> tuple[dict[tuple[int, int], list[str]], dict[int, str]]:
        """The symbols of each pid's stack, innermost first, and the names of system calls."""
        table = self._module.map("stacks", "I", f"{_DEPTH}Q")
        stacks = {key: list(itertools.takewhile(bool, table.get(key[1]) or ())) for key in wanted}
        distinct = collections.defaultdict[int, set[int]](set)
        for (pid, _), stack in stacks.items():
            distinct[pid].update(stack)
        addresses = {pid: sorted(found) for pid, found in distinct.items()}
        answer, _ = bcc.run({"addresses": addresses, "calls": numbers})
        names = {
            pid: dict(zip(found, answer["symbols"][str(pid)], strict=True))
            for pid, found in addresses.items()
        }
        symbols = {
            (pid, number): _valid_frames([names[pid][address] for address in stack], pid)
            or ([] if number == _NO_STACK else [LOST])
            for (pid, number), stack in stacks.items()
        }
        return symbols, dict(zip(numbers, answer["calls"], strict=True))

    def _stacks(self, symbols: dict[tuple[int, int], list[str]]) -> tuple[Stack, ...]:
        named = collections.Counter[tuple[str | None, str, tuple[str, ...], tuple[str, ...]]]()
        for (vm, program, pid, kernel_id, user_id), samples in self._samples.items():
            user, kernel = symbols[pid, user_id], symbols[_KERNEL, kernel_id]
            self.lost += samples if LOST in (*user, *kernel) else 0
            if not (user or kernel) and program.startswith("vCPU "):
                user = [GUEST]
            named[vm, program, tuple(reversed(user)), tuple(reversed(kernel))] += samples
        kept = collections.Counter(dict(named.most_common(MAX_STACKS)))
        for (vm, program, *_), samples in (named - kept).items():
            kept[vm, program, (RARE,), ()] += samples
        return tuple(Stack(*key, samples) for key, samples in kept.most_common())
