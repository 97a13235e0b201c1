"""Opens recordings for the commands, and reports damage and ambiguous times on stderr."""

from argparse import Namespace
from pathlib import Path

from vmtop.cli.output import print_message
from vmtop.playback.feed import Feed
from vmtop.playback.fold import Scope
from vmtop.playback.replay import Excerpt
from vmtop.recording.files import FileRecording
from vmtop.recording.times import When

DEMO = Path(__file__).parents[1] / "demo.vmtop"
DEMO_NOTICE = "This is a recording of real guests on a test host, not of this machine."


def open_recording(path: str) -> FileRecording:
    recording = FileRecording(path)
    for reason in recording.skipped.values():
        print_message(f"skipped: {reason}")
    return recording


def select_range(
    recording: FileRecording, begin: When | None = None, end: When | None = None
) -> Excerpt:
    excerpt = Excerpt(recording, begin, end)
    for line in excerpt.describe_ambiguous_times():
        print_message(line)
    return excerpt


def open_excerpt(arguments: Namespace) -> Excerpt:
    return select_range(open_recording(arguments.recording), arguments.begin, arguments.end)


def scope_of(arguments: Namespace) -> Scope:
    return Scope(arguments.vm, arguments.jobs, arguments.count)


def report_losses(excerpt: Excerpt) -> None:
    for line in excerpt.describe_gaps():
        print_message(line)


def make_feed(excerpt: Excerpt, arguments: Namespace) -> Feed:
    feed = Feed(excerpt.recording, arguments.vm)
    feed.speed = arguments.speed
    feed.is_demo = Path(arguments.recording).resolve() == DEMO.resolve()
    return feed
