"""Key handlers that start probes, and that control the views of their results."""

from msgspec.structs import replace

from vmtop.errors import VmtopError
from vmtop.fields.lines import TRACE
from vmtop.fields.profile import folded_stacks
from vmtop.model.vms.rows import VmRow
from vmtop.playback.feed import Feed
from vmtop.sample.layers import LAYERS
from vmtop.sample.wire.protocol import Request
from vmtop.tui import navigation
from vmtop.tui.capture import Capture
from vmtop.tui.drawing import flame
from vmtop.tui.screens.time_keys import TimeKeys
from vmtop.tui.state import ViewState
from vmtop.tui.tabs import siblings
from vmtop.tui.views import latency, usage

_NOT_LIVE = "a recording has only the probes that ran when it was made"


class ProbeKeys(TimeKeys):
    def __init__(self, feed: Feed, state: ViewState, capture: Capture) -> None:
        super().__init__(feed, state, capture)
        self._asked: dict[str, object] = {}

    def _selected_vm(self) -> VmRow | None:
        frame, table = self._position().frame, self.table
        if self.state.vm:
            return next((vm for vm in frame.vms if vm.key == self.state.vm[0]), None)
        return navigation.vm_of_row(table.selected, frame) if table else None

    def send_view_requests(self) -> None:
        """The agent reads some things only while they show, and queries an open VM more often."""
        state = self.state
        wanted = {
            "trace": state.screen == "trace",
            "focus": state.vm[0] if state.vm else "",
            "usage": state.screen in usage.NEED_USAGE,
        }
        for name, value in wanted.items():
            if self.feed.live and (value or None) != (self._asked.get(name) or None):
                self.feed.live.send(replace(Request(), **{name: value}))
        self._asked = wanted

    def _on_measure(self, _: str) -> None:
        if self.state.screen not in ("latency", "vm-latency"):
            raise VmtopError("m is for the heatmap, in view 6")
        latency.next_measure(self.state, self._position().frame)

    def _on_layers(self, _: str) -> None:
        live, vm = self._live(_NOT_LIVE), self._selected_vm()
        running = live.now.frame.sample.reading(LAYERS).data if live.now else None
        if running and (vm is None or vm.key == running.vm):
            live.send(Request(layers=""))
            self.state.message = "The finer layers are off"
            return
        if vm is None:
            raise VmtopError("select a VM first")
        live.send(Request(layers=vm.key))
        self.feed.go_to_now()
        if self.state.screen != "waterfall":
            self.state.vm, self.state.vm_view = (vm.key, vm.name), "vm-latency"

    def _on_profile(self, _: str) -> None:
        live, state = self._live(_NOT_LIVE), self.state
        vm = None if state.screen in siblings("profile") else self._selected_vm()
        live.send(Request(profile=vm.key if vm else ""))
        self.feed.go_to_now()
        state.view = state.view if state.view in siblings("profile") else "profile"
        state.vm, state.flame_path, state.flame_zoom = None, (), 0

    def _on_export(self, _: str) -> None:
        frame = self._position().frame
        if not frame.stacks:
            raise VmtopError("there is no profile to save; p takes one")
        self.capture.save(frame, ".folded", folded_stacks(frame.stacks))

    async def _on_find(self, key: str) -> None:
        if self.state.screen != "trace":
            raise VmtopError("f searches the trace, in view 9; here, / filters")

        def accepted(text: str) -> None:
            self.state.search_text = text.strip() or self.state.search_text
            self._find_earlier()

        if key == "F" and self.state.search_text:
            self._find_earlier()
        else:
            await self._ask("Find, going back:", accepted)

    def _find_earlier(self) -> None:
        table, text = self.table, self.state.search_text
        if not (table and text):
            return
        rows, pane = table.listing.rows, table.state
        indexes = reversed(range(min(pane.index + (pane.selected is None), len(rows))))
        found = next((n for n in indexes if TRACE.matches(rows[n], text.casefold())), None)
        if found is None:
            raise VmtopError(f'no earlier event has "{text}"')
        pane.index, pane.selected = found, rows[found].key
        if self.feed.playing:
            self.feed.toggle_pause()

    def _handle_flame_key(self, key: str) -> bool:
        """Returns whether the flame graph used the key."""
        state, position = self.state, self.feed.position
        if state.screen != "profile" or position is None:
            return False
        path = flame.existing(position.frame.flame, state.flame_path)
        if key == "enter" or (key == "escape" and state.flame_zoom):
            state.flame_zoom = len(path) if key == "enter" else 0
        elif key in flame.MOVES:
            state.flame_path = flame.walk(position.frame.flame, path, key)
            state.flame_zoom = min(state.flame_zoom, len(state.flame_path))
        else:
            return False
        return True
