"""`vmtop trace`: summarizes or converts a saved trace. It needs neither root nor Linux."""

import itertools
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from vmtop.cli import options, values
from vmtop.cli.output import write
from vmtop.recording.newfile import whole_file

SUMMARY = "summarize, merge or convert a saved trace"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "file",
        metavar="FILE",
        help="text of ftrace, trace-cmd report, perf script or QEMU's log; - for stdin",
    )
    add(
        "--format",
        type=str.lower,
        choices=("text", "json", "timeline", "chrome"),
        help="a summary, every event in order, or JSON for Perfetto (default: text)",
    )
    add(
        "--guest",
        default=None,
        metavar="FILE",
        help="a guest's trace to merge in; both need the x86-tsc clock",
    )
    add(
        "--tsc-offset",
        default=None,
        type=values.tsc_offset,
        metavar="N",
        help="guest TSC minus host TSC",
    )
    add(
        "--tsc-khz",
        default=None,
        type=values.number(1, 1e8, "khz"),
        metavar="KHZ",
        help="the TSC frequency, to convert ticks to time",
    )
    add("-o", "--output", metavar="OUT", help="the file to write (default: stdout)")
    options.add_force(parser)


def find_conflict(arguments: Namespace) -> str:
    if (arguments.guest is None) != (arguments.tsc_offset is None):
        return "--guest and --tsc-offset go together; see vcpu0/tsc-offset in KVM's debugfs"
    return ""


def run(arguments: Namespace) -> int:
    if arguments.output:
        with whole_file(arguments.output, arguments.force) as output:
            output.writelines(piece.encode() for piece in _render(arguments))
        return 0
    pieces = _render(arguments)
    while text := "".join(itertools.islice(pieces, 1000)):
        write(text)
    return 0


def _render(arguments: Namespace) -> Iterator[str]:
    import json

    from vmtop.export.trace import chrome_json, summary_text, timeline_text
    from vmtop.tracefile.reader import TraceFile, merged_events
    from vmtop.tracefile.summary import Clock, Summary

    files, clock = [TraceFile(arguments.file)], Clock(arguments.tsc_khz and arguments.tsc_khz * 1e3)
    events = files[0].events()
    if arguments.guest:
        files.append(TraceFile(arguments.guest))
        events = merged_events(files[0], files[1], arguments.tsc_offset)
    if arguments.format == "timeline":
        return timeline_text(events)
    if arguments.format == "chrome":
        return chrome_json(events, clock)
    summary = Summary(clock, files).read(events)
    return iter(
        [json.dumps(summary) + "\n" if arguments.format == "json" else summary_text(summary)]
    )
