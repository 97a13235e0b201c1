"""Paints the first page before Textual is loaded, which takes as long as all the rest."""

import shutil
import threading
from collections.abc import Iterable

from vmtop.sample.tree import Tree
from vmtop.themes.look import colour_system
from vmtop.tui.board import Board
from vmtop.tui.painter import Painter
from vmtop.tui.tty import Tty

PATIENCE_S = 0.5  # For the first sample. Keys are not answered meanwhile.


def open_board(board: Board, trees: Iterable[Tree]) -> int:
    with Tty() as tty:
        news = threading.Event()
        board.on_news = news.set
        board.listen(trees)
        if board.awaits_a_sample:
            news.wait(PATIENCE_S)
        board.work()
        page = board.draw(*shutil.get_terminal_size())
        tty.show(Painter(board.look, colour_system()).paint([[]] * len(page), page))

        from vmtop.tui.terminal import run_app

        return run_app(board, tty)
