"""Opens the dashboard of a host or a fleet on the terminal."""

import contextlib
import os
from argparse import Namespace
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from vmtop.cli.output import print_message
from vmtop.errors import VmtopError
from vmtop.playback.feed import Feed
from vmtop.playback.fleet import Fleet
from vmtop.sample.wire.tree import Tree
from vmtop.themes.styles import Styles, choose_styles
from vmtop.tui.state import ViewState
from vmtop.tui.tty import Tty

if TYPE_CHECKING:
    from vmtop.tui.capture import Capture


def _styles(arguments: Namespace) -> Styles:
    if not os.isatty(0):
        raise VmtopError("the dashboard reads keys from a terminal; try `vmtop dump`")
    return choose_styles(arguments.theme, arguments.ascii)


def show_fleet(fleet: Fleet, arguments: Namespace, streams: Mapping[str, Iterable[Tree]]) -> int:
    look = _styles(arguments)
    with contextlib.ExitStack() as afterwards, Tty() as tty:
        from vmtop.tui.screens.fleet import FleetScreen
        from vmtop.tui.terminal import run_app

        screen = FleetScreen(fleet, arguments.config, streams)
        afterwards.callback(_finish, screen.capture, None)
        return run_app(screen, look, (), tty)


def show(feed: Feed, arguments: Namespace, trees: Iterable[Tree] = (), message: str = "") -> int:
    look = _styles(arguments)
    state = ViewState(
        arguments.config, arguments.view, message=message, show_keys=arguments.show_keys
    )
    with contextlib.ExitStack() as afterwards, Tty() as tty:  # Keys wait while Textual loads.
        from vmtop.tui.screens.host import HostScreen
        from vmtop.tui.terminal import run_app

        screen = HostScreen(feed, state)
        afterwards.callback(_finish, screen.capture, feed)
        return run_app(screen, look, trees, tty)


def _finish(capture: "Capture", feed: Feed | None) -> None:
    if feed and feed.live and (recorder := feed.live.stop_recording()):
        capture.close_later(recorder.write_queue)
    for line in capture.finish():
        print_message(line)
