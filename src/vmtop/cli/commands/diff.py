"""`vmtop diff`: compares two ranges or recordings. It needs neither root nor Linux."""

from argparse import ArgumentParser, Namespace

from vmtop.cli import options, values
from vmtop.cli.output import print_message, write

SUMMARY = "rank what changed between two ranges or recordings"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "first",
        metavar="FILE",
        help="a recording; without OTHER or a range, its two halves are compared",
    )
    add("second", nargs="?", default=None, metavar="OTHER", help="a later recording")
    add(
        "--before",
        type=values.time_range,
        default=None,
        metavar="TIME..TIME",
        help="a range of FILE",
    )
    add(
        "--after",
        type=values.time_range,
        default=None,
        metavar="TIME..TIME",
        help="a range of OTHER, or else of FILE",
    )
    options.add_text_or_json(parser)
    options.add_vm_filter(parser)
    options.add_jobs(parser)


def run(arguments: Namespace) -> int:
    from vmtop.cli import progress
    from vmtop.cli.recordings import open_recording, scope_of, select_range
    from vmtop.export.diff import compare, compare_parts, diff_json, diff_text

    recording = open_recording(arguments.first)
    before = select_range(recording, *arguments.before or ())
    after = select_range(
        open_recording(arguments.second) if arguments.second else recording, *arguments.after or ()
    )
    if arguments.second or (arguments.before and arguments.after):
        with progress.reading([before, after]):
            changes = compare(before, after, scope_of(arguments))
    else:  # An omitted range is the rest of the recording, or half of it.
        second_us = before.end_us + 1 if arguments.before else after.begin_us
        if not (arguments.before or arguments.after):
            second_us = (before.first_us + before.end_us) // 2
        after.begin_us = before.begin_us
        with progress.reading([after]):
            changes = compare_parts(after, second_us, scope_of(arguments))
    write(diff_json(changes) if arguments.format == "json" else diff_text(changes))
    for line in dict.fromkeys(before.describe_gaps() + after.describe_gaps()):
        print_message(line)
    return 0
