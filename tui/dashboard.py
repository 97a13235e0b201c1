"""The dashboard of one host: draws its current view, and handles the navigation keys."""

import time
from collections.abc import Iterable

from vmtop.config.config import Config
from vmtop.diagnosis.mutes import MUTES, apply_mutes, mute
from vmtop.errors import VmtopError
from vmtop.fields.text import printable
from vmtop.fields.vms import VMS
from vmtop.formatting import name_some
from vmtop.playback.feed import Feed
from vmtop.playback.position import Position
from vmtop.quantities import parse_seconds
from vmtop.recording.index import TimedMark
from vmtop.sample.wire.protocol import MAX_INTERVAL_S, MIN_INTERVAL_S
from vmtop.sample.wire.tree import Tree
from vmtop.themes.styles import Styles
from vmtop.tui import navigation
from vmtop.tui.keys import TAB_KEYS
from vmtop.tui.probe_keys import ProbeKeys
from vmtop.tui.screens import events, findings
from vmtop.tui.screens.draw_context import DrawContext
from vmtop.tui.screens.page import draw_page
from vmtop.tui.state import Prompt
from vmtop.tui.status import Status, read_status
from vmtop.tui.table_screen import sentence
from vmtop.tui.views import HOME, TABS, siblings
from vmtop.tui.widgets.lines import Block, fill

INTERVALS_S = (0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60)
_VM_SORTS = {"P": "cpu_pct", "M": "rss_bytes", "D": "ios_per_s"}
KEYS_SHOWN_S = 2.0
_KEY_NAMES = {" ": "Space", "escape": "Esc", "up": "↑", "down": "↓", "left": "←", "right": "→"}
_NO_INTERVAL = "a recording has its own interval; [ and ] change the speed"


