"""`vmtop record`: records a host or a fleet without a screen."""

import contextlib
import itertools
from argparse import ArgumentParser, Namespace

from vmtop.cli import options, values

SUMMARY = "record without the dashboard, to a file or as a flight recorder"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("record", metavar="FILE", help="the file to write; with --rotate or --keep, a directory")
    add("-n", "--count", type=values.count, help="stop after this many intervals")
    limit = {"type": values.limits, "action": "extend", "metavar": "LIMITS"}
    add("--rotate", **limit, help="start a new file after a size or a time: 50M, 1h or 50M,1h")  # type: ignore[arg-type]
    add("--keep", **limit, help="delete the oldest files beyond a size, age or number: 1G,7d")  # type: ignore[arg-type]
    options.add_force(parser)
    options.add_measurements(parser)
    options.add_collection(parser)


def find_conflict(arguments: Namespace) -> str:
    rotate, keep = dict(arguments.rotate), dict(arguments.keep)
    if "files" in rotate:
        return "--rotate needs a unit, as in 50M or 1h"
    if "files" in keep and not rotate:
        return (
            f"--keep {keep['files']} has no unit: write a size or a time, as in 2G or 7d. "
            "--keep with a number of files needs --rotate"
        )
    if any(keep[unit] < 2 * rotate[unit] for unit in rotate.keys() & keep.keys()):
        return "--keep must be at least twice --rotate, or each new file would evict all the rest"
    if keep.get("age_s", arguments.interval_s) < arguments.interval_s:
        return "--keep is shorter than the time between two samples"
    return ""


def run(arguments: Namespace) -> int:
    """A signal is the normal way to stop recording, so the exit status is 0 then."""
    if len(arguments.hosts) > 1:
        _record_fleet(arguments)
    else:
        _record_host(arguments)
    return 0


def _record_host(arguments: Namespace) -> None:
    from vmtop.cli import live

    with live.start_agent(arguments) as link:
        recorder = live.start_recorder(link, arguments)
        assert recorder
        frames = itertools.takewhile(
            lambda _: not recorder.write_queue.error, live.live_frames(link, arguments, recorder)
        )
        reported = live.report_recorder_status(frames, recorder)
        with_rates = (frame for frame in reported if frame.interval_s is not None)
        try:
            for _ in itertools.islice(with_rates, arguments.count):
                pass
        except (KeyboardInterrupt, SystemExit):
            pass
        finally:
            recorder.write_queue.finish()


def _record_fleet(arguments: Namespace) -> None:
    from vmtop.cli import fleet

    with fleet.connect(arguments) as members, contextlib.suppress(KeyboardInterrupt, SystemExit):
        for _ in fleet.live_frames(members, arguments.count):
            pass
