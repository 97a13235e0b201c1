"""Keeps a record of each VM that ends, and completes it as the facts arrive."""

import asyncio
import contextlib
import time
from dataclasses import dataclass

from msgspec.structs import replace

from vmtop.collectors.base import BlockingCollector, Result, Unavailable, in_thread
from vmtop.collectors.system.hostfs import HostFs, read_bytes
from vmtop.collectors.system.process_walk import ProcessWalk
from vmtop.collectors.vms.endings import oom_counters
from vmtop.collectors.vms.endings.exit_status import ExitStatuses, open_exit_statuses
from vmtop.collectors.vms.endings.last_seen import last_seen
from vmtop.collectors.vms.endings.manager_logs import logged_reason
from vmtop.collectors.vms.endings.oom_counters import CgroupKills, HostKills
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.collectors.vms.stat import Stat, parse_stat
from vmtop.sample.core import PARTIAL, Sample
from vmtop.sample.endings import ENDINGS, KEPT_S, Ending, Endings
from vmtop.sample.vms import THREADS, VMS

NS = 10**9
MAX_ENDINGS = 2000
SAMPLES = 5  # A VM's last figures are in these.
SETTLE_NS = 3 * NS  # How long a record waits for its facts before it is judged.
FOLLOW_NS = 120 * NS  # How long late facts are still added. A large VM takes long to exit.
LOG_WAIT_S = 0.1
SLICE_S = 0.02  # The CPU budget of a tick for the cgroups of running VMs.


@dataclass(slots=True)
class _Watched:
    guest: Guest
    cgroup: CgroupKills = CgroupKills()  # noqa: RUF009
    alive_s: float = 0  # Since 1970. Set when it has ended.
    awaits_log: bool = True
    logged_reason: str | None = None