class Dashboard(ProbeKeys):
    def __init__(self, feed: Feed, styles: Styles, config: Config | None = None) -> None:
        super().__init__(feed, styles, config)
        self._pressed: list[str] = []
        self._pressed_s = 0.0
        self._shown: tuple[object, ...] = ()

    def _inputs(self) -> tuple[Position | None, Status, list[TimedMark], str]:
        status = read_status(self.feed, self.capture.cast is not None, " ".join(self._pressed))
        return self.feed.position, status, self.feed.timed_marks(), self.state.message

    def listen(self, trees: Iterable[Tree]) -> None:
        if self.feed.live:
            self.feed.live.listen(trees, lambda: self.on_update())

    @property
    def awaits_first_sample(self) -> bool:
        return self.feed.position is None

    def draw(self, width: int, height: int) -> Block:
        position, status, timed_marks, _ = self._shown = self._inputs()
        if position is None:
            return fill(
                [[(f" {printable(status.alarm) or 'Looking for VMs…'}", "dim")]], width, height
            )
        context = DrawContext(position, self.state, timed_marks)
        self.page, self._drawn = (
            draw_page(context, status, width, height, self._chooser),
            context.drawn,
        )
        if self.capture.cast:
            self.capture.cast.add(self.page, self.styles)
        return self.page

    @property
    def is_outdated(self) -> bool:
        return self._inputs() != self._shown

    def work(self) -> float:
        if self.feed.live and self.feed.live.crash:
            raise self.feed.live.crash
        self._send_view_requests()
        wait_s = self.feed.work()
        self.state.message = sentence(self.capture.poll_result()) or self.state.message
        if time.monotonic() - self._pressed_s > KEYS_SHOWN_S:
            self._pressed = []
        return min(wait_s, 0.1) if self.capture.busy or self._pressed else wait_s

    @property
    def is_at_home(self) -> bool:
        """Whether the overview is showing, with nothing open that Esc would close."""
        state = self.state
        busy = state.prompt or state.filter or self._chooser or state.help_top is not None
        return state.screen == HOME and not busy

    def leave(self) -> None:
        """Reset the view on leaving this host, so that its agent stops view-specific reads."""
        self.state.view, self.state.vm = HOME, None
        self._send_view_requests()

    def press(self, key: str) -> None:
        if self.state.show_keys and (not self.state.prompt or key in ("enter", "escape")):
            name = _KEY_NAMES.get(key) or (key if len(key) == 1 else key.title())
            self._pressed, self._pressed_s = [*self._pressed[-5:], name], time.monotonic()
        super().press(key)

    def _act(self, action: str, key: str) -> None:
        if not self._handle_flame_key(key):
            super()._act(action, key)

    def _on_back(self, _: str) -> None:
        state = self.state
        if state.help_top is not None:
            state.help_top = None
        elif state.vm:
            state.vm = None
        elif state.filter:
            state.filter = ""
        else:
            state.view = HOME

    def _on_tab(self, key: str) -> None:
        state, views = self.state, list(TABS.values())[TAB_KEYS.index(key)]
        if state.screen in views and state.help_top is None:
            self._on_view("v")
        elif state.view not in views:
            state.view = next(iter(views))
        state.vm = state.help_top = None

    def _on_view(self, key: str) -> None:
        state, names = self.state, list(siblings(self.state.screen))
        name = names[(names.index(state.screen) + (1 if key == "v" else -1)) % len(names)]
        state.vm_view, state.view = (name, state.view) if state.vm else (state.vm_view, name)

    def _on_findings(self, _: str) -> None:
        self.state.view, self.state.vm, self.state.help_top = "findings", None, None

    def _on_mute(self, key: str) -> None:
        frame, focused = self._position().frame, self._focused()
        if key == "X":
            MUTES.clear()
            self.state.message = "No finding is muted."
        else:
            rows, index = frame.findings, 0
            if focused and focused.pane.id == findings.PANE.id:
                rows, index = list(focused.rows), self.state.panes[focused.pane.id].index
            if not rows:
                raise VmtopError("there is no finding to mute")
            mute(row := rows[index])
            whose = f" of {name_some(list(row.victims))}" if row.victims else ""
            self.state.message = f"Muted {row.kind}{whose} until vmtop exits. X unmutes."
        apply_mutes(frame)

    def _on_pane(self, key: str) -> None:
        if self.state.on_finding:
            self.state.left_finding = True
        else:
            super()._on_pane(key)

    def _on_open(self, _: str) -> None:
        focused, state = self._focused(), self.state
        if state.on_finding and state.help_top is None:
            self._on_findings("!")
            return
        if not (focused and focused.rows) or state.vm or state.help_top is not None:
            return
        if focused.pane.id == events.PANE.id:
            self.feed.seek(focused.rows[state.panes[focused.pane.id].index].key.time_us)
            state.view = HOME
        else:
            navigation.open_selected(state, focused, self._position().frame)

    def _scroll(self, rows: int) -> None:
        state, focused = self.state, self._focused()
        if state.help_top is None and state.on_finding and rows == 1:
            state.left_finding = True
            return
        if state.help_top is None and focused and state.screen == HOME:
            at_the_top = state.panes[focused.pane.id].index == 0 and focused is self._drawn[0]
            state.left_finding = not (at_the_top and rows < 0)
        super()._scroll(rows)

    def _on_sort_by(self, key: str) -> None:
        for drawn in self._drawn:
            if drawn.pane.table is VMS:
                pane = self.state.panes[drawn.pane.id]
                pane.sort, pane.reverse, pane.column_page = _VM_SORTS[key], False, 0

    def _on_interval(self, key: str) -> None:
        live = self._live(_NO_INTERVAL)
        now_s = live.interval_s
        if key == "-":
            live.set_interval(max((s for s in INTERVALS_S if s < now_s), default=now_s))
        else:
            live.set_interval(min((s for s in INTERVALS_S if s > now_s), default=now_s))

    def _on_ask_interval(self, _: str) -> None:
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

        self.state.prompt = Prompt("Interval in seconds:", "", accepted=accepted)
