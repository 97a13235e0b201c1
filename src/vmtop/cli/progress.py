"""Shows on a terminal how far a long command is."""

import contextlib
import os
import stat
import statistics
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vmtop.playback.replay import Excerpt

DELAY_S = 1.0  # A command that ends sooner shows no bar.
REFRESH_S = 0.25
_drawing = threading.Lock()  # A process that forks meanwhile would inherit locks that are held.
os.register_at_fork(
    before=_drawing.acquire, after_in_parent=_drawing.release, after_in_child=_drawing.release
)


@contextlib.contextmanager
def reading(excerpts: Sequence["Excerpt"], prints_meanwhile: bool = False) -> Iterator[None]:
    """A bar on stderr, which is erased at the end. Excerpts may be added while it shows.

    If the command prints meanwhile, the bar would mix with that output, or with what a pager or a
    filter makes of it. It then shows only if the output goes to a file.
    """
    if not sys.stderr.isatty() or (prints_meanwhile and not _prints_to_a_file()):
        yield
        return
    done = threading.Event()
    thread = threading.Thread(target=_draw, args=(excerpts, done), daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _prints_to_a_file() -> bool:
    return stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)


def _draw(excerpts: Sequence["Excerpt"], done: threading.Event) -> None:
    if done.wait(DELAY_S):
        return
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:  # The terminal may hang up.
        with _drawing:
            from rich.console import Console
            from rich.progress import Progress

            console = Console(file=sys.__stderr__)  # Textual replaces sys.stderr while it runs.
            bar = Progress(
                console=console, auto_refresh=False, transient=True, redirect_stdout=False
            )
            task = stack.enter_context(bar).add_task("Reading the recording", total=1)
        while not done.is_set():
            share = statistics.fmean([each.share_read for each in excerpts] or [0])
            with _drawing:
                bar.update(task, completed=share, refresh=True)
            done.wait(REFRESH_S)
