"""`vmtop dump`: prints the tables of a host, a fleet or a recording."""

from argparse import ArgumentParser, Namespace

from vmtop.cli import options, values
from vmtop.cli.output import dump_format, dump_frames

SUMMARY = "print the tables at each interval"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "tables",
        nargs="*",
        type=values.table,
        default=[],
        metavar="TABLE",
        help="TABLES (default: all)",
    )
    add("-n", "--count", type=values.count, help="stop after this many intervals")
    add(
        "--format",
        type=str.lower,
        choices=("text", "json", "csv"),
        help="output format (default: text)",
    )
    add("--from", dest="recording", metavar="FILE", help="read a recording")
    options.add_range(parser)
    options.add_vm_filter(parser)
    options.add_jobs(parser)
    options.add_measurements(parser)
    options.add_collection(parser)


def run(arguments: Namespace) -> int:
    from vmtop.recording.fleets import is_fleet

    if len(arguments.hosts) > 1 or is_fleet(arguments.recording):
        _dump_fleet(arguments)
    elif arguments.recording is not None:
        _dump_recording(arguments)
    else:
        _dump_host(arguments)
    return 0


def _dump_host(arguments: Namespace) -> None:
    from vmtop.cli import live
    from vmtop.fields.usage import ON_REQUEST
    from vmtop.playback.read_ahead import read_ahead
    from vmtop.sample.wire.protocol import Request

    with live.start_agent(arguments) as link:
        if set(arguments.tables) & set(ON_REQUEST):
            link.send(Request(usage=True))
        recorder = live.start_recorder(link, arguments)
        frames = live.live_frames(link, arguments, recorder)
        if recorder is None:
            dump_frames(frames, arguments)
            return
        try:
            dump_frames(read_ahead(live.report_recorder_status(frames, recorder)), arguments)
        finally:
            if not recorder.write_queue.error:
                recorder.write_queue.finish()


def _dump_recording(arguments: Namespace) -> None:
    from vmtop.cli import progress
    from vmtop.cli.recordings import open_excerpt, report_losses, scope_of
    from vmtop.playback.fold import Fold
    from vmtop.recording.reader import VM_HISTOGRAMS

    excerpt, (text_of, printer) = open_excerpt(arguments), dump_format(arguments)
    if arguments.tables and "latencies" not in arguments.tables:
        excerpt.skip(VM_HISTOGRAMS)
    fold = Fold(printer, text_of, lambda printer, _, text: printer.print(text))
    with progress.reading([excerpt], prints_meanwhile=True):
        fold.over(excerpt, scope_of(arguments))
    report_losses(excerpt)


def _dump_fleet(arguments: Namespace) -> None:
    from vmtop.cli import fleet, progress

    # --count applies to each host, which the fleet's iterators handle.
    uncounted = Namespace(**vars(arguments) | {"count": None})
    if arguments.recording:
        excerpts = fleet.open_excerpts(arguments)
        with progress.reading(list(filter(None, excerpts.values())), prints_meanwhile=True):
            dump_frames(fleet.recorded_frames(excerpts, arguments), uncounted)
        return
    with fleet.connect(arguments) as members:
        dump_frames(fleet.live_frames(members, arguments.count), uncounted)
