"""The commands for a post-mortem. They need neither root nor Linux."""

from argparse import Namespace

from vmtop.cli.output import say, write
from vmtop.cli.replaying import open_excerpt, open_recording, select
from vmtop.recording.newfile import whole_file


def report(arguments: Namespace) -> int:
    from vmtop.export.report import html, markdown, report_data

    excerpt = open_excerpt(arguments)
    writer = html if arguments.output.lower().endswith((".html", ".htm")) else markdown
    with whole_file(arguments.output, arguments.force) as output:
        text = writer.write_report(report_data.gather(excerpt, arguments.vm))
        output.write(text.encode(errors="backslashreplace"))
    for line in excerpt.describe_losses():
        say(f"lost: {line}")
    return 0


def diff(arguments: Namespace) -> int:
    from vmtop.export.diff import compare, diff_json, diff_text

    recording = open_recording(arguments.first)
    before = select(recording, *arguments.before or ())
    after = select(
        open_recording(arguments.second) if arguments.second else recording, *arguments.after or ()
    )
    if arguments.second is None:  # A range that is not given is the rest, or a half.
        if arguments.before and not arguments.after:
            after.begin_us = before.end_us + 1
        elif not arguments.before:
            after.begin_us = (
                after.begin_us if arguments.after else (before.first_us + before.end_us) // 2
            )
            before.end_us = after.begin_us - 1
    changes = compare(before, after, arguments.vm)
    write(diff_json(changes) if arguments.format == "json" else diff_text(changes))
    for line in dict.fromkeys(before.describe_losses() + after.describe_losses()):
        say(f"lost: {line}")
    return 0
