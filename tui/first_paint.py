"""Paints the first page before Textual is loaded, which takes as long as all the rest."""

import shutil
import threading
from collections.abc import Iterable

from vmtop.sample.wire.tree import Tree
from vmtop.themes.styles import colour_system
from vmtop.tui.painter import Painter
from vmtop.tui.table_screen import TableScreen
from vmtop.tui.tty import Tty

PATIENCE_S = 0.5  # For the first sample. Keys are not answered meanwhile.


def open_screen(table_screen: TableScreen, trees: Iterable[Tree]) -> int:
    with Tty() as tty:
        news = threading.Event()
        table_screen.on_news = news.set
        table_screen.listen(trees)
        if table_screen.awaits_a_sample:
            news.wait(PATIENCE_S)
        table_screen.work()
        page = table_screen.draw(*shutil.get_terminal_size())
        tty.show(Painter(table_screen.styles, colour_system()).paint([[]] * len(page), page))

        from vmtop.tui.terminal import run_app

        return run_app(table_screen, tty)
