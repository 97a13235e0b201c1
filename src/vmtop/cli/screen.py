"""Opens the dashboard."""

import os
from argparse import Namespace
from collections.abc import Iterable, Mapping

from vmtop.cli.output import say
from vmtop.errors import VmtopError
from vmtop.sample.tree import Tree
from vmtop.sources.feed import Feed
from vmtop.sources.fleet import Fleet
from vmtop.themes.look import Look, choose_look
from vmtop.tui.dashboard import Dashboard
from vmtop.tui.fleet_board import FleetBoard
from vmtop.tui.opening import open_board


def _look(arguments: Namespace) -> Look:
    if not os.isatty(0):
        raise VmtopError("the dashboard reads keys from a terminal; try `vmtop dump`")
    return choose_look(arguments.theme, arguments.ascii)


def show_fleet(fleet: Fleet, arguments: Namespace, streams: Mapping[str, Iterable[Tree]]) -> int:
    board = FleetBoard(fleet, _look(arguments), arguments.config, streams)
    try:
        return open_board(board, ())
    finally:
        for line in (line for each in board.dashboards.values() for line in each.capture.finish()):
            say(line)


def show(feed: Feed, arguments: Namespace, trees: Iterable[Tree] = (), message: str = "") -> int:
    dashboard = Dashboard(feed, _look(arguments), arguments.config)
    state = dashboard.state
    state.view, state.show_keys, state.message = arguments.view, arguments.show_keys, message
    try:
        return open_board(dashboard, trees)
    finally:
        if feed.live and (recorder := feed.live.stop_recording()):
            dashboard.capture.close_later(recorder.spool)
        for line in dashboard.capture.finish():
            say(line)