class EndingsCollector(BlockingCollector[Endings]):
    source = ENDINGS
    after = (VMS, THREADS)

    def __init__(self, fs: HostFs, guests: Guests) -> None:
        self._fs, self._guests = fs, guests
        self._listed: tuple[Guest, ...] = ()
        self._running: dict[str, _Watched] = {}
        self._missed: dict[str, _Watched] = {}  # Discovery has lost them, and facts are due.
        self._unread: dict[str, None] = {}  # Running VMs whose cgroup counters are due.
        self._endings: dict[str, Ending] = {}
        self._samples: tuple[Sample, ...] = ()
        self._host_kills = HostKills(fs)
        self._statuses: ExitStatuses | None = None
        self._lack: Unavailable | None = None
        self._log_reader: asyncio.Task[None] | None = None
        self._walk = self.walk = ProcessWalk()

    def observe(self, sample: Sample) -> None:
        self._samples = (*self._samples, sample)[-SAMPLES:]

    async def collect(self) -> Result[Endings]:
        await super().collect()
        waiting = [each for each in self._missed.values() if each.alive_s and each.awaits_log]
        if waiting and (self._log_reader is None or self._log_reader.done()):
            # The logs are on a disk, which may hang. Then the records do without them.
            self._log_reader = asyncio.create_task(in_thread(lambda: self._read_logs(waiting)))
            await asyncio.wait([self._log_reader], timeout=LOG_WAIT_S)
        self._settle(time.monotonic_ns())
        return self._result()

    def read(self) -> Result[Endings]:
        now_ns = time.monotonic_ns()
        self._track(self._guests.all)
        if self._statuses:
            self._statuses.poll()
        if self._host_kills.poll():  # Those kills must not count for a VM that ends later.
            self._unread = dict.fromkeys(self._running)
        for key, watched in list(self._missed.items()):
            for _ in self._walk.over([watched.guest.vm.pid]):
                self._follow(key, watched, now_ns)
        self._add_holders()
        self._read_cgroups()
        return self._result()

    def _result(self) -> Result[Endings]:
        data = Endings(dict(self._endings))
        if (lack := self._lack) and self._running:
            detail = f"a crash may pass for an unknown end, as {lack.detail}"
            return Result(data, PARTIAL, detail, lack.fix)
        return Result(data, detail="why VMs have ended")

    def _track(self, guests: tuple[Guest, ...]) -> None:
        if guests is self._listed:
            return
        if self._statuses is None and self._lack is None:
            try:
                self._statuses = open_exit_statuses(self._fs)
            except Unavailable as lack:
                self._lack = lack
        known, running = self._missed | self._running, {}
        for guest in guests:
            if (watched := known.pop(guest.key, None)) is None:
                watched, self._unread[guest.key] = _Watched(guest), None
                if self._statuses:
                    self._statuses.watch(guest.vm.pid)
            watched.guest, running[guest.key] = guest, watched
            self._endings.pop(guest.key, None)
        self._listed, self._running, self._missed = guests, running, known

    def _read_cgroups(self) -> None:
        due = {self._running[key].guest.vm.pid: key for key in self._unread if key in self._running}
        self._unread, deadline_s = dict.fromkeys(due.values()), time.thread_time() + SLICE_S
        for pid in self._walk.over(due):
            self._unread.pop(due[pid], None)
            if watched := self._running.get(due[pid]):
                watched.cgroup = oom_counters.read_cgroup_kills(watched.guest)
            if time.thread_time() > deadline_s:
                return

    def _follow(self, key: str, watched: _Watched, now_ns: int) -> None:
        guest, stat = watched.guest, _remains_of(watched.guest)
        if stat and not stat.has_exited:  # Discovery cannot read it, or it has become another.
            return
        if (ending := self._endings.get(key)) is None:
            ending = self._first_record(watched, now_ns)
            ending = replace(ending, oom=watched.cgroup.since(self._host_kills.recent))
        if ending.wait_status is None:
            status = self._statuses.status_of(guest.vm.pid) if self._statuses else None
            # A reader who may not see its fds gets 0 for any status.
            is_told = stat and stat.state == "Z" and self._fs.shares_pids and guest.fds is not None
            if status is None and stat and (stat.wait_status or is_told):
                status = stat.wait_status
            ending = replace(ending, wait_status=status)
        self._endings[key] = ending

    def _first_record(self, watched: _Watched, now_ns: int) -> Ending:
        guest, vm, samples = watched.guest, watched.guest.vm, self._samples
        watched.alive_s = samples[-2:][0].wall_ns / NS if samples else time.time() - 1
        return Ending(
            pid=vm.pid,
            name=vm.name,
            time_ns=now_ns,
            manager=vm.manager,
            id=vm.id,
            project=vm.project,
            uuid=vm.uuid,
            memory_bytes=vm.memory_bytes,
            has_own_monitor=bool(vm.no_monitor),
            last=last_seen(samples, guest.key, vm),
        )

    def _add_holders(self) -> None:
        """For a host whose kernel log is not readable, or has only a short report of the kill."""
        for key, watched in list(self._missed.items()):
            ending = self._endings.get(key)
            if ending is None or not ending.oom.suggest_a_kill or self._has_holders(key):
                continue
            hit_limit = ending.oom.limit_bytes and ending.oom.limit_hits != 0
            cgroup = (watched.cgroup.limited or watched.cgroup.own) if hit_limit else None
            pids = self._walk.over(oom_counters.pids_in(self._fs, cgroup))
            holders = oom_counters.largest(self._fs, pids, self._listed)
            self._endings[key] = replace(ending, oom=replace(ending.oom, holders=holders))
            return  # One scan in a tick.

    def _has_holders(self, key: str) -> bool:
        return bool(self._endings[key].oom.holders) or self._endings[key].is_settled

    def _read_logs(self, waiting: list[_Watched]) -> None:
        for each in waiting:
            each.logged_reason, each.awaits_log = logged_reason(self._fs, each.guest, each.alive_s)

    def _settle(self, now_ns: int) -> None:
        for key, watched in list(self._missed.items()):
            if (ending := self._endings.get(key)) is None:
                continue
            awaits = watched.awaits_log or (ending.wait_status is None and not self._lack)
            is_settled = not awaits or now_ns - ending.time_ns >= SETTLE_NS
            reason = watched.logged_reason
            self._endings[key] = replace(ending, logged_reason=reason, is_settled=is_settled)
            if not awaits or now_ns - ending.time_ns >= FOLLOW_NS:
                del self._missed[key]
                is_reused = any(guest.vm.pid == ending.pid for guest in self._listed)
                if self._statuses and not is_reused:
                    self._statuses.forget(ending.pid)
        kept = [each for each in self._endings.items() if now_ns - each[1].time_ns < KEPT_S * NS]
        self._endings = dict(kept[-MAX_ENDINGS:])

    def close(self) -> None:
        if self._log_reader:
            self._log_reader.cancel()
        if statuses := self._statuses:
            self._statuses = None
            statuses.close()


def _remains_of(guest: Guest) -> Stat | None:
    with contextlib.suppress(OSError, ValueError):
        stat = parse_stat(read_bytes(f"{guest.directory}/stat"))
        return stat if stat.start_ticks == guest.start_ticks else None
    return None
