"""`vmtop report`: a post-mortem of a recording. It needs neither root nor Linux."""

from argparse import ArgumentParser, Namespace

from vmtop.cli import options
from vmtop.recording.newfile import descriptor_of, whole_file

SUMMARY = "write a post-mortem of a recording"


def add_arguments(parser: ArgumentParser) -> None:
    options.add_conversion(parser, "OUT.html for a page, or OUT.md for a ticket")
    options.add_vm_filter(parser)
    options.add_jobs(parser)


def find_conflict(arguments: Namespace) -> str:
    suffixes = (".html", ".htm", ".md", ".markdown")
    if descriptor_of(arguments.output) is None and not arguments.output.lower().endswith(suffixes):
        return f"{arguments.output!r} ends in neither .html nor .md"
    return ""


def run(arguments: Namespace) -> int:
    from vmtop.cli import progress
    from vmtop.cli.recordings import open_excerpt, report_losses, scope_of
    from vmtop.export.report import html, markdown, report_data

    excerpt = open_excerpt(arguments)
    writer = html if arguments.output.lower().endswith((".html", ".htm")) else markdown
    with whole_file(arguments.output, arguments.force) as output:
        with progress.reading([excerpt]):
            text = writer.write_report(report_data.gather(excerpt, scope_of(arguments)))
        output.write(text.encode(errors="backslashreplace"))
    report_losses(excerpt)
    return 0
