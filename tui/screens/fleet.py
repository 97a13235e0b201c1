"""The fleet view, from which the user opens and leaves each host's dashboard."""

import time
from collections.abc import Awaitable, Callable, Hashable, Iterator
from functools import partial

from textual.app import ComposeResult
from textual.containers import Vertical

from vmtop.config.config import Config
from vmtop.errors import VmtopError
from vmtop.fields.text import printable
from vmtop.playback.feed import SLICE_S, next_speed
from vmtop.playback.fleet import Fleet, with_stale
from vmtop.recording.times import parse_when
from vmtop.tui.capture import Capture
from vmtop.tui.drawing.chrome import message_line
from vmtop.tui.drawing.timeline import Timeline
from vmtop.tui.screens.host import HostScreen
from vmtop.tui.screens.table_screen import Command, TableScreen
from vmtop.tui.state import ViewState
from vmtop.tui.status import Status, recording_problem
from vmtop.tui.tabs import HOME
from vmtop.tui.views import fleet as view
from vmtop.tui.widgets.bars import BottomLine, TimelineBar
from vmtop.tui.widgets.picture import Bar
from vmtop.tui.widgets.table import TablePane
from vmtop.tui.widgets.view import View

SURVEY_EVERY_S, FAST_SURVEY_S = 1.0, 0.25


