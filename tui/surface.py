"""The one Textual widget: it shows a page, and repaints only what has changed."""

from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from vmtop.themes.look import Look
from vmtop.tui.widgets.lines import Block, Line, width_of


def changed_cells(old: Line, new: Line) -> tuple[int, int]:
    """The first cell that differs, and the one after the last. Both lines have one width."""
    pairs = list(zip(old, new, strict=False))
    head = next((place for place, (a, b) in enumerate(pairs) if a != b), len(pairs))
    ends = zip(reversed(old[head:]), reversed(new[head:]), strict=False)
    tail = next((place for place, (a, b) in enumerate(ends) if a != b), 0)
    start = width_of(new[:head])
    return start, start + width_of(new[head : len(new) - tail])


class Surface(Widget):
    DEFAULT_CSS = "Surface { width: 100%; height: 100%; }"

    def __init__(self, look: Look) -> None:
        super().__init__()
        self.page: Block = []
        self._look, self._width = look, 0

    def show(self, page: Block, look: Look, width: int) -> None:
        old, same = self.page, (look, width, len(page)) == (self._look, self._width, len(self.page))
        self.page, self._look, self._width = page, look, width
        if not same:
            self.refresh()
            return
        regions = []
        for y, (before, after) in enumerate(zip(old, page, strict=True)):
            if before != after:
                start, end = changed_cells(before, after)
                regions.append(Region(start, y, end - start, 1))
        if regions:
            self.refresh(*regions)

    def render_line(self, y: int) -> Strip:
        if y >= len(self.page):
            return Strip.blank(self.size.width, self._look.style(""))
        return Strip(self._look.segments(self.page[y]), self._width)
