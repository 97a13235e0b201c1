"""The base class of the dashboard and the fleet view. It is independent of Textual."""

from collections.abc import Callable, Iterable

from vmtop.config.config import Config
from vmtop.errors import VmtopError
from vmtop.sample.wire.tree import Tree
from vmtop.themes.palettes import THEMES
from vmtop.themes.styles import Styles
from vmtop.tui import navigation
from vmtop.tui.chooser import Chooser
from vmtop.tui.keys import ACTIONS
from vmtop.tui.state import Prompt, ViewState
from vmtop.tui.widgets.lines import Block
from vmtop.tui.widgets.table import DrawnPane

_ALL_ROWS = 10**9


def sentence(text: str) -> str:
    return text if text.startswith("vmtop") else text[:1].upper() + text[1:]


class TableScreen:
    """A key calls the method `_on_<action>`. A VmtopError becomes a message on screen."""

    def __init__(self, styles: Styles, config: Config | None = None) -> None:
        self.styles, self.state = styles, ViewState(config or Config())
        self.page: Block = []
        self.wants_to_quit = False
        self.on_update: Callable[[], None] = lambda: None  # Called on another thread.
        self._drawn: list[DrawnPane] = []
        self._chooser: Chooser | None = None

    def listen(self, trees: Iterable[Tree]) -> None:
        raise NotImplementedError

    @property
    def awaits_first_sample(self) -> bool:
        """Whether there is nothing to draw yet."""
        return False

    def draw(self, width: int, height: int) -> Block:
        raise NotImplementedError

    def work(self) -> float:
        """Do periodic work, such as playback. Returns the seconds until the next call."""
        raise NotImplementedError

    @property
    def is_outdated(self) -> bool:
        raise NotImplementedError

    @property
    def takes_text(self) -> bool:
        return self.state.prompt is not None

    def press(self, key: str) -> None:
        self.state.message = ""
        try:
            if self.state.prompt and key != "ctrl+c":
                self._type(self.state.prompt, key)
            elif self._chooser and key != "ctrl+c":
                self._choose(self._chooser, key)
            elif action := ACTIONS.get(key):
                self._act(action, key)
        except VmtopError as error:
            self.state.message = sentence(str(error))

    def _act(self, action: str, key: str) -> None:
        handler: Callable[[str], None] = getattr(self, f"_on_{action}")
        handler(key)

    def _focused(self) -> DrawnPane | None:
        wanted = self.state.focus.get(self.state.screen)
        return next((drawn for drawn in self._drawn if drawn.pane.id == wanted), None)

    def _type(self, prompt: Prompt, key: str) -> None:
        if key in ("enter", "escape"):
            self.state.prompt = None
            prompt.accepted(prompt.text) if key == "enter" else prompt.changed("")
            return
        edits = {"backspace": prompt.text[:-1], "ctrl+u": ""}
        prompt.text = prompt.text + key if len(key) == 1 else edits.get(key, prompt.text)
        prompt.changed(prompt.text)

    def _on_quit(self, _: str) -> None:
        self.wants_to_quit = True

    def _on_help(self, _: str) -> None:
        self.state.help_top = 0 if self.state.help_top is None else None

    def _on_pane(self, key: str) -> None:
        if focused := self._focused():
            index = self._drawn.index(focused) + (1 if key == "tab" else -1)
            self.state.focus[self.state.screen] = self._drawn[index % len(self._drawn)].pane.id

    def _scroll(self, rows: int) -> None:
        if self.state.help_top is not None:
            self.state.help_top += rows
        elif focused := self._focused():
            navigation.move(self.state, focused, rows)

    def _on_move(self, key: str) -> None:
        self._scroll(-1 if key in ("up", "k") else 1)

    def _on_page(self, key: str) -> None:
        focused = self._focused() if self.state.help_top is None else None
        rows = focused.page_rows if focused else max(len(self.page) - 8, 1)
        self._scroll(-rows if key == "pageup" else rows)

    def _on_edge(self, key: str) -> None:
        self._scroll(-_ALL_ROWS if key in ("home", "g") else _ALL_ROWS)

    def _on_columns(self, key: str) -> None:
        if focused := self._focused():
            pane = self.state.panes[focused.pane.id]
            pane.column_page = max(0, pane.column_page + (1 if key == "right" else -1))

    def _on_sort_step(self, key: str) -> None:
        if focused := self._focused():
            navigation.step_sort(self.state, focused, 1 if key == ">" else -1)

    def _on_sort_reverse(self, _: str) -> None:
        if focused := self._focused():
            self.state.panes[focused.pane.id].reverse ^= True

    def _on_filter(self, _: str) -> None:
        def changed(text: str) -> None:
            self.state.filter = text.strip()

        self.state.vm = self.state.help_top = None
        self.state.prompt = Prompt("Filter:", self.state.filter, changed)

    def _on_choose(self, _: str) -> None:
        focused = self._focused() if self.state.help_top is None else None
        if focused is None or not focused.pane.adaptable:
            raise VmtopError("the columns of this pane are fixed; Tab goes to the next")
        self._chooser = Chooser(focused, self.state)

    def _choose(self, chooser: Chooser, key: str) -> None:
        if key not in ("enter", "escape", "q"):
            chooser.press(key)
            return
        self._chooser = None
        if key == "enter":
            chooser.save()
            self.state.message = f"Saved to {self.state.config.path}"
        else:
            chooser.undo()

    def _on_theme(self, _: str) -> None:
        names = list(THEMES)
        self.styles = self.styles.with_theme(
            names[(names.index(self.styles.theme) + 1) % len(names)]
        )
        self.state.message = f"Theme: {self.styles.theme}"
