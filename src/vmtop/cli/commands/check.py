"""`vmtop check`: the verdict on a host, a fleet or a recording, as a Nagios plugin."""

from argparse import ArgumentParser, Namespace

from vmtop.cli import options, values
from vmtop.cli.output import discard_stdout, print_message, write
from vmtop.errors import VmtopError

SUMMARY = "print the findings, and exit with a Nagios plugin's status"
USAGE_ERROR = 3  # To Nagios, 2 means critical and 3 means unknown.


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "-n",
        "--count",
        type=values.count,
        help="intervals to sample (default: 8, and more while the verdict is undecided)",
    )
    add("--from", dest="recording", metavar="FILE", help="check a recording")
    options.add_text_or_json(parser)
    options.add_range(parser)
    options.add_vm_filter(parser)
    options.add_jobs(parser)
    options.add_collection(parser)


def run(arguments: Namespace) -> int:
    from vmtop.export.check import UNKNOWN

    status, text = _check(arguments)
    try:
        write(text)
    except BrokenPipeError:  # The exit status is valid even if nobody reads the output.
        discard_stdout()
    except VmtopError as error:
        print_message(str(error))
        return status or UNKNOWN
    return status


def _check(arguments: Namespace) -> tuple[int, str]:
    from vmtop.cli import reviews
    from vmtop.export import check as plugin
    from vmtop.recording.fleets import is_fleet

    as_json = arguments.format == "json"
    try:
        if is_fleet(arguments.recording):
            return plugin.of_fleet(reviews.of_recorded_fleet(arguments), as_json)
        if arguments.recording is not None:
            return plugin.of_host(reviews.of_recording(arguments), as_json)
        if len(arguments.hosts) > 1:
            return plugin.of_fleet(reviews.of_live_fleet(arguments), as_json)
        return plugin.of_host(reviews.of_live_host(arguments), as_json)
    except VmtopError as error:
        return plugin.of_host(reviews.of_error(error), as_json)
