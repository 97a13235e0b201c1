"""Decides when a VM's monitor is polled, and for what."""

import asyncio

from vmtop.collectors.monitors.idle import SETTLE_S, BackgroundLoad, IdleTracker, read_run_ns
from vmtop.collectors.monitors.poll import PollRequest, PollResult
from vmtop.collectors.monitors.steadiness import Steadiness
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.sample.core import ERROR, OK
from vmtop.sample.monitor import ENDED, Monitor
from vmtop.sample.vms import Vm

IDLE_REFRESH_NS = 30 * 10**9
ASLEEP_REFRESH_NS = 300 * 10**9  # For a QEMU whose threads have not run at all.
BACKGROUND_REFRESH_NS = 4 * 10**9  # For a QEMU that runs only for timers and packets.
RETRY_NS = 3 * 10**9  # After an invalid reply.
EXITS_EVERY_NS = 2_900_000_000
DETAILS_EVERY_NS = 4_900_000_000
STARTUP_POLLS = 3  # The preview, the baseline and the first frame.
# These states end by themselves, perhaps so soon after a poll that it looks like its overhead.
_TRANSIENT_STATES = ("inmigrate", "finish-migrate", "save-vm", "restore-vm")


class PollSchedule:
    """The schedule of one VM."""

    def __init__(self, guests: Guests) -> None:
        self._guests = guests
        self.io, self.exits = IdleTracker(), IdleTracker()
        self.started_ns = 0  # When the latest poll started.
        self.polls = self._detailed_polls = 0  # The number that succeeded.
        self._background, self._steadiness = BackgroundLoad(), Steadiness()
        self._did_io = True  # Between the last two polls.
        self._details_ns, self._ran_since_details = 0, True
        self._detailed_vm: Vm | None = None
        self._report_check_ns: float | None = None

    def due(self, guest: Guest, last: Monitor, now_ns: int, exits: bool) -> PollRequest | None:
        """`exits` says whether the monitor is this VM's source of exit counters."""
        if last.status != OK:
            backs_off = last.status == ERROR and now_ns - self.started_ns < RETRY_NS
            return None if backs_off else PollRequest(exits, True)
        checked_ns = self._guests.threads_checked_ns[guest.key]
        threads = self._guests.threads[guest.key]
        if exits:
            was_idle = self.exits.valid_ns > self.exits.polled_ns
            late = now_ns - self.exits.polled_ns > EXITS_EVERY_NS
            due = was_idle or late or self.polls < STARTUP_POLLS
            exits = not self.exits.confirm_idle(checked_ns, threads.vcpu_ns()) and due
        jitter = 1 + guest.vm.pid % 16 / 32  # VMs that were found together are not due together.
        working = bool(last.jobs) and any(job.status not in ENDED for job in last.jobs.values())
        working |= last.state in _TRANSIENT_STATES
        idle = not working and self.io.confirm_idle(checked_ns, threads.emulator_ns)
        # Discovery may find a new image or tap only after the poll that followed the change.
        self._ran_since_details |= not idle or guest.vm is not self._detailed_vm
        details_age_ns = (now_ns - self._details_ns) / jitter
        details = self._ran_since_details and details_age_ns > self._details_every_ns(guest)
        ran_ns = self.io.ran_since_poll_ns(threads.emulator_ns)
        if self._did_io:
            self._steadiness.record_tick(checked_ns, ran_ns)
        if working or (idle and details):
            interval_ns = 0
        elif idle:
            interval_ns = IDLE_REFRESH_NS if ran_ns else ASLEEP_REFRESH_NS
        elif self._did_io or self._steadiness.has_changed(now_ns):  # A pause may be a freeze.
            interval_ns = 0
        elif self._background.explains(guest, ran_ns, checked_ns - self.io.polled_ns):
            interval_ns = BACKGROUND_REFRESH_NS
        else:
            interval_ns = 0
        due = exits or now_ns - self.io.polled_ns > interval_ns * jitter
        due |= self._report_check_ns is not None and now_ns > self._report_check_ns
        # A change of a limit can take QEMU so little time that it still counts as idle.
        details |= now_ns - self._details_ns > ASLEEP_REFRESH_NS
        return PollRequest(exits, details) if due else None

    def _details_every_ns(self, guest: Guest) -> float:
        """The first details leave some facts to the second."""
        is_known = guest.vm is self._detailed_vm and self._detailed_polls > 1
        return (
            self._guests.monitor(guest).stretched(DETAILS_EVERY_NS)
            if is_known
            else DETAILS_EVERY_NS
        )

    def is_steady(self, guest: Guest) -> bool:
        return self._steadiness.is_steady(self._guests.threads_checked_ns[guest.key])

    def record(self, guest: Guest, request: PollRequest, result: PollResult, did_io: bool) -> None:
        ran_ns = self.io.ran_since_poll_ns(self._guests.threads[guest.key].emulator_ns)
        elapsed_ns, has_exits = result.io_ns - self.io.polled_ns, result.exits is not None
        self.io.record_poll(result.io_ns, self._read_emulator_ns(guest))
        if has_exits:
            self.exits.record_poll(result.exits_ns, self._read_vcpu_ns(guest))
        if request.details:
            # A manager opens an image and plugs it in with separate commands. If the second ran
            # during this poll, its CPU time counts as the poll's, so another poll must follow.
            self._ran_since_details = self._detailed_vm not in (None, guest.vm)
            self._details_ns, self._detailed_vm = result.io_ns, guest.vm
            self._detailed_polls += 1
        self._background.record_poll(guest, ran_ns, elapsed_ns, did_io)
        self._steadiness.record_poll(result.monitor.io or {}, result.io_ns, elapsed_ns, ran_ns)
        self._plan_report_check(result, did_io)
        self._did_io, self.polls = did_io, self.polls + 1
        if has_exits or not did_io:
            loop = asyncio.get_running_loop()
            loop.call_later(SETTLE_S, self._discount_overhead, guest, has_exits)

    def _plan_report_check(self, result: PollResult, did_io: bool) -> None:
        """A guest whose I/O stops is idle or has hung. One more poll sees if it still reports."""
        if result.report_overdue_in_s is None:
            self._report_check_ns = None
        elif did_io or self._did_io:
            self._report_check_ns = result.io_ns + result.report_overdue_in_s * 1e9
        elif self._report_check_ns is not None and result.io_ns > self._report_check_ns:
            self._report_check_ns = None

    def forget_exits(self) -> None:
        self.exits = IdleTracker()

    def _discount_overhead(self, guest: Guest, has_exits: bool) -> None:
        if not self._did_io:
            self.io.discount_overhead(self._read_emulator_ns(guest))
        if has_exits:
            self.exits.discount_overhead(self._read_vcpu_ns(guest))

    def _read_emulator_ns(self, guest: Guest) -> int | None:
        found, reported = self._guests.threads[guest.key].roles, self._guests.monitor(guest).roles
        return read_run_ns(guest, {guest.vm.pid, *found.iothreads, *reported.iothreads})

    def _read_vcpu_ns(self, guest: Guest) -> int | None:
        found, reported = self._guests.threads[guest.key].roles, self._guests.monitor(guest).roles
        return read_run_ns(guest, (found.vcpus or reported.vcpus).values())
