"""`vmtop doctor`: reports the status of each source."""

import itertools
from argparse import ArgumentParser, Namespace

from vmtop.cli import options
from vmtop.cli.output import write

SUMMARY = "report which sources work, and how to enable the others"


def add_arguments(parser: ArgumentParser) -> None:
    options.add_collection(parser)


def run(arguments: Namespace) -> int:
    import shutil

    from vmtop.cli.live import live_frames, start_agent
    from vmtop.export.doctor import write_report
    from vmtop.sample.core import STARTING

    with start_agent(arguments) as link:
        link.wait_until_up()
        frames = (f for f in live_frames(link, arguments, None) if f.interval_s is not None)
        for frame in itertools.islice(frames, 20):
            if all(source.status != STARTING for source in frame.sources):
                break
        write(write_report(frame, shutil.get_terminal_size((100, 24)).columns))
    return 0
