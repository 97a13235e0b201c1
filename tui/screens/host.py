"""The screen of one host: its widgets, and the keys that move between views."""

import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from textual.app import ComposeResult
from textual.widget import Widget
from textual.widgets import ContentSwitcher, Static

from vmtop.diagnosis.mutes import MUTES, apply_mutes, mute
from vmtop.errors import VmtopError
from vmtop.fields.commands import pasteable
from vmtop.fields.text import printable
from vmtop.fields.usage import PROCESSES
from vmtop.fields.vms import VMS
from vmtop.formatting import name_some
from vmtop.model.findings import FindingRow
from vmtop.playback.feed import Feed
from vmtop.playback.position import Position
from vmtop.quantities import parse_seconds
from vmtop.recording.index import TimedMark
from vmtop.sample.wire.protocol import MAX_INTERVAL_S, MIN_INTERVAL_S
from vmtop.tui import navigation
from vmtop.tui.capture import Capture
from vmtop.tui.drawing import chrome
from vmtop.tui.drawing.context import DrawContext
from vmtop.tui.drawing.lines import Block
from vmtop.tui.keys import TAB_KEYS
from vmtop.tui.screens.probe_keys import ProbeKeys
from vmtop.tui.screens.table_screen import Command, sentence
from vmtop.tui.state import ViewState
from vmtop.tui.status import Status, read_status
from vmtop.tui.tabs import HOME, TABS, siblings
from vmtop.tui.views import events, findings
from vmtop.tui.views.registry import GONE, VIEWS
from vmtop.tui.widgets.bars import BottomLine, Headline, TabBar, TimelineBar
from vmtop.tui.widgets.picture import Bar
from vmtop.tui.widgets.table import TablePane
from vmtop.tui.widgets.text import TextPane
from vmtop.tui.widgets.view import View

INTERVALS_S = (0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60)
_SORTS = {
    VMS.id: ("cpu_pct", "rss_bytes", "ios_per_s"),
    PROCESSES.id: ("cpu_pct", "rss_bytes", "io_bytes_per_s"),
}
KEYS_SHOWN_S = 2.0
_KEY_NAMES = {" ": "Space", "escape": "Esc", "up": "↑", "down": "↓", "left": "←", "right": "→"}
_NO_INTERVAL = "a recording has its own interval; [ and ] change the speed"


