"""The column chooser: selects and orders a table's columns, with a live preview."""

from collections.abc import Callable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import OptionList

from vmtop.config.config import Config
from vmtop.tui.widgets.table import TablePane

_STEPS = {"up,k": -1, "down,j": 1, "pageup": -10, "pagedown": 10, "home,g": -999, "end,G": 999}


class Chooser(ModalScreen[bool]):
    """It changes the config at once. Its result says whether to save that."""

    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(keys, f"step({rows})", priority=True) for keys, rows in _STEPS.items()),
        Binding("space", "toggle_column", priority=True),
        Binding("K", "move(-1)", priority=True),
        Binding("J", "move(1)", priority=True),
        Binding("r", "defaults", priority=True),
        Binding("enter", "accept", priority=True),
        Binding("escape,q", "undo", priority=True),
    ]

    def __init__(self, pane: TablePane, config: Config, on_change: Callable[[], object]) -> None:
        super().__init__()
        self._table, self._config, self._on_change = pane.pane.table, config, on_change
        self._original, self._sort = config.columns.get(self._table.id, ()), pane.state.sort
        shown = self._original or [field.id for field in pane.fields]
        self._first, *self._order = dict.fromkeys(
            (self._table.fields[0].id, *shown, *(field.id for field in self._table.fields))
        )
        self._shown, self._list = set(shown), OptionList()

    def compose(self) -> ComposeResult:
        self._list.border_title = f"Columns of {self._table.title}"
        self._list.border_subtitle = (
            "Space show or hide  K J move  r defaults  Enter save  Esc undo"
        )
        yield self._list

    def on_mount(self) -> None:
        self._fill(0)

    def _fill(self, index: int) -> None:
        options = (
            Content.assemble(
                (f"[{'x' if name in self._shown else ' '}] {self._table[name].title:<10} ", "bold"),
                (self._table[name].help.replace("`", ""), "dim"),
            )
            for name in self._order
        )
        self._list.set_options(options).highlighted = index

    def _use(self, columns: tuple[str, ...]) -> None:
        self._config.columns[self._table.id] = columns
        self._on_change()

    def _use_shown(self, index: int) -> None:
        self._fill(index)
        self._use((self._first, *filter(self._shown.__contains__, self._order)))

    def _beside(self, rows: int) -> int:
        return max(0, min((self._list.highlighted or 0) + rows, len(self._order) - 1))

    def action_step(self, rows: int) -> None:
        self._list.highlighted = self._beside(rows)

    def action_toggle_column(self) -> None:
        self._shown ^= {self._order[self._beside(0)]}
        self._use_shown(self._beside(0))

    def on_option_list_option_selected(self) -> None:
        self.action_toggle_column()

    def action_move(self, rows: int) -> None:
        self._order.insert(self._beside(rows), self._order.pop(self._beside(0)))
        self._use_shown(self._beside(rows))

    def action_defaults(self) -> None:
        self._shown, self._sort = set(), ""
        self._config.sort.pop(self._table.id, None)
        self._fill(self._beside(0))
        self._use(())

    def action_accept(self) -> None:
        if self._sort:
            self._config.sort[self._table.id] = self._sort
        self.dismiss(True)

    def action_undo(self) -> None:
        self._use(self._original)
        self.dismiss(False)
