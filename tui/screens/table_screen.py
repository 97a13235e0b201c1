"""The base of the screens of a host and of a fleet: bindings, focus, and the keys of tables."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import ClassVar, NamedTuple

from textual import getters
from textual.binding import Binding, BindingType
from textual.command import CommandPalette
from textual.screen import Screen
from textual.widget import Widget

from vmtop.errors import VmtopError
from vmtop.themes.palettes import THEMES
from vmtop.tui.drawing.help import Here
from vmtop.tui.keys import ACTIONS, HINTS, KEYS
from vmtop.tui.screens.prompt import Prompt
from vmtop.tui.state import ViewState
from vmtop.tui.themed_app import ThemedApp
from vmtop.tui.widgets.lines import Lines
from vmtop.tui.widgets.table import TablePane
from vmtop.tui.widgets.text import TextPane

ALL_ROWS = 10**9
Work = Callable[[], Awaitable[None] | None]


class Command(NamedTuple):
    """An entry of the command palette."""

    name: str
    run: Work


def sentence(text: str) -> str:
    return text if text.startswith("vmtop") else text[:1].upper() + text[1:]


def _bindings() -> Iterator[BindingType]:
    """With priority, each key is handled in full before the next, however fast they come."""
    names = {" ": "space"}
    for number, (key, shown, label, _) in enumerate(HINTS):
        yield Binding(
            names.get(key, key), f"hint({number})", label, key_display=shown, priority=True
        )
    for key in ACTIONS:
        yield Binding(names.get(key, key), f"press({key!r})", show=False, priority=True)


class TableScreen(Screen[None], inherit_bindings=False):
    """A key calls the method `_on_<action>`. A VmtopError becomes a message on screen."""

    app = getters.app(ThemedApp)
    AUTO_FOCUS = ""
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (60, "-medium"), (150, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-tiny"), (8, "-low"), (14, "-short"), (34, "-tall")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = list(_bindings())

    def __init__(self, state: ViewState) -> None:
        super().__init__()
        self.state = state
        self._hints: list[int] = []
        self._showing = asyncio.Lock()

    def call_on_change(self, callback: Callable[[], None]) -> None:
        """Sets what another thread calls when there is something new to show."""
        raise NotImplementedError

    async def work(self) -> float:
        """Does periodic work and shows its results. Returns the seconds until the next call."""
        raise NotImplementedError

    async def _fill(self) -> None:
        """Gives the widgets their data."""
        raise NotImplementedError

    @property
    def tables(self) -> list[TablePane]:
        """Those on screen."""
        raise NotImplementedError

    def _situations(self) -> set[str]:
        """The words for the footer's hints that apply now."""
        raise NotImplementedError

    async def show(self) -> None:
        async with self._showing:
            if not (self.is_mounted and self.is_attached):
                return
            await self._fill()
            if (hints := self._fitting_hints()) != self._hints:
                self._hints = hints
                self.refresh_bindings()

    async def on_resize(self) -> None:
        await self.show()

    def _applying_hints(self) -> Iterator[int]:
        now, keys = self._situations() | {self.state.screen}, set()
        now |= {"table"} if self.table else set()
        now |= {"filtered"} if self.state.filter else set()
        for number, hint in enumerate(HINTS):
            applies = not hint.when or not now.isdisjoint(hint.when)
            if applies and hint.key not in keys and hasattr(self, f"_on_{ACTIONS[hint.key]}"):
                keys.add(hint.key)
                yield number

    def _fitting_hints(self) -> list[int]:
        room = self.app.size.width
        sizes = ((n, len(HINTS[n].shown + HINTS[n].label) + 3) for n in self._applying_hints())
        return [number for number, size in sizes if (room := room - size) >= 0]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "hint" or parameters[0] in self._hints

    async def action_hint(self, number: int) -> None:
        await self.action_press(HINTS[number].key)

    async def action_press(self, key: str) -> None:
        self.state.message = ""
        await self.perform(partial(self._act, ACTIONS[key], key))

    async def perform(self, work: Work) -> None:
        """Does what the user asked for, and shows the result."""
        try:
            if inspect.isawaitable(pending := work()):
                await pending
        except VmtopError as error:
            self.state.message = sentence(str(error))
        await self.show()
        self.app.wake()

    def _act(self, action: str, key: str) -> Awaitable[None] | None:
        handler: Callable[[str], Awaitable[None] | None] = getattr(self, f"_on_{action}")
        return handler(key)

    def _afterwards(self, work: Work) -> None:
        """For the result of a dialog. The app does it before it takes the next key."""
        self.app.call_next(self.perform, work)

    async def _ask(self, label: str, accepted: Callable[[str], None]) -> None:
        prompt = Prompt(label, on_accept=lambda text: self.perform(partial(accepted, text)))
        await self.app.push_screen(prompt)

    def commands(self) -> Iterator[Command]:
        for key in (key for key in KEYS if key.is_command and hasattr(self, f"_on_{key.action}")):
            yield Command(f"{key.help}  ({key.label})", partial(self._act, key.action, key.keys[0]))

    @property
    def table(self) -> TablePane | None:
        """The one that keys act on."""
        tables = self.tables
        return next((table for table in tables if table is self.focused), None) or next(
            iter(tables), None
        )

    def _focusable(self) -> list[Widget]:
        return list(self.tables)

    def _keep_focus(self) -> None:
        """On the pane that the user chose in this view, or else on the first."""
        panes, chosen = self._focusable(), self.state.focus.get(self.state.screen)
        pane = next((pane for pane in panes if pane.id == chosen), panes[0] if panes else None)
        if pane is not (was := self.focused) and self.app.app_focus:
            self.set_focus(pane, scroll_visible=False)
            for each in (was, pane):
                if isinstance(each, Lines) and each.context is not None:
                    each.context = each.context  # It draws its cursor, or removes it.

    def _choose_pane(self, pane: Widget) -> None:
        self.state.focus[self.state.screen] = pane.id or ""

    async def on_table_pane_touched(self, event: TablePane.Touched) -> None:
        await self.perform(partial(self._choose_pane, event.table))
        if event.is_opened:
            await self.action_press("enter")

    def _on_quit(self, _: str) -> None:
        self.app.exit()

    async def _on_palette(self, _: str) -> None:
        await self.app.push_screen(
            CommandPalette(placeholder="A view, VM, IP, MAC, store or action")
        )

    def _on_mouse(self, _: str) -> None:
        self.app.uses_mouse ^= True
        whose = (
            "vmtop's"
            if self.app.uses_mouse
            else "the terminal's, for selecting text. S takes it back"
        )
        self.state.message = f"The mouse is {whose}."

    async def _on_help(self, _: str) -> None:
        from vmtop.tui.screens.help import Help

        def pass_on(key: str | None) -> None:
            if key:
                self._afterwards(partial(self._act, ACTIONS[key], key))

        actions = [ACTIONS[HINTS[number].key] for number in self._applying_hints()]
        tables = sorted(self.tables, key=lambda table: table is not self.table)
        column = self.table.sorted_field if self.table else None
        here = Here(column, actions[2:10], [(table.pane.table, table.fields) for table in tables])
        await self.app.push_screen(Help(here), pass_on)

    def _on_pane(self, key: str) -> None:
        if pane := self.focus_next() if key == "tab" else self.focus_previous():
            self._choose_pane(pane)

    def _scroll(self, rows: int) -> None:
        if table := self.table:
            table.select(table.state.index + rows)
            self._choose_pane(table)

    def _on_move(self, key: str) -> None:
        self._scroll(-1 if key in ("up", "k") else 1)

    def _on_page(self, key: str) -> None:
        rows = self.table.page_rows if self.table else 0
        rows = self.focused.size.height if isinstance(self.focused, TextPane) else rows
        self._scroll(-rows if key == "pageup" else rows)

    def _on_edge(self, key: str) -> None:
        self._scroll(-ALL_ROWS if key in ("home", "g") else ALL_ROWS)

    def _on_columns(self, key: str) -> None:
        if table := self.table:
            table.state.column_page = max(
                0, table.state.column_page + (1 if key == "right" else -1)
            )

    def _on_sort_step(self, key: str) -> None:
        if (table := self.table) and (fields := table.fields):
            step, now = 1 if key == ">" else -1, table.sorted_field
            field = fields[
                (fields.index(now) + step if now in fields else min(step, 0)) % len(fields)
            ]
            table.sort_by(field.id)
            self.state.message = f"{field.title}: {field.help.replace('`', '')}"

    def _on_sort_reverse(self, _: str) -> None:
        if table := self.table:
            table.state.reverse ^= True

    async def _on_filter(self, _: str) -> None:
        def use(text: str | None) -> None:
            self._afterwards(partial(setattr, self.state, "filter", (text or "").strip()))

        self.state.vm = None
        await self.app.push_screen(Prompt("Filter:", self.state.filter, use), use)

    async def _on_choose(self, _: str) -> None:
        from vmtop.config.writer import save_layout  # tomlkit is slow to load.
        from vmtop.tui.screens.chooser import Chooser

        if (table := self.table) is None or not table.pane.adaptable:
            raise VmtopError("the columns of this pane are fixed; Tab goes to the next")
        config, table_id = self.state.config, table.pane.table.id

        def save() -> None:
            save_layout(config, table_id)
            self.state.message = f"Saved to {config.path}"

        chooser = Chooser(table, config, partial(self._afterwards, lambda: None))
        await self.app.push_screen(chooser, lambda saves: self._afterwards(save) if saves else None)

    def _on_theme(self, _: str) -> None:
        names = list(THEMES)
        self.app.use_theme(names[(names.index(self.app.theme) + 1) % len(names)])
        self.state.message = f"Theme: {self.app.theme}"
