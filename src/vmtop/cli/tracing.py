"""`vmtop trace`. It needs neither root nor Linux."""

import itertools
import json
from argparse import Namespace
from collections.abc import Iterator

from vmtop.cli.output import write
from vmtop.export.trace import chrome_json, summary_text, timeline_text
from vmtop.recording.newfile import whole_file
from vmtop.tracefile.reader import TraceFile, host_events, merged_events
from vmtop.tracefile.summary import Clock, Summary


def _pieces(arguments: Namespace) -> Iterator[str]:
    files, clock = [TraceFile(arguments.file)], Clock(arguments.tsc_khz and arguments.tsc_khz * 1e3)
    events = host_events(files[0])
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


def trace(arguments: Namespace) -> int:
    if arguments.output:
        with whole_file(arguments.output, arguments.force) as output:
            output.writelines(piece.encode() for piece in _pieces(arguments))
        return 0
    pieces = _pieces(arguments)
    while text := "".join(itertools.islice(pieces, 1000)):
        write(text)
    return 0
