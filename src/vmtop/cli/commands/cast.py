"""`vmtop cast`: renders a recording as an asciinema screencast or an SVG still."""

from argparse import ArgumentParser, Namespace

from vmtop.cli import options, values
from vmtop.cli.output import print_message
from vmtop.errors import VmtopError
from vmtop.recording.newfile import descriptor_of, whole_file

SUMMARY = "render a recording as a screencast or a still image"


def add_arguments(parser: ArgumentParser) -> None:
    options.add_conversion(parser, "OUT.cast for asciinema, or OUT.svg for a still")
    add = parser.add_argument
    add(
        "--at",
        type=values.when,
        default=None,
        metavar="TIME",
        help="the time of a still (default: the end)",
    )
    add(
        "--size",
        type=values.screen_size,
        default=(120, 36),
        metavar="COLSxROWS",
        help="screen size (default: 120x36)",
    )
    add("--open", dest="open_vm", default=None, metavar="VM", help="show this VM's detail view")
    options.add_speed(parser)
    options.add_vm_filter(parser)
    options.add_display(parser)


def find_conflict(arguments: Namespace) -> str:
    name = arguments.output.lower()
    if descriptor_of(arguments.output) is None and not name.endswith((".cast", ".svg")):
        return f"{arguments.output!r} ends in neither .cast nor .svg"
    if arguments.at and not name.endswith(".svg"):
        return "--at is for a still; a cast has --begin and --end"
    return ""


def run(arguments: Namespace) -> int:
    from vmtop.cli import progress
    from vmtop.cli.recordings import make_feed, open_excerpt
    from vmtop.themes.styles import Styles
    from vmtop.tui import render
    from vmtop.tui.screens.host import HostScreen
    from vmtop.tui.state import ViewState

    is_still = arguments.output.lower().endswith(".svg")
    if is_still:
        if arguments.at and (arguments.begin or arguments.end):
            raise VmtopError("a still shows one point in time: give --at without --begin and --end")
        arguments.begin = arguments.begin or arguments.at
    excerpt = open_excerpt(arguments)
    dashboard = HostScreen(
        make_feed(excerpt, arguments), ViewState(arguments.config, arguments.view)
    )
    look = Styles(arguments.theme, "rgb", arguments.ascii)
    with whole_file(arguments.output, arguments.force) as output:
        if is_still:
            begin = None if arguments.end else arguments.begin
            time_us = excerpt.begin_us + begin.spread_us if begin else excerpt.end_us
            render.write_still(dashboard, look, time_us, arguments.size, arguments.open_vm, output)
        else:
            with progress.reading([excerpt], prints_meanwhile=descriptor_of(arguments.output) == 1):
                render.write_cast(
                    dashboard, look, excerpt, arguments.size, arguments.open_vm, output
                )
    for timed in dashboard.feed.timed_marks():
        if timed.mark.kind == "lost":
            print_message(f"{timed.mark.text}, after {excerpt.format_time(timed.time_us)}")
    return 0
