"""The fleet view, and the way into each host's dashboard and back."""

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
from vmtop.tui.status import Status, recording_trouble
from vmtop.tui.table_screen import TableScreen
from vmtop.tui.views import HOME
from vmtop.tui.widgets.lines import Block

SURVEY_EVERY_S, EAGER_S = 1.0, 0.25


class FleetScreen(TableScreen):
    def __init__(
        self, fleet: Fleet, styles: Styles, config: Config, streams: Mapping[str, Iterable[Tree]]
    ) -> None:
        super().__init__(styles, config)
        self.fleet, self._streams, self.state.view = fleet, streams, "fleet"
        self.dashboards: dict[str, Dashboard] = {}
        self._host: str | None = None  # Whose dashboard is open.
        # The VM that is open there, and its keys: it has another while both ends seem to run.
        self._followed: dict[tuple[str | None, str], set[Hashable]] = {}
        self._survey, self._surveyed_s = fleet.survey(), time.monotonic()
        self._shown: object = None

    @property
    def _inner(self) -> Dashboard | None:
        return None if self._host is None else self.dashboards[self._host]

    def listen(self, trees: Iterable[Tree]) -> None:
        """Only the open host wakes the screen, or fifty would keep it busy."""
        for name, stream in self._streams.items():

            def tell(name: str = name) -> None:
                if name == self._host:
                    self.on_news()

            if live := self.fleet.feeds[name].live:
                live.listen(stream, tell)

    @property
    def is_outdated(self) -> bool:
        return self._inner.is_outdated if self._inner else self._shown is not self._survey

    @property
    def takes_text(self) -> bool:
        return self._inner.takes_text if self._inner else super().takes_text

    def work(self) -> float:
        fleet, inner, now_s = self.fleet, self._inner, time.monotonic()
        for feed in fleet.feeds.values():
            if feed.live and feed.live.crash:
                raise feed.live.crash
        waits_s = [inner.work()] if inner else []
        starting = any(host.summary is None for host in self._survey.hosts)
        every_s = EAGER_S if starting or fleet.time_us else min(SURVEY_EVERY_S, fleet.interval_s)
        if now_s - self._surveyed_s >= every_s:
            self._catch_up()
            for feed in fleet.feeds.values():  # Each marks its events, and fills in its history.
                if not (inner and feed is inner.feed) and time.monotonic() < now_s + 4 * SLICE_S:
                    feed.work()
        self._add_stale()
        return min([*waits_s, self._surveyed_s + every_s - time.monotonic()])

    def _catch_up(self) -> None:
        """While a host is open, the others follow its clock."""
        fleet, inner = self.fleet, self._inner
        if inner is None:
            fleet.play()
        elif player := inner.feed.player:
            playing = inner.feed.playing
            fleet.seek(player.position.time_us)
            fleet.playing = inner.feed.playing = playing
        elif fleet.time_us:
            fleet.go_to_now()
        self._survey, self._surveyed_s = fleet.survey(), time.monotonic()
        self._follow()

    def _add_stale(self) -> None:
        if self._host and (position := self.fleet.feeds[self._host].position):
            frame = position.frame
            frame.findings = with_stale(frame.findings, self._survey.stale.get(self._host))

    def _follow(self) -> None:
        if not ((inner := self._inner) and inner.state.vm):
            self._followed = {}
            return
        here = self._host, inner.state.vm[0]
        keys, vms = self._followed.get(here, set()), self._survey.vms
        self._followed = {here: keys}
        if row := next((vm for vm in vms if (vm.host, vm.vm_key) == here), None):
            keys.add(row.key)
        elif row := next((vm for vm in vms if vm.key in keys), None):
            self._followed = {(row.host, row.vm_key): {row.key}}
            there = self._enter(row.host)
            there.state.vm, there.state.vm_view = (row.vm_key, row.name), inner.state.vm_view
            if row.host != here[0]:
                there.state.message = f"Followed {row.name} from {here[0]} to {row.host}"

    def _enter(self, host: str) -> Dashboard:
        feed, left = self.fleet.feeds[host], self._inner
        if host not in self.dashboards:
            self.dashboards[host] = Dashboard(feed, self.styles, self.state.config)
            self.dashboards[host].state.in_fleet = True
        if left:
            left.leave()
        feed.playing, feed.speed, self._host = self.fleet.playing, self.fleet.speed, host
        self.dashboards[host].styles = self.styles
        return self.dashboards[host]

    def draw(self, width: int, height: int) -> Block:
        if inner := self._inner:
            self._add_stale()
            return inner.draw(width, height)
        panes, self._shown = Panes(self.state, History()), self._survey
        self.page = screen.draw(panes, self._survey, self._status(), width, height)
        self._drawn = panes.drawn
        return self.page

    def _status(self) -> Status:
        fleet, feeds = self.fleet, self.fleet.feeds.values()
        recorders = [feed.live.recorder for feed in feeds if feed.live and feed.live.recorder]
        alarm = next(filter(None, (recording_trouble(each.write_queue) for each in recorders)), "")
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
        pins = sorted((pin for feed in feeds for pin in feed.pins()), key=lambda pin: pin.time_us)
        timeline = Timeline(fleet.first_us, fleet.time_us, fleet.end_us, pins)
        replay = [] if fleet.is_live else [("REPLAY ", "memory bold")]
        return Status([*replay, pace, *rec], alarm, timeline, "")

    def press(self, key: str) -> None:
        if (inner := self._inner) is None:
            super().press(key)
        elif key == "escape" and inner.is_at_home:
            self._catch_up()
            self.fleet.speed, self._host = inner.feed.speed, None
            inner.leave()
            inner.feed.playing = self.fleet.time_us is None
        else:
            inner.press(key)
            self.styles, self.wants_to_quit = inner.styles, inner.wants_to_quit
            self._follow()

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
            self._follow()

    def _go(self, time_us: int) -> None:
        if not self.fleet.first_us:
            raise VmtopError("there is no history yet")
        self.fleet.playing = False
        self.fleet.seek(time_us)
        self._catch_up()

    def _on_pause(self, _: str) -> None:
        if self.fleet.playing:
            self._go(self._survey.time_us)
        else:
            self.fleet.play()
            self.fleet.playing = True

    def _on_step(self, key: str) -> None:
        step_us = round(self.fleet.interval_s * 1e6)
        self._go(self._survey.time_us + (step_us if key == "t" else -step_us))

    def _on_event(self, key: str) -> None:
        now_us, sign = self._survey.time_us, 1 if key == "n" else -1
        pins = (pin for feed in self.fleet.feeds.values() for pin in feed.pins() if pin.rank >= 0)
        beyond = [pin.time_us for pin in pins if (pin.time_us - now_us) * sign > 0]
        if not beyond:
            raise VmtopError(f"no {'later' if sign > 0 else 'earlier'} event")
        self._go(min(beyond) if sign > 0 else max(beyond))

    def _on_go_to(self, _: str) -> None:
        def accepted(text: str) -> None:
            if text.strip():
                offset_s = next((f.sample.utc_offset_s for f in self._survey.frames.values()), 0)
                times_us = self._survey.time_us, self.fleet.first_us, self.fleet.end_us
                self._go(parse_when(text).resolve(*times_us, offset_s))

        self.state.prompt = Prompt("Go to (03:12, -10m, ISO 8601):", "", accepted=accepted)

    def _on_speed(self, key: str) -> None:
        self.fleet.speed = next_speed(self.fleet.speed, faster=key == "]")

    def _on_now(self, _: str) -> None:
        self.fleet.go_to_now()
        self._catch_up()
