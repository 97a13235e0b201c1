"""`vmtop demo`: replays the recording that is installed with vmtop."""

import os
from argparse import ArgumentParser, Namespace

from vmtop.cli import options
from vmtop.cli.commands import replay
from vmtop.cli.output import print_message

SUMMARY = "replay the recording that comes with vmtop"


def add_arguments(parser: ArgumentParser) -> None:
    options.add_playback(parser)


def run(arguments: Namespace) -> int:
    from vmtop.cli.recordings import DEMO, DEMO_NOTICE

    arguments.recording = str(DEMO)
    if not os.isatty(1):
        print_message(DEMO_NOTICE)
    return replay.run(arguments)
