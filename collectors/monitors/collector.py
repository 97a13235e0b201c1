"""The base of the QMP and libvirt collectors: runs the polls that are due, within a rate limit."""

import asyncio
import math
import time

from vmtop.collectors.base import Collector, Result, Unavailable
from vmtop.collectors.monitors import blocking
from vmtop.collectors.monitors.poll import PollRequest, PollResult, checked
from vmtop.collectors.monitors.polled_vm import PolledVm
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms.facts import MonitorFacts, Publisher
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.formatting import name_some
from vmtop.sample.core import ERROR, OK, PARTIAL, STALE, STARTING
from vmtop.sample.monitor import Monitors
from vmtop.sample.vms import THREADS
from vmtop.sample.wire.protocol import Request

WAIT_S = 0.25
# A poll costs about 1 ms. Beyond this rate, busy VMs are polled in rotation, though each at least
# once in MAX_ROTATION_S.
POLLS_PER_S, MAX_ROTATION_S = 30, 6
# The same for the VMs that are steady and that nobody looks at, if they are more than a few.
STEADY_POLLS_PER_S, STEADY_ROTATION_S, FEW_VMS = 4, 5, 6

_Due = list[tuple[PolledVm, PollRequest]]


def _turns(count: int, seconds: float, per_s: float, rotation_s: float) -> int:
    """How many of `count` VMs are polled in a tick of that length."""
    return math.ceil(max(per_s * max(round(seconds, 1), 1), count * round(seconds, 1) / rotation_s))


