"""A Textual app with vmtop's themes, for terminals with few colours or glyphs too."""

from collections.abc import Sequence

from rich.segment import Segment
from textual.app import App
from textual.color import Color
from textual.driver import Driver
from textual.filter import LineFilter, NoColor
from textual.reactive import var

from vmtop.themes.glyphs import to_ascii
from vmtop.themes.palettes import THEMES
from vmtop.themes.styles import Styles
from vmtop.themes.textual_themes import textual_theme


class _Ascii(LineFilter):
    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [Segment(to_ascii(text), style) for text, style, _ in segments]


class ThemedApp(App[None], inherit_bindings=False):
    uses_mouse = var(True, init=False)

    def __init__(self, look: Styles, driver: type[Driver] | None = None) -> None:
        self.look = look  # The styles of the lines that widgets draw themselves.
        self._terminal_filters: list[LineFilter] = [NoColor()] if look.colours == "none" else []
        self._terminal_filters += [_Ascii()] if look.ascii_only else []
        super().__init__(driver_class=driver, ansi_color=look.colours != "rgb")
        self.animation_level = "none"
        for name in THEMES:
            self.register_theme(textual_theme(look.with_theme(name)))
        self.theme = look.theme

    def get_line_filters(self) -> Sequence[LineFilter]:
        return self._terminal_filters

    def wake(self) -> None:
        """Periodic work may be due earlier than it was."""

    def use_theme(self, name: str) -> None:
        self.look, self.theme = self.look.with_theme(name), name
