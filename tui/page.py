"""The app's screen as lines of styled text, for screenshots and casts."""

from collections.abc import Iterator

from textual.errors import NoWidget
from textual.geometry import Region
from textual.screen import Screen
from textual.strip import Strip
from textual.widget import Widget

from vmtop.tui.themed_app import ThemedApp

Page = list[Strip]


def _layers(screen: Screen[object]) -> Iterator[tuple[Widget, Region, Region]]:
    """The widgets that show, lowest first, each with its region and the visible part of that."""
    widgets = screen.walk_children(Widget)
    widgets += [each.vertical_scrollbar for each in widgets if each.show_vertical_scrollbar]
    placed = []
    for widget in widgets:
        if widget.visible and all(node.display for node in widget.ancestors_with_self):
            try:
                placed.append((widget, screen.find_widget(widget)))
            except NoWidget:  # It is mounted, and has no place yet.
                continue
    for widget, place in sorted(placed, key=lambda each: each[1].order):
        if place.visible_region.area:
            yield widget, place.region, place.visible_region


def page_of(app: ThemedApp) -> Page:
    width, height = app.size
    page = [Strip.blank(width, app.look.style(""))] * height
    lowest = max(place for place, screen in enumerate(app.screen_stack) if not screen.is_modal)
    for widget, region, shown in (each for s in app.screen_stack[lowest:] for each in _layers(s)):
        strips = widget.render_lines(shown.translate(-region.offset))
        for y, strip in zip(shown.line_range, strips, strict=False):
            if y < height:
                parts = page[y].crop(0, shown.x), strip, page[y].crop(shown.right, width)
                page[y] = Strip.join(parts).adjust_cell_length(width)
    return page
