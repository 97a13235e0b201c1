"""A profile of the host or of one VM, taken on request."""

import asyncio
import time

from vmtop.collectors.base import Result, Unavailable, in_thread
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.tracing.bpf.module import RAW, TIMER, TIMER_HZ, Hook, Part
from vmtop.collectors.tracing.bpf.on_request import OnRequest, flawed
from vmtop.collectors.tracing.bpf.room import Room
from vmtop.collectors.tracing.bpf.stacks import ProfileTotals
from vmtop.collectors.tracing.bpf.tallies import Counter, Setting
from vmtop.collectors.tracing.totals.owners import Owners
from vmtop.collectors.vms.guest import Guests
from vmtop.sample.core import DENIED
from vmtop.sample.profile import PROFILE, Profile
from vmtop.sample.wire.protocol import PROFILE_S, Request

TICK = Hook("on_tick", TIMER)
CONTENTION = Hook("on_contention", RAW, "lock/contention_begin")


def _sizes(room: Room) -> dict[str, int]:
    return {
        "tallies": 8192 + 64 * room.cpus + 4 * room.threads,
        "stacks": 8192 if room.cpus <= 16 else 16384,  # Of 1 KiB each.
        "watched": room.vms,
        "waits": 4096 + room.threads,
        "calls": 4096 + 2 * room.threads,  # QEMU's workers make calls too.
    }


PART = Part(
    "profile",
    (
        Hook("on_acquired", RAW, "lock/contention_end"),
        CONTENTION,
        Hook("on_return", RAW, "raw_syscalls/sys_exit"),
        Hook("on_call", RAW, "raw_syscalls/sys_enter"),
        TICK,
    ),
    _sizes,
)
KEEP_NS = 600 * 10**9
POLL_S = 0.5


class ProfileCollector(OnRequest[Profile]):
    source = PROFILE
    idle = "samples stacks, locks and system calls on request"

    def __init__(self, fs: HostFs, guests: Guests, off: str) -> None:
        super().__init__(fs, guests, off)
        self._profile: Profile | None = None
        self._flaw = ""

    def handle_request(self, request: Request) -> None:
        if request.profile is not None:
            self._profile = None
            self._begin(self._take(request.profile, request.seconds or PROFILE_S))

    async def _take(self, wanted: str, seconds: float) -> None:
        guest = await self._find(wanted) if wanted else None
        name = guest.label if guest else None
        module = await self._compile(PART)
        if not module.has(TICK):
            raise Unavailable(DENIED, "the kernel refuses to sample stacks")
        module.set(Setting.TARGET, guest.vm.pid if guest else 0)
        for each in [guest] if guest else self._guests.all:
            module.map("watched", "I", "B").put(each.vm.pid)
        totals = ProfileTotals(module, Owners(self._fs, self._guests))
        async with module.attached():
            began_ns = time.monotonic_ns()
            while (left_s := seconds - (time.monotonic_ns() - began_ns) / 1e9) > 0:
                self._progress = f"profiling {name or 'the host'}, {left_s:.0f} s more"
                await asyncio.sleep(min(left_s, POLL_S))
                totals.drain()
            duration_ns = time.monotonic_ns() - began_ns
        self._progress = "looking up symbols"
        stacks, locks, calls = await in_thread(totals.symbolize)
        self._flaw = module.overflowed() or module.refusal()
        self._profile = Profile(
            vm=name,
            ended_ns=time.monotonic_ns(),
            duration_ns=duration_ns,
            hz=TIMER_HZ,
            stacks=stacks,
            locks=locks if module.has(CONTENTION) else None,
            calls=calls,
            lost=module.count(Counter.LOST) + totals.lost,
        )

    def result(self) -> Result[Profile] | None:
        profile = self._profile
        if profile is None or time.monotonic_ns() - profile.ended_ns > KEEP_NS:
            self._profile = None
            return None
        samples = sum(stack.samples for stack in profile.stacks)
        return flawed(profile, f"{samples:,} samples of {profile.vm or 'the host'}", self._flaw)
