"""Draws a flame graph with its root at the top, and moves the selection in it."""

import zlib

from vmtop.fields.text import printable
from vmtop.model.tracing.profile import Flame
from vmtop.sample.trace import IDLE
from vmtop.themes.glyphs import CURSOR
from vmtop.tui.drawing.lines import Block, Line, fit

Path = tuple[str, ...]

MOVES = ("up", "k", "down", "j", "left", "right")


def existing(root: Flame, path: Path) -> Path:
    """The longest prefix of the path that exists in this profile."""
    for depth, name in enumerate(path):
        if name not in root.children:
            return path[:depth]
        root = root.children[name]
    return path


def node_at(root: Flame, path: Path) -> Flame:
    for name in path:
        root = root.children[name]
    return root


def walk(root: Flame, path: Path, key: str) -> Path:
    if key in ("down", "j"):
        return (*path, *list(node_at(root, path).children)[:1])
    if key in ("up", "k") or not path:
        return path[:-1]
    names = list(node_at(root, path[:-1]).children)
    index = names.index(path[-1]) + (1 if key == "right" else -1)
    return (*path[:-1], names[max(0, min(index, len(names) - 1))])


def _role(node: Flame, depth: int) -> str:
    if node.name == IDLE or not depth:
        return "dim inverse"
    colour = "warning" if node.kernel else "accent" if depth == 1 else "cpu"
    return f"{colour}:{4 + zlib.crc32(node.name.encode()) % 4} inverse"


def draw(root: Flame, path: Path, zoom: int, width: int, height: int) -> Block:
    """The first `zoom` frames of the path fill the width. The selected frame always shows."""
    spans = [(root, 0.0, float(width), True)]  # Node, left edge, width, is on the path.
    block: Block = []
    while spans:
        line: Line = []
        depth, below, end = len(block), [], 0
        for node, left, size, on_path in spans:
            start, stop = max(round(left), end), round(left + size)
            if on_path:
                start = min(start, width - 1)
                stop = max(stop, start + 1)
            if stop <= start or start < end:
                continue
            chosen = on_path and depth == len(path)
            role = "bold inverse" if chosen else _role(node, depth)
            gap = stop - start > 2 and stop < width
            name = (
                (CURSOR if chosen else "") + printable(node.name)
                if stop - start > 2 or chosen
                else ""
            )
            line += [(" " * (start - end), ""), *fit([(name, role)], stop - start - gap, role)]
            end = stop - gap
            for child in node.children.values():
                leads = on_path and path[depth : depth + 1] == (child.name,)
                if depth >= zoom:
                    below.append((child, left, size * child.samples / node.samples, leads))
                    left += below[-1][2]
                elif leads:
                    below.append((child, left, size, True))
        block.append(line)
        spans = [span for span in below if span[2] >= 0.5 or span[3]]
    top = max(0, min(len(path) - height * 2 // 3, len(block) - height))
    return block[top : top + height]