class FleetScreen(TableScreen):
    def __init__(self, fleet: Fleet, config: Config) -> None:
        super().__init__(ViewState(config, view="fleet"))
        self.fleet, self.capture = fleet, Capture()
        self._states: dict[str, ViewState] = {}  # Of the hosts that have been open.
        self._host: str | None = None
        self._dashboard: HostScreen | None = None  # The screen of that host.
        # The open VM and its fleet keys. It has a second key while it seems to run on two hosts.
        self._followed: dict[tuple[str | None, str], set[Hashable]] = {}
        self._survey, self._surveyed_s = fleet.survey(), time.monotonic()
        self._filtered = ""
        self._bars = Bar(view.title, "title"), Bar(view.headline), TimelineBar()
        self._view = View(*view.compose(), id="view-fleet")
        self._bottom = BottomLine(lambda context: message_line(context.state))

    def compose(self) -> ComposeResult:
        title, headline, timeline = self._bars
        yield from (title, headline, Vertical(self._view), timeline, self._bottom)

    def call_on_change(self, callback: Callable[[], None]) -> None:
        """Only the open host triggers a redraw, because fifty hosts would redraw constantly."""
        for name, feed in self.fleet.feeds.items():
            if feed.live:
                feed.live.on_change = partial(self._notify, name, callback)

    def _notify(self, host: str, callback: Callable[[], None]) -> None:
        if host == self._host:
            callback()

    async def work(self) -> float:
        fleet, dashboard, now_s = self.fleet, self._dashboard, time.monotonic()
        for feed in fleet.feeds.values():
            if feed.live and feed.live.crash:
                raise feed.live.crash
        self._add_stale_fdb_findings()
        waits_s = [await dashboard.work()] if dashboard else []
        starting = any(host.summary is None for host in self._survey.hosts)
        every_s = (
            FAST_SURVEY_S if starting or fleet.time_us else min(SURVEY_EVERY_S, fleet.interval_s)
        )
        if now_s - self._surveyed_s >= every_s:
            self._refresh_survey()
            await self.show()
            for feed in fleet.feeds.values():  # Let each feed mark events and build history.
                is_open = dashboard and feed is dashboard.feed
                if not is_open and time.monotonic() < now_s + 8 * SLICE_S:
                    feed.work()
        await self._follow_open_vm()
        return min([*waits_s, self._surveyed_s + every_s - time.monotonic()])

    def _refresh_survey(self) -> None:
        """Survey the fleet again. While a host is open, the others follow its position in time."""
        fleet, dashboard = self.fleet, self._dashboard
        if dashboard is None:
            fleet.play()
        elif player := dashboard.feed.player:
            playing = dashboard.feed.playing
            fleet.seek(player.position.time_us)
            fleet.playing = dashboard.feed.playing = playing
        elif fleet.time_us:
            fleet.go_to_now()
        self._survey, self._surveyed_s = fleet.survey(), time.monotonic()

    def _add_stale_fdb_findings(self) -> None:
        if self._host and (position := self.fleet.feeds[self._host].position):
            frame = position.frame
            frame.findings = with_stale(frame.findings, self._survey.stale.get(self._host))

    async def _follow_open_vm(self) -> None:
        if not ((dashboard := self._dashboard) and dashboard.state.vm):
            self._followed = {}
            return
        here = self._host, dashboard.state.vm[0]
        keys, vms = self._followed.get(here, set()), self._survey.vms
        self._followed = {here: keys}
        if row := next((vm for vm in vms if (vm.host, vm.vm_key) == here), None):
            keys.add(row.key)
        elif row := next((vm for vm in vms if vm.key in keys), None):
            self._followed = {(row.host, row.vm_key): {row.key}}
            await self._enter(row.host, (row.vm_key, row.name), dashboard.state.vm_view)
            if row.host != here[0]:
                self._states[row.host].message = f"Followed {row.name} from {here[0]} to {row.host}"

    async def _enter(self, host: str, vm: tuple[str, str] | None, vm_view: str = "vm") -> None:
        if (feed := self.fleet.feeds[host]).position is None:
            why = next(row.summary for row in self._survey.hosts if row.name == host)
            raise VmtopError(why or f"{host} has sent nothing yet")
        await self._close_host()
        state = self._states.setdefault(host, ViewState(self.state.config))
        state.view, state.vm, state.vm_view = HOME, vm, vm_view
        feed.playing, feed.speed = self.fleet.playing, self.fleet.speed
        self._host, self._dashboard = host, HostScreen(feed, state, self.capture)
        self._dashboard.leave = self._leave
        feed.set_on_screen(True)
        self._add_stale_fdb_findings()
        await self.app.push_screen(self._dashboard)
        await self._dashboard.show()

    async def _close_host(self) -> None:
        """Its agent stops the reads that only a view needs."""
        if dashboard := self._dashboard:
            dashboard.state.view, dashboard.state.vm = HOME, None
            dashboard.send_view_requests()
            dashboard.feed.set_on_screen(False)
            self._host = self._dashboard = None
            while self.app.screen is not self:
                await self.app.pop_screen()

    async def _leave(self) -> None:
        if dashboard := self._dashboard:
            self._refresh_survey()
            self.fleet.speed = dashboard.feed.speed
            dashboard.feed.playing = self.fleet.time_us is None
            await self._close_host()
            await self.show()

    async def _fill(self) -> None:
        if self._dashboard:
            return
        context = view.FleetContext(self._survey, self.state, self._status())
        self._view.show(context)
        for bar in self._bars:
            bar.context = context
        self._bottom.show(context)
        if self.state.filter != self._filtered:  # A search that names no host is for a VM.
            text = self._filtered = self.state.filter
            names = (host.name.casefold() for host in context.listed(view.HOSTS_PANE))
            if context.listed(view.VMS_PANE) and not any(text.casefold() in name for name in names):
                self.state.focus[self.state.screen] = view.VMS_PANE.id
        self._keep_focus()

    @property
    def tables(self) -> list[TablePane]:
        return self._view.tables

    def _situations(self) -> set[str]:
        return {"replay" if self.fleet.time_us else "live", *["playing"] * self.fleet.playing}

    def commands(self) -> Iterator[Command]:
        for host in self._survey.hosts:
            yield Command(printable(f"Host {host.name}"), partial(self._enter, host.name, None))
        for vm in self._survey.vms:
            name = printable(f"VM {vm.name} on {vm.host}")
            yield Command(name, partial(self._enter, vm.host, (vm.vm_key, vm.name)))
        yield from super().commands()

    async def on_timeline_bar_moved(self, event: TimelineBar.Moved) -> None:
        await self.perform(partial(self._seek, event.time_us))

    def _status(self) -> Status:
        fleet, feeds = self.fleet, self.fleet.feeds.values()
        recorders = [feed.live.recorder for feed in feeds if feed.live and feed.live.recorder]
        alarm = next(filter(None, (recording_problem(each.write_queue) for each in recorders)), "")
        rec = (
            [("  ● rec", "critical")]
            if any(not each.write_queue.error for each in recorders)
            else []
        )
        if fleet.time_us is None:
            return Status([("● LIVE", "ok bold"), *rec], alarm, None, "")
        pace = (f"▸ {fleet.speed:g}x", "ok bold") if fleet.playing else ("PAUSED", "warning bold")
        if fleet.playing and not fleet.is_live and fleet.time_us >= fleet.end_us:
            pace = ("at its end", "dim")
        timed_marks = sorted(
            (timed for feed in feeds for timed in feed.timed_marks()),
            key=lambda timed: timed.time_us,
        )
        timeline = Timeline(fleet.first_us, fleet.time_us, fleet.end_us, timed_marks)
        replay = [] if fleet.is_live else [("REPLAY ", "memory bold")]
        return Status([*replay, pace, *rec], alarm, timeline, "")

    def _act(self, action: str, key: str) -> Awaitable[None] | None:
        if not hasattr(self, f"_on_{action}"):
            raise VmtopError("that key is for one host; Enter opens one")
        return super()._act(action, key)

    def _on_back(self, _: str) -> None:
        self.state.filter = ""

    async def _on_open(self, _: str) -> None:
        if (table := self.table) and (row := table.selected):
            is_vm = table.pane.id == view.VMS_PANE.id
            await self._enter(
                row.host if is_vm else row.name, (row.vm_key, row.name) if is_vm else None
            )
            await self._follow_open_vm()

    def _seek(self, time_us: int) -> None:
        if not self.fleet.first_us:
            raise VmtopError("there is no history yet")
        self.fleet.playing = False
        self.fleet.seek(time_us)
        self._refresh_survey()

    def _on_pause(self, _: str) -> None:
        if self.fleet.playing:
            self._seek(self._survey.time_us)
        else:
            self.fleet.play()
            self.fleet.playing = True

    def _on_step(self, key: str) -> None:
        step_us = round(self.fleet.interval_s * 1e6)
        self._seek(self._survey.time_us + (step_us if key == "t" else -step_us))

    def _on_event(self, key: str) -> None:
        now_us, sign = self._survey.time_us, 1 if key == "n" else -1
        timed_marks = (
            timed
            for feed in self.fleet.feeds.values()
            for timed in feed.timed_marks()
            if timed.rank >= 0
        )
        beyond = [timed.time_us for timed in timed_marks if (timed.time_us - now_us) * sign > 0]
        if not beyond:
            raise VmtopError(f"no {'later' if sign > 0 else 'earlier'} event")
        self._seek(min(beyond) if sign > 0 else max(beyond))

    async def _on_go_to(self, _: str) -> None:
        def accepted(text: str) -> None:
            if text.strip():
                offset_s = next((f.sample.utc_offset_s for f in self._survey.frames.values()), 0)
                times_us = self._survey.time_us, self.fleet.first_us, self.fleet.end_us
                self._seek(parse_when(text).resolve(*times_us, offset_s))

        await self._ask("Go to (03:12, -10m, ISO 8601):", accepted)

    def _on_speed(self, key: str) -> None:
        self.fleet.speed = next_speed(self.fleet.speed, faster=key == "]")

    def _on_now(self, _: str) -> None:
        self.fleet.go_to_now()
        self._refresh_survey()
