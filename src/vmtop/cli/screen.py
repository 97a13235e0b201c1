"""Opens the dashboard of a host or a fleet on the terminal."""

import contextlib
import os
import threading
from argparse import Namespace
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from vmtop.cli.output import print_message
from vmtop.errors import VmtopError
from vmtop.playback.feed import Feed
from vmtop.playback.fleet import Fleet
from vmtop.sample.wire.tree import Tree
from vmtop.themes.styles import Styles, choose_styles
from vmtop.tui.first_page import first_page
from vmtop.tui.state import ViewState
from vmtop.tui.tty import Tty

if TYPE_CHECKING:
    from vmtop.tui.capture import Capture

FIRST_SAMPLE_S = 0.5  # Keys are not handled during this wait.


def _styles(arguments: Namespace) -> Styles:
    if not os.isatty(0):
        raise VmtopError("the dashboard reads keys from a terminal; try `vmtop dump`")
    return choose_styles(arguments.theme, arguments.ascii)


def show_fleet(fleet: Fleet, arguments: Namespace, streams: Mapping[str, Iterable[Tree]]) -> int:
    look = _styles(arguments)
    for host, trees in streams.items():
        if live := fleet.feeds[host].live:
            live.listen(trees)
    with contextlib.ExitStack() as afterwards, Tty() as tty:
        from vmtop.tui.screens.fleet import FleetScreen
        from vmtop.tui.terminal import run_app

        screen = FleetScreen(fleet, arguments.config)
        afterwards.callback(_finish, screen.capture, None)
        return run_app(screen, look, tty)


def show(feed: Feed, arguments: Namespace, trees: Iterable[Tree] = (), message: str = "") -> int:
    look = _styles(arguments)
    state = ViewState(
        arguments.config, arguments.view, message=message, show_keys=arguments.show_keys
    )
    with contextlib.ExitStack() as afterwards, Tty() as tty:
        if feed.live:
            has_sample = threading.Event()
            feed.live.on_change = has_sample.set
            feed.live.listen(trees)
            has_sample.wait(FIRST_SAMPLE_S)
        tty.show(first_page(feed, look))

        from vmtop.tui.screens.host import HostScreen
        from vmtop.tui.terminal import run_app

        screen = HostScreen(feed, state)
        afterwards.callback(_finish, screen.capture, feed)
        return run_app(screen, look, tty)


def _finish(capture: "Capture", feed: Feed | None) -> None:
    if feed and feed.live and (recorder := feed.live.stop_recording()):
        capture.close_later(recorder.write_queue)
    for line in capture.finish():
        print_message(line)
