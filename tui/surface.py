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
        if not same or self.app.is_headless:
            self.refresh()
            return
        # Textual would send each line that has changed in full, at several times the cost.
        changes = ""
        for y, (before, after) in enumerate(zip(old, page, strict=True)):
            if before != after:
                start, end = changed_cells(before, after)
                cells = self._strip(y).crop(start, end).render(self.app.console)
                changes += f"\x1b[{y + 1};{start + 1}H{cells}"
        driver = self.app._driver
        if changes and driver and self.app.is_running and self.app.return_code is None:
            driver.write(changes)
            driver.flush()

    def render_lines(self, crop: Region) -> list[Strip]:
        """Past Textual's cache, which does not know what `show` has sent."""
        return [self._strip(y).crop(crop.x, crop.right) for y in crop.line_range]

    def _strip(self, y: int) -> Strip:
        if y >= len(self.page):
            strip = Strip.blank(self.size.width, self._look.style(""))
        else:
            strip = Strip(self._look.segments(self.page[y]), self._width)
        for line_filter in self.get_line_filters():
            strip = strip.apply_filter(line_filter, self.background_colors[1])
        return strip
