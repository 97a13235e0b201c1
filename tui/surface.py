"""The only Textual widget. It shows a page, and repaints only what has changed."""

from rich.color import ColorSystem
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from vmtop.themes.styles import Styles
from vmtop.tui.painter import Painter
from vmtop.tui.widgets.lines import Block

_SYSTEMS = {"256": ColorSystem.EIGHT_BIT, "truecolor": ColorSystem.TRUECOLOR}


class Surface(Widget):
    DEFAULT_CSS = "Surface { width: 100%; height: 100%; }"

    def __init__(self, styles: Styles) -> None:
        super().__init__()
        self.page: Block = []
        self._styles, self._width = styles, 0
        self._painter: Painter | None = None

    def show(self, page: Block, styles: Styles, width: int) -> None:
        old, same = (
            self.page,
            (styles, width, len(page)) == (self._styles, self._width, len(self.page)),
        )
        self.page, self._styles, self._width = page, styles, width
        if not same or self.app.is_headless:
            self.refresh()
            return
        # Textual would send each line that has changed in full, at several times the cost.
        if self._painter is None or self._painter.styles is not styles:
            colours = _SYSTEMS.get(self.app.console.color_system or "", ColorSystem.STANDARD)
            self._painter = Painter(styles, colours)
        changes = self._painter.paint(old, page)
        driver = self.app._driver
        if changes and driver and self.app.is_running and self.app.return_code is None:
            driver.write(changes)
            driver.flush()

    def render_lines(self, crop: Region) -> list[Strip]:
        """Bypasses Textual's cache, which does not know what `show` has written."""
        return [self._strip(y).crop(crop.x, crop.right) for y in crop.line_range]

    def _strip(self, y: int) -> Strip:
        if y >= len(self.page):
            strip = Strip.blank(self.size.width, self._styles.style(""))
        else:
            strip = Strip(self._styles.segments(self.page[y]), self._width)
        for line_filter in self.get_line_filters():
            strip = strip.apply_filter(line_filter, self.background_colors[1])
        return strip
