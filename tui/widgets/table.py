"""A table as a scrolling Line API widget."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from textual import events
from textual.content import Content
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView

from vmtop.fields.field import Field, Row
from vmtop.fields.text import printable
from vmtop.tui.drawing.lines import Block
from vmtop.tui.drawing.table import Headings, Listing, Pane, draw_table
from vmtop.tui.state import PaneState
from vmtop.tui.widgets.lines import Lines

CHROME = 3  # Two borders and the headings.


class TablePane(ScrollView, Lines, can_focus=True, inherit_bindings=False):
    """`least_rows` are shown before other panes get any room. An `optional` one hides if empty."""

    _changing: Region | None = None  # The lower border, while its note is set.

    @dataclass
    class Touched(Message):
        """The mouse has changed its selection or its order."""

        table: "TablePane"
        is_opened: bool = False

    def __init__(
        self,
        pane: Pane,
        listing_of: Callable[[Any], Listing] | None = None,
        classes: str = "",
        least_rows: int = 1,
    ) -> None:
        super().__init__(id=pane.id, classes=f"{pane.role} {classes}")
        self.pane = self._declared = pane
        self._listing_of = listing_of or (lambda context: Listing(context.rows(pane)))
        self._least_rows, self._is_scrolling = least_rows, False
        self.listing, self._headings, self._labels = Listing(()), Headings(), ("", "")

    @property
    def state(self) -> PaneState:
        state: PaneState = self.context.state.panes[self.pane.id]
        return state

    @property
    def room(self) -> Size:
        return self.scrollable_content_region.size

    @property
    def page_rows(self) -> int:
        return max(self.size.height - 1, 1)

    @property
    def selected(self) -> Row | None:
        return self.listing.rows[self.state.index] if self.listing.rows else None

    @property
    def fields(self) -> list[Field]:
        """Those on screen."""
        self.draw_if_resized()
        return list(self._headings.ends)

    @property
    def sorted_field(self) -> Field | None:
        return self.pane.table[name] if (name := self.pane.sort_id(self.state)) else None

    def least_height(self, width: int) -> int:
        return CHROME + max(min(len(self.listing.rows), self._least_rows), 1)

    def wanted_height(self, width: int) -> int:
        rows, empty = self.listing.rows, self.listing.empty
        if not rows and self.has_class("optional"):
            return 0
        return CHROME + (
            len(rows) or max(sum(len(text) // max(width - 8, 8) + 1 for text in empty) - 1, 1)
        )

    def watch_context(self) -> None:
        if (context := self.context) is None:
            self.listing = Listing(())
            return
        self.listing, state = self._listing_of(context), context.state
        if state.filter and not state.vm:
            nothing = f'Nothing matches "{printable(state.filter)}". Esc clears the filter.'
            self.listing = self.listing._replace(empty=[nothing])
        self.pane = (self.listing.pane or self._declared).adapted(state.config)
        self._follow_selection()

    def on_resize(self) -> None:
        if self.context is not None:
            self._follow_selection()

    def _follow_selection(self) -> None:
        state, count = self.state, len(self.listing.rows)
        if self.size.height:
            state.top = min(max(state.top, state.index - self.page_rows + 1), state.index)
            state.top = max(0, min(state.top, count - self.page_rows))
        self._is_scrolling = True
        self.virtual_size = Size(0, count + 1 if count > self.page_rows else 0)
        if self.scroll_offset.y != state.top:
            self.scroll_to(y=state.top, animate=False, force=True)
        self._is_scrolling = False
        self.redraw()
        self.draw_if_resized()
        self._label()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        """The selection stays on screen when the wheel or the scrollbar moves the rows."""
        super().watch_scroll_y(old_value, new_value)
        if not self._is_scrolling and self.context and round(new_value) != self.state.top:
            state, self.state.top = self.state, round(new_value)
            self.select(min(max(state.index, state.top), state.top + self.page_rows - 1))
            self._follow_selection()
            self.post_message(self.Touched(self))

    def _label(self) -> None:
        state, count, notes = self.state, len(self.listing.rows), [self.listing.note]
        if count > self.page_rows:
            notes.append(f"{state.top + 1}-{min(state.top + self.page_rows, count)} of {count:,}")
        if self._has_cursor and self._headings.pages > 1:
            notes.append(f"columns {state.column_page + 1}/{self._headings.pages} →")
        old_title, old_note = self._labels
        title, note = self._labels = self.pane.title, "  ".join(filter(None, notes))
        if title != old_title:
            self.border_title = Content(title) or None
        if note != old_note:
            self._changing = Region(0, self.size.height, self.size.width, 1)
            self.border_subtitle = Content(note) or None
            self._changing = None

    def refresh(self, *regions: Region, **options: bool) -> Self:
        """Textual would repaint the whole table for a new note, which may change in every tick."""
        return super().refresh(*([self._changing] if self._changing else regions), **options)

    @property
    def _has_cursor(self) -> bool:
        return self.screen.focused is self

    def draw(self, width: int, height: int) -> Block:
        block, self._headings = draw_table(
            self.pane,
            self.listing,
            self.state,
            self.context.history,
            (width, height),
            self._has_cursor,
        )
        return block

    def watch_has_focus(self, _has_focus: bool) -> None:
        super().watch_has_focus(_has_focus)
        if self.context is not None:
            self._follow_selection()

    def select(self, index: int) -> None:
        if rows := self.listing.rows:
            state = self.state
            state.index = max(0, min(index, len(rows) - 1))
            at_the_end = self.pane.follows and state.index == len(rows) - 1
            state.selected = None if at_the_end else rows[state.index].key

    def sort_by(self, field_id: str, reverse: bool = False) -> None:
        self.state.sort, self.state.reverse = field_id, reverse
        self.state.column_page = 0  # The sorted column is always on the first page.

    def _heading_at(self, event: events.MouseEvent) -> Field | None:
        if (offset := event.get_content_offset(self)) is None or offset.y:
            return None
        return next((field for field, end in self._headings.ends.items() if offset.x < end), None)

    def on_click(self, event: events.Click) -> None:
        offset, state, is_row = event.get_content_offset(self), self.state, False
        if field := self._heading_at(event):
            self.sort_by(field.id, field is self.sorted_field and not state.reverse)
        elif offset and (is_row := 0 < offset.y <= len(self.listing.rows) - state.top):
            self.select(state.top + offset.y - 1)
        self.post_message(self.Touched(self, is_opened=is_row and event.chain == 2))

    def on_mouse_move(self, event: events.MouseMove) -> None:
        field = self._heading_at(event)
        self.tooltip = Content(f"{field.title}: {field.help.replace('`', '')}") if field else None
