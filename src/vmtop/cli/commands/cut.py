"""`vmtop cut`: copies a range of a recording, optionally anonymized."""

from argparse import ArgumentParser, Namespace

from vmtop.cli import options
from vmtop.recording.newfile import whole_file

SUMMARY = "save a part of a recording, optionally anonymized"


def add_arguments(parser: ArgumentParser) -> None:
    options.add_conversion(parser, "the new recording")
    parser.add_argument(
        "--anonymize",
        "--anonymise",
        action="store_true",
        default=False,
        help="replace names and addresses",
    )


def run(arguments: Namespace) -> int:
    from vmtop.cli import progress
    from vmtop.cli.recordings import open_excerpt, report_losses
    from vmtop.export.cut import write_cut

    excerpt = open_excerpt(arguments)
    with whole_file(arguments.output, arguments.force) as output, progress.reading([excerpt]):
        write_cut(excerpt, output, arguments.anonymize)
    report_losses(excerpt)
    return 0
