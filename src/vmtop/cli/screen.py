"""Opens the dashboard of a host or a fleet on the terminal."""

import os
from argparse import Namespace
from collections.abc import Iterable, Mapping

from vmtop.cli.output import print_message
from vmtop.errors import VmtopError
from vmtop.playback.feed import Feed
from vmtop.playback.fleet import Fleet
from vmtop.sample.wire.tree import Tree
from vmtop.themes.styles import Styles, choose_styles
from vmtop.tui.dashboard import Dashboard
from vmtop.tui.first_paint import open_screen
from vmtop.tui.fleet_screen import FleetScreen


def _styles(arguments: Namespace) -> Styles:
    if not os.isatty(0):
        raise VmtopError("the dashboard reads keys from a terminal; try `vmtop dump`")
    return choose_styles(arguments.theme, arguments.ascii)


def show_fleet(fleet: Fleet, arguments: Namespace, streams: Mapping[str, Iterable[Tree]]) -> int:
    screen = FleetScreen(fleet, _styles(arguments), arguments.config, streams)
    try:
        return open_screen(screen, ())
    finally:
        for line in (line for each in screen.dashboards.values() for line in each.capture.finish()):
            print_message(line)


def show(feed: Feed, arguments: Namespace, trees: Iterable[Tree] = (), message: str = "") -> int:
    dashboard = Dashboard(feed, _styles(arguments), arguments.config)
    state = dashboard.state
    state.view, state.show_keys, state.message = arguments.view, arguments.show_keys, message
    try:
        return open_screen(dashboard, trees)
    finally:
        if feed.live and (recorder := feed.live.stop_recording()):
            dashboard.capture.close_later(recorder.write_queue)
        for line in dashboard.capture.finish():
            print_message(line)
