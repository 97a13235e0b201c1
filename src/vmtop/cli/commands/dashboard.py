"""`vmtop` with no command: the live dashboard of a host or a fleet."""

import os
from argparse import ArgumentParser, Namespace

from vmtop.cli import options
from vmtop.cli.commands import dump


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--record", metavar="FILE", help="record while the dashboard runs")
    options.add_force(parser)
    options.add_config(parser)
    options.add_dashboard(parser)
    options.add_collection(parser)


def run(arguments: Namespace) -> int:
    if not os.isatty(1):
        return dump.run(arguments)
    return _show_fleet(arguments) if len(arguments.hosts) > 1 else _show_host(arguments)


def _show_host(arguments: Namespace) -> int:
    from vmtop.cli.live import flight_recorder, start_agent, start_recorder

    with start_agent(arguments) as link:  # The agent starts up while the viewer is imported.
        from vmtop.cli.screen import show
        from vmtop.playback.feed import Feed
        from vmtop.playback.live import Live

        live = Live(
            link.send, arguments.vm, start_recorder(link, arguments), flight_recorder(arguments)
        )
        link.on_trouble = live.report
        return show(Feed(live, arguments.vm), arguments, link.trees())


def _show_fleet(arguments: Namespace) -> int:
    from vmtop.cli.fleet import connect

    with connect(arguments) as members:
        from vmtop.cli.screen import show_fleet
        from vmtop.playback.feed import Feed
        from vmtop.playback.fleet import Fleet

        fleet = Fleet({host: Feed(live, arguments.vm) for host, (_, live) in members.items()})
        return show_fleet(fleet, arguments, {h: link.trees() for h, (link, _) in members.items()})
