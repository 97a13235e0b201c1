"""Draws a titled border around a block of lines."""

from vmtop.tui.drawing.lines import Block, Line, fill, fit, width_of


def box(
    content: Block,
    width: int,
    height: int,
    title: Line,
    note: str = "",
    border: str = "faint",
    foot: Line | None = None,
) -> Block:
    """A border with a title at its top left, and a note at its top right if there is room.
    `foot` takes the place of its lower edge."""
    if width < 8 or height < 3:
        return fill(content, width, height)
    inner = width - 2
    left = [("─ ", border), *fit(title, min(width_of(title), inner - 4)), (" ", "")]
    right = [(f" {note} ", "dim"), ("─", border)] if note else []
    if width_of(left) + width_of(right) > inner:
        right = []
    rule = "─" * (inner - width_of(left) - width_of(right))
    side = ("│", border)
    return [
        [("╭", border), *left, (rule, border), *right, ("╮", border)],
        *([side, *line, side] for line in fill(content, inner, height - 2)),
        [("╰", border), *fit(foot or [("─" * inner, border)], inner), ("╯", border)],
    ]
