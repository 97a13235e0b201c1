"""Key handlers for playback and notes, and for saving recordings, screenshots and casts."""

from vmtop.errors import VmtopError
from vmtop.playback.feed import Feed
from vmtop.playback.live import Live
from vmtop.playback.position import Position
from vmtop.recording.format import SUFFIX
from vmtop.recording.times import parse_when
from vmtop.tui.capture import Capture
from vmtop.tui.page import page_of
from vmtop.tui.screens.table_screen import TableScreen
from vmtop.tui.state import ViewState


class TimeKeys(TableScreen):
    def __init__(self, feed: Feed, state: ViewState, capture: Capture) -> None:
        super().__init__(state)
        self.feed, self.capture = feed, capture

    def _position(self) -> Position:
        if self.feed.position is None:
            raise VmtopError("there is no sample yet")
        return self.feed.position

    def _live(self, message_if_replay: str) -> Live:
        if self.feed.live is None:
            raise VmtopError(message_if_replay)
        return self.feed.live

    def _on_pause(self, _: str) -> None:
        self.feed.toggle_pause()

    def _on_step(self, key: str) -> None:
        self.feed.step(forward=key == "t")

    async def _on_go_to(self, _: str) -> None:
        def accepted(text: str) -> None:
            if text.strip():
                self.feed.go_to(parse_when(text))

        await self._ask("Go to (03:12, -10m, ISO 8601):", accepted)

    def _on_event(self, key: str) -> None:
        self.feed.go_to_pin(forward=key == "n")

    def _on_speed(self, key: str) -> None:
        self.feed.change_speed(faster=key == "]")
        if not (self.feed.player and self.feed.playing):
            self.state.message = f"Will play at {self.feed.speed:g}x"

    def _on_now(self, _: str) -> None:
        self.feed.go_to_now()

    async def _on_note(self, _: str) -> None:
        position = self._position()  # Taken now, because playback continues during typing.
        if not position.time_us:
            raise VmtopError("there is no history yet")

        def accepted(text: str) -> None:
            if text.strip():
                self.feed.add_note(position.time_us, text.strip())

        await self._ask(f"Note at {position.frame.time:%H:%M:%S}:", accepted)

    def _on_save(self, _: str) -> None:
        live = self._live("this is a recording already; `vmtop cut` saves a part of it")
        if live.recorder and not live.recorder.write_queue.error:
            raise VmtopError(f"already recording to {live.recorder.write_queue.path}; W stops")
        target = self.capture.target(self._position().frame, SUFFIX)
        live.start_recording(target)
        self.state.message = f"Saving the history, and recording on, to {target.path}"

    def _on_stop_saving(self, _: str) -> None:
        recorder = self.feed.live.stop_recording() if self.feed.live else None
        if recorder is None:
            raise VmtopError("nothing is being recorded")
        self.capture.close_later(recorder.write_queue)

    def _on_screenshot(self, _: str) -> None:
        self.capture.screenshot(self._position().frame, page_of(self.app), self.app.look)

    def _on_cast(self, _: str) -> None:
        self.capture.toggle_cast(self._position().frame, self.app.size)

    def _on_show_keys(self, _: str) -> None:
        self.state.show_keys ^= True
