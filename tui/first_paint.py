"""Paints the first page before Textual is loaded, because its import doubles the start-up time."""

import shutil
import threading
from collections.abc import Iterable

from vmtop.sample.wire.tree import Tree
from vmtop.themes.styles import colour_system
from vmtop.tui.painter import Painter
from vmtop.tui.table_screen import TableScreen
from vmtop.tui.tty import Tty

FIRST_SAMPLE_TIMEOUT_S = 0.5  # Keys are not handled during this wait.


def open_screen(screen: TableScreen, trees: Iterable[Tree]) -> int:
    with Tty() as tty:
        updated = threading.Event()
        screen.on_update = updated.set
        screen.listen(trees)
        if screen.awaits_first_sample:
            updated.wait(FIRST_SAMPLE_TIMEOUT_S)
        screen.work()
        page = screen.draw(*shutil.get_terminal_size())
        tty.show(Painter(screen.styles, colour_system()).paint([[]] * len(page), page))

        from vmtop.tui.terminal import run_app

        return run_app(screen, tty)
