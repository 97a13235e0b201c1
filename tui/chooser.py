"""The column chooser: selects and orders a table's columns, with a live preview."""

from vmtop.themes.glyphs import CURSOR
from vmtop.tui.state import ViewState
from vmtop.tui.widgets.box import box
from vmtop.tui.widgets.lines import Block, fit, paragraph
from vmtop.tui.widgets.table import DrawnPane

_STEPS = {"up": -1, "k": -1, "down": 1, "j": 1, "pageup": -10, "pagedown": 10, "g": -999, "G": 999}
_HINTS = "Space show or hide  K J move  r defaults  Enter save  Esc undo"


class Chooser:
    def __init__(self, drawn: DrawnPane, state: ViewState) -> None:
        self._table, self._config = drawn.pane.table, state.config
        self._original = self._config.columns.get(self._table.id, ())
        self._sort = state.panes[drawn.pane.id].sort
        shown = self._original or [field.id for field in drawn.fields]
        _, *self._order = dict.fromkeys(
            (self._table.fields[0].id, *shown, *(f.id for f in self._table.fields))
        )
        self._shown, self._index = set(shown), 0

    def press(self, key: str) -> None:
        order, index = self._order, self._index
        step = _STEPS.get(key.lower() if key in "KJ" else key, 0)
        self._index = max(0, min(index + step, len(order) - 1))
        if key == " ":
            self._shown ^= {order[index]}
        elif key in ("K", "J"):
            order.insert(self._index, order.pop(index))
        if key in (" ", "K", "J"):
            self._use((self._table.fields[0].id, *filter(self._shown.__contains__, order)))
        elif key == "r":
            self._use(())
            self._shown, self._sort = set(), ""
            self._config.sort.pop(self._table.id, None)

    def _use(self, columns: tuple[str, ...]) -> None:
        self._config.columns[self._table.id] = columns

    def undo(self) -> None:
        self._use(self._original)

    def save(self) -> None:
        from vmtop.config.writer import save_layout  # tomlkit is slow to load.

        if self._sort:
            self._config.sort[self._table.id] = self._sort
        save_layout(self._config, self._table.id)

    def draw(self, width: int, height: int) -> Block:
        hints = paragraph(_HINTS, width - 2, "accent")
        room = max(height - 2 - len(hints), 1)
        top = max(0, min(self._index - room // 2, len(self._order) - room))
        lines: Block = []
        for index, name in enumerate(self._order[top : top + room], top):
            field, here, shown = self._table[name], index == self._index, name in self._shown
            line = [
                (CURSOR if here else " ", "accent"),
                (f"[{'x' if shown else ' '}] {field.title:<10} ", "bold" if shown else "dim"),
                (field.help.replace("`", ""), "dim"),
            ]
            lines.append(
                [(t, f"{role} selected" if here else role) for t, role in fit(line, width - 2)]
            )
        lines += [[]] * (room - len(lines))
        title = [(f"Columns of {self._table.title}", "accent bold")]
        return box([*lines, *hints], width, height, title, "", "accent:1")
