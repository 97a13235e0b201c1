"""When to ask a VM's QEMU, and what to say when it does not answer. Shared by QMP and libvirt."""

import asyncio
import contextlib
import math
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from vmtop.collectors.base import (
    STALE_AFTER_NS,
    Collector,
    Result,
    Unavailable,
)
from vmtop.collectors.monitors import blocking
from vmtop.collectors.system.hostfs import HostFs, read_bytes
from vmtop.collectors.vms.guest import Guest, Roles
from vmtop.formatting import name_some
from vmtop.sample.core import ERROR, OK, PARTIAL, STALE, STARTING
from vmtop.sample.monitor import ENDED, IO_ERROR, NO_SPACE, Monitor, Monitors
from vmtop.sample.vms import THREADS

WAIT_S = 0.25
REFRESH_NS = 30 * 10**9
ASLEEP_REFRESH_NS = 300 * 10**9  # For a QEMU whose threads have not run at all.
RETRY_NS = 3 * 10**9  # After nonsense.
MAX_ANSWER_BYTES = 1 << 20
EXITS_EVERY_NS = 2_900_000_000
EAGER_ASKS = 3  # The preview, the baseline and the first frame.
# Threads run on after an answer, and the kernel counts their time only once they sleep. Unless that
# is set aside, each question would be the reason for the next.
SETTLE_S = 0.05
AFTERMATH_NS = 2_000_000
STILL_NS = 200_000  # A timer or a stray packet.
# Timers and packets wake a QEMU too. One that did no I/O between its last two answers is asked
# again after a few seconds; or once it has reached a device, or has run longer than it used to by
# as much as a few requests take.
STIRRING_NS, STIRRING_SLACK = 2_000_000, 1.5
STIRRING_REFRESH_NS = 4 * 10**9
# A question costs about 1 ms. Beyond this rate, busy VMs take turns, but none waits for longer.
ASKS_PER_S, LONGEST_TURN_S = 30, 6
DETAILS_EVERY_NS = 4_900_000_000
# These end by themselves, perhaps so soon after an answer that it looks like its aftermath.
_PASSING_STATES = ("inmigrate", "finish-migrate", "save-vm", "restore-vm")


class Question(NamedTuple):
    exits: bool
    details: bool  # Images, limits, displays and the like, which seldom change.


@dataclass(frozen=True)
class Answer:
    monitor: Monitor
    io_ns: int
    exits: dict[str, int] | None = None
    exits_ns: int = 0
    roles: Roles | None = None


class _Stillness:
    """Counters cannot move while the threads that move them sleep, so there is no need to ask."""

    def __init__(self) -> None:
        self.true_at_ns = self.asked_ns = 0
        self._run_ns: int | None = None

    def answered(self, time_ns: int, run_ns: int | None) -> None:
        self.true_at_ns = self.asked_ns = time_ns
        self._run_ns = run_ns

    def settle(self, run_ns: int | None) -> None:
        if self.ran_ns(run_ns) < AFTERMATH_NS:
            self._run_ns = run_ns

    def ran_ns(self, run_ns: int | None) -> float:
        """Since the last answer."""
        return math.inf if run_ns is None or self._run_ns is None else run_ns - self._run_ns

    def holds(self, looked_ns: int, run_ns: int | None) -> bool:
        if self.ran_ns(run_ns) > STILL_NS:
            return False
        self.true_at_ns = max(self.true_at_ns, looked_ns)
        return True

    def stamp(self, checked_ns: int) -> int | None:
        return None if self.true_at_ns == checked_ns else self.true_at_ns


def _run_ns(guest: Guest, tids: Iterable[int]) -> int | None:
    with contextlib.suppress(OSError, ValueError, IndexError):
        times = (read_bytes(f"{guest.directory}/task/{tid}/schedstat").split()[0] for tid in tids)
        return sum(map(int, times)) or None
    return None


def _device_bytes(guest: Guest) -> list[bytes] | None:
    with contextlib.suppress(OSError):
        return read_bytes(f"{guest.directory}/io").split(b"\n")[4:6]
    return None


