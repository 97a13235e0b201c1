"""`vmtop replay`: the dashboard on a recording. It needs neither root nor Linux."""

import os
from argparse import ArgumentParser, Namespace

from vmtop.cli import options
from vmtop.cli.commands import dump

SUMMARY = "open the dashboard on a recording"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("recording", metavar="FILE", help="a recording, or a directory of them")
    options.add_playback(parser)


def run(arguments: Namespace) -> int:
    from vmtop.recording.fleets import is_fleet

    if not os.isatty(1):
        return dump.run(arguments)
    return _replay_fleet(arguments) if is_fleet(arguments.recording) else _replay_host(arguments)


def _replay_host(arguments: Namespace) -> int:
    from vmtop.cli.recordings import DEMO_NOTICE, make_feed, open_excerpt
    from vmtop.cli.screen import show

    excerpt = open_excerpt(arguments)
    feed = make_feed(excerpt, arguments)
    if arguments.begin and feed.player:
        feed.player.seek(excerpt.begin_us + arguments.begin.spread_us)
    return show(feed, arguments, message=DEMO_NOTICE if feed.is_demo else "")


def _replay_fleet(arguments: Namespace) -> int:
    from vmtop.cli.fleet import open_recordings
    from vmtop.cli.screen import show_fleet
    from vmtop.playback.feed import Feed
    from vmtop.playback.fleet import Fleet
    from vmtop.playback.replay import Excerpt

    recordings = open_recordings(arguments.recording)
    fleet = Fleet({host: Feed(recording, arguments.vm) for host, recording in recordings.items()})
    fleet.speed = arguments.speed
    if arguments.begin:
        earliest = min(recordings.values(), key=lambda recording: recording.segments[0].first_us)
        fleet.seek(Excerpt(earliest, arguments.begin).begin_us)
    return show_fleet(fleet, arguments, {})
