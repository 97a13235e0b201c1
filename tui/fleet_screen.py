"""The fleet view, from which the user opens and leaves each host's dashboard."""

import time
from collections.abc import Hashable, Iterable, Mapping

from vmtop.config.config import Config
from vmtop.errors import VmtopError
from vmtop.model.history import History
from vmtop.playback.feed import SLICE_S, next_speed
from vmtop.playback.fleet import Fleet, with_stale
from vmtop.recording.times import parse_when
from vmtop.sample.wire.tree import Tree
from vmtop.themes.styles import Styles
from vmtop.tui.dashboard import Dashboard
from vmtop.tui.screens import fleet as screen
from vmtop.tui.screens.panes import Panes
from vmtop.tui.screens.timeline import Timeline
from vmtop.tui.state import Prompt
from vmtop.tui.status import Status, recording_problem
from vmtop.tui.table_screen import TableScreen
from vmtop.tui.views import HOME
from vmtop.tui.widgets.lines import Block

SURVEY_EVERY_S, FAST_SURVEY_S = 1.0, 0.25


class FleetScreen(TableScreen):
    def __init__(
        self, fleet: Fleet, styles: Styles, config: Config, streams: Mapping[str, Iterable[Tree]]
    ) -> None:
        super().__init__(styles, config)
        self.fleet, self._streams, self.state.view = fleet, streams, "fleet"
        self.dashboards: dict[str, Dashboard] = {}
        self._host: str | None = None  # The host whose dashboard is open.
        # The open VM and its fleet keys. It has a second key while it seems to run on two hosts.
        self._followed: dict[tuple[str | None, str], set[Hashable]] = {}
        self._survey, self._surveyed_s = fleet.survey(), time.monotonic()
        self._shown: object = None

    @property
    def _dashboard(self) -> Dashboard | None:
        return None if self._host is None else self.dashboards[self._host]

    def listen(self, trees: Iterable[Tree]) -> None:
        """Only the open host triggers a redraw, because fifty hosts would redraw constantly."""
        for name, stream in self._streams.items():

            def notify(name: str = name) -> None:
                if name == self._host:
                    self.on_update()

            if live := self.fleet.feeds[name].live:
                live.listen(stream, notify)

    @property
    def is_outdated(self) -> bool:
        return self._dashboard.is_outdated if self._dashboard else self._shown is not self._survey

    @property
    def takes_text(self) -> bool:
        return self._dashboard.takes_text if self._dashboard else super().takes_text

    def work(self) -> float:
        fleet, dashboard, now_s = self.fleet, self._dashboard, time.monotonic()
        for feed in fleet.feeds.values():
            if feed.live and feed.live.crash:
                raise feed.live.crash
        waits_s = [dashboard.work()] if dashboard else []
        starting = any(host.summary is None for host in self._survey.hosts)
        every_s = (
            FAST_SURVEY_S if starting or fleet.time_us else min(SURVEY_EVERY_S, fleet.interval_s)
        )
        if now_s - self._surveyed_s >= every_s:
            self._refresh()
            for feed in fleet.feeds.values():  # Let each feed mark events and build history.
                if (
                    not (dashboard and feed is dashboard.feed)
                    and time.monotonic() < now_s + 4 * SLICE_S
                ):
                    feed.work()
        self._add_stale_fdb_findings()
        return min([*waits_s, self._surveyed_s + every_s - time.monotonic()])

    def _refresh(self) -> None:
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
        self._follow_open_vm()

    def _add_stale_fdb_findings(self) -> None:
        if self._host and (position := self.fleet.feeds[self._host].position):
            frame = position.frame
            frame.findings = with_stale(frame.findings, self._survey.stale.get(self._host))

    def _follow_open_vm(self) -> None:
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
            there = self._enter(row.host)
            there.state.vm, there.state.vm_view = (row.vm_key, row.name), dashboard.state.vm_view
            if row.host != here[0]:
                there.state.message = f"Followed {row.name} from {here[0]} to {row.host}"

    def _enter(self, host: str) -> Dashboard:
        feed, left = self.fleet.feeds[host], self._dashboard
        if host not in self.dashboards:
            self.dashboards[host] = Dashboard(feed, self.styles, self.state.config)
            self.dashboards[host].state.in_fleet = True
        if left:
            left.leave()
        feed.playing, feed.speed, self._host = self.fleet.playing, self.fleet.speed, host
        self.dashboards[host].styles = self.styles
        return self.dashboards[host]

    def draw(self, width: int, height: int) -> Block:
        if dashboard := self._dashboard:
            self._add_stale_fdb_findings()
            return dashboard.draw(width, height)
        panes, self._shown = Panes(self.state, History()), self._survey
        self.page = screen.draw(panes, self._survey, self._status(), width, height)
        self._drawn = panes.drawn
        return self.page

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

    def press(self, key: str) -> None:
        if (dashboard := self._dashboard) is None:
            super().press(key)
        elif key == "escape" and dashboard.is_at_home:
            self._refresh()
            self.fleet.speed, self._host = dashboard.feed.speed, None
            dashboard.leave()
            dashboard.feed.playing = self.fleet.time_us is None
        else:
            dashboard.press(key)
            self.styles, self.wants_to_quit = dashboard.styles, dashboard.wants_to_quit
            self._follow_open_vm()

    def _act(self, action: str, key: str) -> None:
        if not hasattr(self, f"_on_{action}"):
            raise VmtopError("that key is for one host; Enter opens one")
        super()._act(action, key)

    def _on_back(self, _: str) -> None:
        state = self.state
        state.filter, state.help_top = "" if state.help_top is None else state.filter, None

    def _on_open(self, _: str) -> None:
        if (focused := self._focused()) and focused.rows and self.state.help_top is None:
            row = focused.rows[self.state.panes[focused.pane.id].index]
            is_vm = focused.pane.id == screen.VMS_PANE.id
            if self.fleet.feeds[host := row.host if is_vm else row.name].position is None:
                raise VmtopError(row.summary or f"{host} has sent nothing yet")
            state = self._enter(host).state
            state.view, state.vm = HOME, (row.vm_key, row.name) if is_vm else None
            self._follow_open_vm()

    def _seek(self, time_us: int) -> None:
        if not self.fleet.first_us:
            raise VmtopError("there is no history yet")
        self.fleet.playing = False
        self.fleet.seek(time_us)
        self._refresh()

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

    def _on_go_to(self, _: str) -> None:
        def accepted(text: str) -> None:
            if text.strip():
                offset_s = next((f.sample.utc_offset_s for f in self._survey.frames.values()), 0)
                times_us = self._survey.time_us, self.fleet.first_us, self.fleet.end_us
                self._seek(parse_when(text).resolve(*times_us, offset_s))

        self.state.prompt = Prompt("Go to (03:12, -10m, ISO 8601):", "", accepted=accepted)

    def _on_speed(self, key: str) -> None:
        self.fleet.speed = next_speed(self.fleet.speed, faster=key == "]")

    def _on_now(self, _: str) -> None:
        self.fleet.go_to_now()
        self._refresh()