class _Watch:
    """One VM: its last answer, and the one call that may be in flight."""

    def __init__(self, guest: Guest) -> None:
        self.guest = guest
        self.monitor = Monitor(STARTING)
        self.fix = ""
        self.call: asyncio.Task[None] | None = None
        self.called_ns = self.asks = 0
        self.queued = self._calm = False
        self._calm_share = 0.0  # Of the time between its last two answers, for which it ran.
        self._device_bytes: list[bytes] | None = None
        self._detailed_ns, self._stirred = 0, True  # Whether QEMU has run since then.
        self.io, self.exits = _Stillness(), _Stillness()

    def busy(self) -> bool:
        return self.call is not None and not self.call.done()

    def question(self, now_ns: int, exits: bool) -> Question | None:
        guest = self.guest
        if self.monitor.status != OK:
            waits = self.monitor.status == ERROR and now_ns - self.called_ns < RETRY_NS
            return None if waits else Question(exits, True)
        if exits:
            was_still = self.exits.true_at_ns > self.exits.asked_ns
            late = now_ns - self.exits.asked_ns > EXITS_EVERY_NS
            due = was_still or late or self.asks < EAGER_ASKS
            exits = not self.exits.holds(guest.looked_ns, guest.vcpu_ns()) and due
        spread = 1 + guest.vm.pid % 16 / 32  # VMs that were found together are not due together.
        jobs = self.monitor.jobs
        working = bool(jobs) and any(job.status not in ENDED for job in jobs.values())
        working |= self.monitor.state in _PASSING_STATES
        still = not working and self.io.holds(guest.looked_ns, guest.emulator_ns)
        self._stirred |= not still
        details = self._stirred and now_ns - self._detailed_ns > DETAILS_EVERY_NS * spread
        if working or (still and details):
            patience_ns = 0
        elif still:
            patience_ns = REFRESH_NS if self.io.ran_ns(guest.emulator_ns) else ASLEEP_REFRESH_NS
        elif self._calm and self._merely_stirs():
            patience_ns = STIRRING_REFRESH_NS
        else:
            patience_ns = 0
        due = exits or now_ns - self.io.asked_ns > patience_ns * spread
        return Question(exits, details) if due else None

    def _merely_stirs(self) -> bool:
        usual_ns = self._calm_share * (self.guest.looked_ns - self.io.asked_ns)
        if (ran_ns := self.io.ran_ns(self.guest.emulator_ns)) < STIRRING_NS:
            return True
        stirs = ran_ns < STIRRING_NS + usual_ns * STIRRING_SLACK
        return stirs and _device_bytes(self.guest) == self._device_bytes

    def take(self, question: Question, answer: Answer) -> None:
        guest, old = self.guest, self.monitor
        guest.told_roles = answer.roles or guest.told_roles
        ran_ns = self.io.ran_ns(guest.emulator_ns)
        self._calm_share = ran_ns / (answer.io_ns - self.io.asked_ns) if ran_ns < math.inf else 0
        self.io.answered(answer.io_ns, self._emulator_ns())
        if answer.exits is not None:
            self.exits.answered(answer.exits_ns, self._vcpu_ns())
        if question.details:
            self._detailed_ns, self._stirred = answer.io_ns, False
        flowed, self._calm = guest.io_flows, answer.monitor.io == old.io
        self._device_bytes = _device_bytes(guest) if self._calm else None
        guest.io_flows = old.io is not None and not self._calm
        guest.may_be_blocked |= self._calm and (flowed or question.details)
        files = [[drive.file for drive in each.drives.values()] for each in (old, answer.monitor)]
        guest.files_changed |= old.state is not None and files[0] != files[1]
        self.monitor = replace(answer.monitor, exits=answer.exits or old.exits)
        self.asks, self.fix = self.asks + 1, ""
        asyncio.get_running_loop().call_later(SETTLE_S, self._settle, answer.exits is not None)

    def _settle(self, with_exits: bool) -> None:
        if self._calm:
            self.io.settle(self._emulator_ns())
        if with_exits:
            self.exits.settle(self._vcpu_ns())

    def _emulator_ns(self) -> int | None:
        guest = self.guest
        return _run_ns(guest, {guest.vm.pid, *guest.roles.iothreads, *guest.told_roles.iothreads})

    def _vcpu_ns(self) -> int | None:
        guest = self.guest
        return _run_ns(guest, (guest.roles.vcpus or guest.told_roles.vcpus).values())

    def fail(self, status: str, detail: str, fix: str = "") -> None:
        """The counters go. The rest stays, so that what changes meanwhile can be told."""
        self.guest.io_flows, self.guest.may_be_blocked = False, status == STALE
        gone = dict.fromkeys(("io", "io_ns", "exits", "exits_ns"))
        self.monitor, self.fix = replace(self.monitor, status=status, detail=detail, **gone), fix

    def report(self, now_ns: int, checked_ns: int, exits: bool) -> Monitor:
        if now_ns - self.called_ns > STALE_AFTER_NS and self.busy():
            self.fail(STALE, "it waits behind other VMs" if self.queued else "no answer")
        self.guest.exits_in_monitor = self.monitor.exits is not None
        if self.monitor.status != OK:
            return self.monitor
        if self.monitor.state == IO_ERROR and self.guest.full_images:
            self.monitor = _with_full_disks(self.monitor, self.guest.full_images)
        if self.monitor.exits and not exits:
            self.monitor, self.exits = replace(self.monitor, exits=None), _Stillness()
        io_ns = self.io.stamp(checked_ns)
        exits_ns = self.exits.stamp(checked_ns) if self.monitor.exits else None
        if io_ns or exits_ns:
            return replace(self.monitor, io_ns=io_ns, exits_ns=exits_ns)
        return self.monitor