class MonitorCollector(Collector[Monitors]):
    after = (THREADS,)

    def __init__(
        self,
        fs: HostFs,
        guests: Guests,
        publisher: Publisher[MonitorFacts],
        blocking_queries: bool,
        concurrency: int,
        slot_timeout_s: float | None = None,
    ) -> None:
        """A poll that takes longer than `slot_timeout_s` no longer counts towards `concurrency`."""
        self._fs, self._guests, self._publisher = fs, guests, publisher
        self._blocking_queries = blocking_queries
        self._slots, self._slot_timeout_s = asyncio.Semaphore(concurrency), slot_timeout_s
        self._vms: dict[str, PolledVm] = {}
        self._polled_ns, self._in_rotation = 0, set[PolledVm]()
        self._focus, self._suspects = "", tuple[str, ...]()

    def handle_request(self, request: Request) -> None:
        self._focus = self._focus if request.focus is None else request.focus
        self._suspects = self._suspects if request.suspects is None else request.suspects

    async def query(self, guest: Guest, request: PollRequest) -> PollResult:
        """Raises Unavailable to say why there is no result."""
        raise NotImplementedError

    async def poll(self, guests: list[Guest]) -> Result[Monitors]:
        now_ns = time.monotonic_ns()
        self._track(guests)
        with_exits = self._keys_needing_exits()
        due = [
            (vm, request)
            for key, vm in self._vms.items()
            if (request := vm.due(now_ns, key in with_exits))
        ]
        chosen = self._within_rate_limit(due, now_ns)
        if calls := [self._start(vm, request, now_ns) for vm, request in chosen]:
            await asyncio.wait(calls, timeout=WAIT_S)
        times_ns = self._guests.threads_checked_ns
        checked_ns = max([times_ns[key] for key in self._vms], default=now_ns)
        reports = {
            key: vm.report(now_ns, checked_ns, key in with_exits) for key, vm in self._vms.items()
        }
        return self._result(Monitors(checked_ns, reports), rate_limited=len(chosen) < len(due))

    def _track(self, guests: list[Guest]) -> None:
        """A VM that has just exited keeps its last result, which may show why it did."""
        known, self._vms = self._vms, {}
        for guest in guests:
            if vm := known.get(guest.key):
                vm.guest, self._vms[guest.key] = guest, vm
            elif self._guests.threads[guest.key].process:
                self._vms[guest.key] = PolledVm(guest, self._guests, self._publisher)
        self._publisher.retain(self._vms.keys())

    def _keys_needing_exits(self) -> set[str]:
        needs_exits = self._guests.needs_monitor_exits
        guests = [vm.guest for vm in self._vms.values() if needs_exits(vm.guest)]
        if guests and not self._blocking_queries:
            has_swap = blocking.host_has_swap(self._fs)
            guests = [guest for guest in guests if not blocking.exits_may_block(guest, has_swap)]
        return {guest.key for guest in guests}

    def _result(self, monitors: Monitors, rate_limited: bool) -> Result[Monitors]:
        vms = self._vms.values()
        failed = [vm for vm in vms if vm.monitor.status not in (OK, STARTING)]
        limited = [vm for vm in vms if vm.monitor.status == OK and vm.monitor.detail]
        if not (failed or limited):
            note = ", of which the busy ones take turns" if rate_limited else ""
            return Result(monitors, detail=f"VMs: {len(vms)}{note}")
        by_reason: dict[str, list[str]] = {}
        for vm in failed + limited:
            by_reason.setdefault(vm.monitor.detail, []).append(vm.guest.label)
        detail = "; ".join(f"{name_some(names)}: {reason}" for reason, names in by_reason.items())
        statuses = {vm.monitor.status for vm in failed}
        status = failed[0].monitor.status if len(failed) == len(vms) else PARTIAL
        fixes = [vm.fix for vm in failed] + [blocking.BLOCKING_QUERIES] * bool(limited)
        fix = next(filter(None, fixes), "")
        return Result(monitors, STALE if STALE in statuses else status, detail, fix)

    def _within_rate_limit(self, due: _Due, now_ns: int) -> _Due:
        """Selects the VMs that have waited longest, and all that have no rates yet."""
        seconds, self._polled_ns = (now_ns - self._polled_ns) / 1e9, now_ns
        due = sorted(due, key=lambda each: each[0].schedule.started_ns)
        steady = [vm for vm, _ in due if self._can_wait(vm)]
        steady = steady if len(steady) > FEW_VMS else []
        waiting = set(steady[_turns(len(steady), seconds, STEADY_POLLS_PER_S, STEADY_ROTATION_S) :])
        in_rotation = set(steady if waiting else ())
        for vm in (vm for vm in in_rotation ^ self._in_rotation if vm.guest.key in self._vms):
            vm.set_takes_turns(vm in in_rotation)
        self._in_rotation = in_rotation
        count = _turns(len(due), seconds, POLLS_PER_S, MAX_ROTATION_S)
        due = [each for each in due if each[0] not in waiting]
        return [each for rank, each in enumerate(due) if rank < count or each[0].schedule.polls < 2]

    def _can_wait(self, vm: PolledVm) -> bool:
        is_watched = vm.guest.key == self._focus or vm.guest.key in self._suspects
        is_plain = vm.monitor.status == OK and vm.monitor.state == "running" and not vm.monitor.jobs
        return is_plain and not is_watched and vm.schedule.is_steady(vm.guest)

    def _start(self, vm: PolledVm, request: PollRequest, now_ns: int) -> asyncio.Task[None]:
        vm.schedule.started_ns = now_ns
        vm.call = asyncio.create_task(self._poll_in_slot(vm, request))
        return vm.call

    async def _poll_in_slot(self, vm: PolledVm, request: PollRequest) -> None:
        vm.queued = True
        async with self._slots:
            vm.queued, vm.schedule.started_ns = False, time.monotonic_ns()
            call = asyncio.create_task(self._poll_vm(vm, request))
            await asyncio.wait([call], timeout=self._slot_timeout_s)
        await call

    async def _poll_vm(self, vm: PolledVm, request: PollRequest) -> None:
        try:
            vm.succeed(request, checked(await self.query(vm.guest, request)))
        except Unavailable as error:
            vm.fail(error.status, error.detail, error.fix)
        except Exception as error:  # One VM's invalid reply must not affect the other VMs.
            vm.fail(ERROR, f"{type(error).__name__}: {error}")

    def close(self) -> None:
        for vm in self._vms.values():
            if vm.call:
                vm.call.cancel()
