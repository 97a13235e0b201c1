"""The commands that read a recording. They need neither root nor Linux."""

import os
from argparse import Namespace
from pathlib import Path

from vmtop.cli.output import dump_frames, say
from vmtop.errors import VmtopError
from vmtop.playback.feed import Feed
from vmtop.playback.replay import Excerpt
from vmtop.recording.files import FileRecording
from vmtop.recording.newfile import whole_file
from vmtop.recording.times import When

DEMO = Path(__file__).parents[1] / "demo.vmtop"
_DEMO_NOTICE = "This is a recording of real guests on a test host, not of this machine."


def open_recording(path: str) -> FileRecording:
    recording = FileRecording(path)
    for reason in recording.skipped.values():
        say(f"skipped: {reason}")
    return recording


def select(recording: FileRecording, begin: When | None = None, end: When | None = None) -> Excerpt:
    excerpt = Excerpt(recording, begin, end)
    for text in dict.fromkeys(when.text for when in excerpt.repeated):
        say(
            f"the clock was set back, and showed {text} more than once: a range begins at the "
            "first and ends at the last. Times such as +90s and -10m have only one meaning"
        )
    return excerpt


def open_excerpt(arguments: Namespace) -> Excerpt:
    return select(open_recording(arguments.recording), arguments.begin, arguments.end)


def _report_losses(excerpt: Excerpt) -> None:
    for line in excerpt.describe_losses():
        say(f"lost: {line}")


def dump(arguments: Namespace) -> int:
    excerpt = open_excerpt(arguments)
    dump_frames(excerpt.frames(arguments.vm), arguments)
    _report_losses(excerpt)
    return 0


def replay(arguments: Namespace) -> int:
    if not os.isatty(1):
        return dump(arguments)
    from vmtop.cli.screen import show

    excerpt = open_excerpt(arguments)
    feed = _feed(excerpt, arguments)
    if arguments.begin and feed.player:
        feed.player.seek(excerpt.begin_us + arguments.begin.spread_us)
    return show(feed, arguments, message=_DEMO_NOTICE if feed.is_demo else "")


def _feed(excerpt: Excerpt, arguments: Namespace) -> Feed:
    feed = Feed(excerpt.recording, arguments.vm)
    feed.speed, feed.is_demo = (
        arguments.speed,
        Path(arguments.recording).resolve() == DEMO.resolve(),
    )
    return feed


def demo(arguments: Namespace) -> int:
    arguments.recording = str(DEMO)
    if not os.isatty(1):
        say(_DEMO_NOTICE)
    return replay(arguments)


def profile(arguments: Namespace) -> int:
    """The last one in the range."""
    from vmtop.cli.profiling import print_profile, profile_file
    from vmtop.sample.profile import PROFILE

    found = None
    for frame in open_excerpt(arguments).frames():
        taken = frame.sample.reading(PROFILE).data
        found = frame if taken and arguments.target in (None, taken.vm) else found
    if found is None:
        whose = f" of {arguments.target}" if arguments.target else ""
        raise VmtopError(f"{arguments.recording} holds no profile{whose}")
    with profile_file(arguments) as output:
        print_profile(found, arguments, output)
    return 0


def cut(arguments: Namespace) -> int:
    from vmtop.export.cut import write_cut

    excerpt = open_excerpt(arguments)
    with whole_file(arguments.output, arguments.force) as output:
        write_cut(excerpt, output, arguments.anonymize)
    _report_losses(excerpt)
    return 0


def cast(arguments: Namespace) -> int:
    from vmtop.themes.styles import Styles
    from vmtop.tui import render
    from vmtop.tui.dashboard import Dashboard

    is_still = arguments.output.lower().endswith(".svg")
    if is_still:
        if arguments.at and (arguments.begin or arguments.end):
            raise VmtopError("a still has one moment: give --at without --begin and --end")
        arguments.begin = arguments.begin or arguments.at
    excerpt = open_excerpt(arguments)
    dashboard = Dashboard(
        _feed(excerpt, arguments), Styles(arguments.theme, "rgb", arguments.ascii), arguments.config
    )
    dashboard.state.view = arguments.view
    with whole_file(arguments.output, arguments.force) as output:
        if is_still:
            begin = None if arguments.end else arguments.begin
            time_us = excerpt.begin_us + begin.spread_us if begin else excerpt.end_us
            render.write_still(dashboard, time_us, arguments.size, arguments.open_vm, output)
        else:
            render.write_cast(dashboard, excerpt, arguments.size, arguments.open_vm, output)
    for pin in dashboard.feed.pins():
        if pin.mark.kind == "lost":
            say(f"{pin.mark.text}, after {excerpt.spell(pin.time_us)}")
    return 0
