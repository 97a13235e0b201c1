"""Opens the dashboard."""

import os
from argparse import Namespace
from collections.abc import Iterable

from vmtop.cli.output import say
from vmtop.errors import VmtopError
from vmtop.sample.tree import Tree
from vmtop.sources.feed import Feed
from vmtop.themes.look import choose_look
from vmtop.tui.dashboard import Dashboard
from vmtop.tui.terminal import run_dashboard


def show(feed: Feed, arguments: Namespace, trees: Iterable[Tree] = (), message: str = "") -> int:
    if not os.isatty(0):
        raise VmtopError("the dashboard reads keys from a terminal; try `vmtop dump`")
    dashboard = Dashboard(feed, choose_look(arguments.theme, arguments.ascii))
    state = dashboard.state
    state.view, state.show_keys, state.message = arguments.view, arguments.show_keys, message
    try:
        return run_dashboard(dashboard, trees)
    finally:
        if feed.live and (recorder := feed.live.stop_recording()):
            dashboard.capture.close_later(recorder.spool)
        for line in dashboard.capture.finish():
            say(line)