class HostScreen(ProbeKeys):
    def __init__(self, feed: Feed, state: ViewState, capture: Capture | None = None) -> None:
        super().__init__(feed, state, capture or Capture())
        self.leave: Callable[[], Awaitable[None]] | None = None  # Returns to the fleet.
        self._pressed: list[str] = []
        self._pressed_s = 0.0
        self._shown: tuple[object, ...] = ()
        self._waiting = Static(markup=False, id="waiting")
        self._switcher = ContentSwitcher(self._waiting, initial="waiting")
        self._views: dict[str, View] = {}
        self._view: View | None = None
        self._headline = Headline(self._verdict_lines, "headline")
        self._above = (
            Bar(lambda c, width: [chrome.title_line(c.frame, c.status.mode, width)], "title"),
            Bar(lambda context, width: [chrome.host_line(context.frame, width)], "meters"),
            self._headline,
            TabBar(),
        )
        self._timeline = TimelineBar()
        self._bottom = BottomLine(lambda c: chrome.message_line(c.state) or chrome.recent_event(c))

    def compose(self) -> ComposeResult:
        yield from (*self._above, self._switcher, self._timeline, self._bottom)

    def call_on_change(self, callback: Callable[[], None]) -> None:
        if self.feed.live:
            self.feed.live.on_change = callback

    def _inputs(self) -> tuple[Position | None, Status, list[TimedMark], str]:
        status = read_status(self.feed, self.capture.cast is not None, " ".join(self._pressed))
        return self.feed.position, status, self.feed.timed_marks(), self.state.message

    async def work(self) -> float:
        if self.feed.live and self.feed.live.crash:
            raise self.feed.live.crash
        self.send_view_requests()
        wait_s = self.feed.work()
        self.state.message = sentence(self.capture.poll_result()) or self.state.message
        if time.monotonic() - self._pressed_s > KEYS_SHOWN_S:
            self._pressed = []
        if self._inputs() != self._shown:
            await self.show()
        return min(wait_s, 0.1) if self.capture.busy or self._pressed else wait_s

    async def _fill(self) -> None:
        position, status, timed_marks, _ = self._shown = self._inputs()
        if position is None:
            self._waiting.update(printable(status.alarm) or "Looking for VMs…")
            return
        context = DrawContext(position, self.state, timed_marks, status)
        view = await self._switch_to(
            GONE if self.state.vm and not context.open_vm else self.state.screen
        )
        view.show(context)
        self._headline.can_focus = self.state.screen == HOME and _has_trouble(context)
        for bar in (*self._above, self._timeline):
            bar.context = context
        self._bottom.show(context)
        self._keep_focus()

    async def _switch_to(self, name: str) -> View:
        if name not in self._views:
            self._views[name] = View(*VIEWS[name](), id=f"view-{name}")
            await self._switcher.add_content(self._views[name])
        if (view := self._views[name]) is not self._view:
            if self._view:
                self._view.show(None)
            self._view, self._switcher.current = view, view.id
        return view

    def _verdict_lines(self, context: DrawContext, width: int) -> Block:
        height = self.app.size.height
        if _has_trouble(context) and height >= 8 and width >= 20:
            is_brief = self.state.screen == "findings" or height < 16
            most = 1 if is_brief else 4 if height >= 40 else 2
            return findings.headline(context, width, most, self._is_on_finding)
        if height < 16 and not context.status.alarm:
            return []
        return [chrome.notice_line(context, (table.pane.table.id for table in self.tables), width)]

    @property
    def tables(self) -> list[TablePane]:
        return self._view.tables if self._view else []

    def _focusable(self) -> list[Widget]:
        texts = self._view.scrolling_texts if self._view else []
        return [*[self._headline] * self._headline.can_focus, *self.tables, *texts]

    @property
    def _is_on_finding(self) -> bool:
        return self.focused is self._headline

    def _situations(self) -> set[str]:
        situations = {
            "on a finding": self._is_on_finding,
            "one VM": self.state.vm is not None,
            "in a fleet": self.leave is not None and self.state.screen == HOME,
            "playing": self.feed.playing,
            "replay": self.feed.player is not None,
            "flight recorder": self.feed.has_flight_recorder and self.feed.player is None,
            "live": self.feed.live is not None,
        }
        return {name for name, applies in situations.items() if applies}

    def commands(self) -> Iterator[Command]:
        frame = self.feed.position.frame if self.feed.position else None
        for name, go in navigation.destinations(self.state, frame):
            yield Command(printable(name), go)
        yield from super().commands()

    async def action_press(self, key: str) -> None:
        if self.state.show_keys:
            name = _KEY_NAMES.get(key) or (key if len(key) == 1 else key.title())
            self._pressed, self._pressed_s = [*self._pressed[-5:], name], time.monotonic()
        await super().action_press(key)

    def _act(self, action: str, key: str) -> Awaitable[None] | None:
        return None if self._handle_flame_key(key) else super()._act(action, key)

    async def on_headline_opened(self) -> None:
        await self.action_press("!")

    async def on_tab_bar_chosen(self, event: TabBar.Chosen) -> None:
        if len(event.target) == 1:
            await self.action_press(event.target)
        else:
            await self.perform(partial(self._go_to_sibling, event.target))

    async def on_timeline_bar_moved(self, event: TimelineBar.Moved) -> None:
        await self.perform(partial(self.feed.seek, event.time_us))

    async def on_timeline_bar_stepped(self, event: TimelineBar.Stepped) -> None:
        await self.action_press("t" if event.is_forward else "T")

    async def _on_back(self, _: str) -> None:
        state = self.state
        if state.vm:
            state.vm = None
        elif state.filter:
            state.filter = ""
        elif state.view == HOME and self.leave:
            await self.leave()
        else:
            state.view = HOME

    def _on_tab(self, key: str) -> None:
        state, views = self.state, list(TABS.values())[TAB_KEYS.index(key)]
        if state.screen in views:
            self._on_view("v")
        elif state.view not in views:
            state.view = next(iter(views))
        state.vm = None

    def _on_view(self, key: str) -> None:
        names = list(siblings(self.state.screen))
        index = names.index(self.state.screen) + (1 if key == "v" else -1)
        self._go_to_sibling(names[index % len(names)])

    def _go_to_sibling(self, name: str) -> None:
        state = self.state
        state.vm_view, state.view = (name, state.view) if state.vm else (state.vm_view, name)

    def _on_findings(self, _: str) -> None:
        self.state.view, self.state.vm = "findings", None

    def _finding(self, purpose: str) -> FindingRow:
        """The selected one, or else the worst."""
        rows = self._position().frame.findings
        if self.state.screen == "findings" and self.table:
            rows = list(filter(None, [self.table.selected]))
        if not rows:
            raise VmtopError(f"there is no finding to {purpose}")
        return rows[0]

    def _on_mute(self, key: str) -> None:
        if key == "X":
            MUTES.clear()
            self.state.message = "No finding is muted."
        else:
            mute(row := self._finding("mute"))
            whose = f" of {name_some(list(row.victims))}" if row.victims else ""
            self.state.message = f"Muted {row.kind}{whose} until vmtop exits. X unmutes."
        apply_mutes(self._position().frame)

    def _on_copy(self, key: str) -> None:
        row = self._finding("copy")
        self.app.copy_to_clipboard(pasteable(row.command) if key == "y" else findings.as_text(row))
        what = "command" if key == "y" else "finding"
        self.state.message = (
            f"Sent the {what} to the terminal's clipboard. If it has none, S lets you select."
        )

    def _on_open(self, _: str) -> None:
        table, state = self.table, self.state
        if self._is_on_finding:
            self._on_findings("!")
        elif table and (row := table.selected) and not state.vm:
            table.select(table.state.index)
            if table.pane.id == events.PANE.id:
                self.feed.seek(row.key.time_us)
                state.view = HOME
            else:
                navigation.open_row(state, table.pane.table, row, self._position().frame)

    def _scroll(self, rows: int) -> None:
        """In the overview, the worst finding lies above the first VM."""
        table = self.table
        is_at_the_top = table is not None and table is self.tables[0] and not table.state.index
        if isinstance(self.focused, TextPane):
            self.focused.scroll_relative(y=rows, animate=False, immediate=True)
        elif self._is_on_finding and table and rows == 1:
            self._choose_pane(table)
        elif self._headline.can_focus and is_at_the_top and rows < 0:
            self._choose_pane(self._headline)
        else:
            super()._scroll(rows)

    def _on_sort_by(self, key: str) -> None:
        for table in self.tables:
            if sorts := _SORTS.get(table.pane.table.id):
                table.sort_by(sorts["PMD".index(key)])

    def _on_interval(self, key: str) -> None:
        live = self._live(_NO_INTERVAL)
        now_s = live.interval_s
        if key == "-":
            live.set_interval(max((s for s in INTERVALS_S if s < now_s), default=now_s))
        else:
            live.set_interval(min((s for s in INTERVALS_S if s > now_s), default=now_s))

    async def _on_ask_interval(self, _: str) -> None:
        live = self._live(_NO_INTERVAL)

        def accepted(text: str) -> None:
            try:
                seconds = parse_seconds(text) or 0
            except VmtopError as error:
                self.state.message = str(error)
                return
            if MIN_INTERVAL_S <= seconds <= MAX_INTERVAL_S:
                live.set_interval(seconds)
            elif text:
                limits = f"{MIN_INTERVAL_S:g} to {MAX_INTERVAL_S:g}"
                self.state.message = f'"{text}" is not a number of seconds from {limits}'

        await self._ask("Interval in seconds:", accepted)


def _has_trouble(context: DrawContext) -> bool:
    return not context.status.alarm and any(row.is_trouble for row in context.frame.findings)