def _question(watch: _Watch, now_ns: int, exits: bool) -> Question | None:
    if watch.busy() or (process := watch.guest.process) is None:
        return None
    if process.state in "Tt":
        watch.fail(STALE, "QEMU is stopped", f"kill -CONT {watch.guest.vm.pid}")
        return None
    return watch.question(now_ns, exits)


def _with_full_disks(monitor: Monitor, full_images: frozenset[str]) -> Monitor:
    """Only a blocking query tells which disk has paused a guest. One with no room left has."""
    full = {os.path.basename(file) for file in full_images}
    failed = {
        name: replace(drive, io_status=NO_SPACE)
        for name, drive in monitor.drives.items()
        if drive.io_status is None and not drive.read_only
        if os.path.basename(drive.file or "") in full
    }
    return replace(monitor, drives=monitor.drives | failed)


def _checked(answer: Answer) -> Answer:
    """That it fits into a sample."""
    try:
        size = len(msgspec.msgpack.encode(answer))
    except OverflowError as error:
        raise Unavailable(ERROR, "its answer has a number of over 64 bits") from error
    if size > MAX_ANSWER_BYTES:
        raise Unavailable(ERROR, f"its answer has over {MAX_ANSWER_BYTES >> 20} MiB of facts")
    return answer


class MonitorCollector(Collector[Monitors]):
    after = (THREADS,)

    def __init__(
        self, fs: HostFs, blocking_queries: bool, at_once: int, turn_s: float | None = None
    ) -> None:
        """A call that takes longer than `turn_s` no longer counts towards `at_once`."""
        self._fs, self._blocking_queries = fs, blocking_queries
        self._turn_s, self._polled_ns = turn_s, 0
        self._watches: dict[str, _Watch] = {}
        self._slots = asyncio.Semaphore(at_once)

    async def ask(self, guest: Guest, question: Question) -> Answer:
        """Raises Unavailable to say why there is no answer."""
        raise NotImplementedError

    async def poll(self, guests: list[Guest]) -> Result[Monitors]:
        now_ns = time.monotonic_ns()
        # One that has just ended keeps its last answer, which may tell why.
        known = [guest for guest in guests if guest.process or guest.key in self._watches]
        self._watches = {g.key: self._watches.get(g.key) or _Watch(g) for g in known}
        with_exits = self._asked_for_exits(known)
        due = [
            (watch, asked)
            for key, watch in self._watches.items()
            if (asked := _question(watch, now_ns, key in with_exits))
        ]
        chosen = self._in_turn(due, now_ns)
        if calls := [self._call(watch, question, now_ns) for watch, question in chosen]:
            await asyncio.wait(calls, timeout=WAIT_S)
        checked_ns = max([guest.looked_ns for guest in known], default=now_ns)
        reports = {
            key: watch.report(now_ns, checked_ns, key in with_exits)
            for key, watch in self._watches.items()
        }
        return self._result(Monitors(checked_ns, reports), take_turns=len(chosen) < len(due))

    def _asked_for_exits(self, guests: list[Guest]) -> set[str]:
        needy = [guest for guest in guests if guest.needs_exits()]
        if needy and not self._blocking_queries:
            has_swap = blocking.host_has_swap(self._fs)
            needy = [guest for guest in needy if not blocking.exits_may_block(guest, has_swap)]
        return {guest.key for guest in needy}

    def _result(self, monitors: Monitors, take_turns: bool) -> Result[Monitors]:
        watches = self._watches.values()
        failed = [w for w in watches if w.monitor.status not in (OK, STARTING)]
        limited = [w for w in watches if w.monitor.status == OK and w.monitor.detail]
        if not (failed or limited):
            turns = ", of which the busy ones take turns" if take_turns else ""
            return Result(monitors, detail=f"VMs: {len(watches)}{turns}")
        by_reason: dict[str, list[str]] = {}
        for watch in failed + limited:
            by_reason.setdefault(watch.monitor.detail, []).append(watch.guest.label)
        detail = "; ".join(f"{name_some(names)}: {reason}" for reason, names in by_reason.items())
        statuses = {watch.monitor.status for watch in failed}
        status = failed[0].monitor.status if len(failed) == len(watches) else PARTIAL
        fixes = [watch.fix for watch in failed] + [blocking.BLOCKING_QUERIES] * bool(limited)
        fix = next(filter(None, fixes), "")
        return Result(monitors, STALE if STALE in statuses else status, detail, fix)

    def _in_turn(
        self, due: list[tuple[_Watch, Question]], now_ns: int
    ) -> list[tuple[_Watch, Question]]:
        """Those that have waited longest, and all that have yet to give their first rates."""
        seconds, self._polled_ns = (now_ns - self._polled_ns) / 1e9, now_ns
        count = max(ASKS_PER_S * max(seconds, 1), len(due) * seconds / LONGEST_TURN_S)
        due.sort(key=lambda each: each[0].called_ns)
        return [each for place, each in enumerate(due) if place < count or each[0].asks < 2]

    def _call(self, watch: _Watch, question: Question, now_ns: int) -> asyncio.Task[None]:
        watch.called_ns = now_ns
        watch.call = asyncio.create_task(self._ask(watch, question))
        return watch.call

    async def _ask(self, watch: _Watch, question: Question) -> None:
        watch.queued = True
        async with self._slots:
            watch.queued, watch.called_ns = False, time.monotonic_ns()
            call = asyncio.create_task(self._hear(watch, question))
            await asyncio.wait([call], timeout=self._turn_s)
        await call

    async def _hear(self, watch: _Watch, question: Question) -> None:
        try:
            watch.take(question, _checked(await self.ask(watch.guest, question)))
        except Unavailable as error:
            watch.fail(error.status, error.detail, error.fix)
        except Exception as error:  # One VM's nonsense must not cost the others their figures.
            watch.fail(ERROR, f"{type(error).__name__}: {error}")

    def close(self) -> None:
        for watch in self._watches.values():
            if watch.call:
                watch.call.cancel()
