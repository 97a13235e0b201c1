"""Draws tables with the user's filter, sort order and columns, and records what it drew."""

from collections.abc import Sequence

from vmtop.fields.field import Row
from vmtop.fields.text import printable
from vmtop.model.history import History
from vmtop.tui.state import ViewState
from vmtop.tui.widgets.lines import Block
from vmtop.tui.widgets.table import DrawnPane, Pane, draw_table, order_rows


class Panes:
    def __init__(self, state: ViewState, history: History) -> None:
        self.state, self.history = state, history
        self.drawn: list[DrawnPane] = []

    def ordered(
        self, pane: Pane, rows: Sequence[Row], filtered: bool = True, first: Sequence[object] = ()
    ) -> list[Row]:
        state = self.state
        text = state.filter if filtered and not state.vm else ""
        return order_rows(pane.adapted(state.config), rows, state.panes[pane.id], text, first)

    def table(
        self,
        pane: Pane,
        rows: Sequence[Row],
        width: int,
        height: int,
        empty: Sequence[str],
        note: str = "",
    ) -> Block:
        if height <= 0:
            return []
        state, pane = self.state, pane.adapted(self.state.config)
        focused = state.focus.setdefault(state.screen, pane.id) == pane.id and not state.on_finding
        if state.filter and not state.vm:
            empty = [f'Nothing matches "{printable(state.filter)}". Esc clears the filter.']
        block, drawn = draw_table(
            pane, rows, state.panes[pane.id], self.history, (width, height), focused, note, empty
        )
        self.drawn.append(drawn)
        return block
