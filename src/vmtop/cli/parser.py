"""Commands and their options."""

import argparse
import os
import re
import sys
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NoReturn

from vmtop import __version__
from vmtop.cli import limits, options, values
from vmtop.cli.configuring import configure
from vmtop.cli.output import say
from vmtop.errors import VmtopError
from vmtop.fields.text import printable
from vmtop.recording.newfile import descriptor_of
from vmtop.sample.wire.protocol import Settings
from vmtop.themes.names import THEME_NAMES
from vmtop.tui.views import VIEW_NAMES


class _Formatter(argparse.HelpFormatter):
    def _get_help_string(self, action: argparse.Action) -> str:
        """The tables take long to import, so only help does that."""
        from vmtop.fields.tables import TABLES

        return (action.help or "").replace("TABLES", ", ".join(TABLES))


class Parser(argparse.ArgumentParser):
    commands: Mapping[str, "Parser"] = MappingProxyType({})
    usage_error = 2

    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        self.exit(self.usage_error, f"{self.prog}: error: {message}\n")


def make_parser() -> Parser:
    # With no defaults here, a command does not undo an option that was given before its name.
    parser = Parser(
        prog="vmtop",
        description="The live monitor for KVM hosts. With no command, opens the dashboard.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"vmtop {__version__}")
    parser.add_argument("--record", metavar="FILE", help="record while the dashboard runs")
    options.add_force(parser)
    options.add_config(parser)
    options.add_dashboard(parser)
    options.add_collecting(parser)
    commands = parser.add_subparsers(dest="command", title="commands", metavar="[COMMAND]")
    parser.commands = commands.choices

    def add_command(name: str, summary: str) -> Parser:
        command = commands.add_parser(
            name,
            help=summary,
            formatter_class=_Formatter,
            description=summary[0].upper() + summary[1:] + ".",
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        options.add_config(command)
        return command

    dump = add_command("dump", "print the tables once in every interval")
    dump.add_argument(
        "tables",
        nargs="*",
        type=values.table,
        default=[],
        metavar="TABLE",
        help="TABLES (default: all)",
    )
    dump.add_argument("-n", "--count", type=values.count, help="stop after this many intervals")
    dump.add_argument(
        "--format", type=str.lower, choices=("text", "json", "csv"), help="(default: text)"
    )
    dump.add_argument("--from", dest="recording", metavar="FILE", help="read a recording")
    options.add_range(dump)
    options.add_choosing(dump)
    options.add_probing(dump)
    options.add_collecting(dump)

    options.add_collecting(
        add_command("doctor", "say which sources work, and how to get the others")
    )

    options.add_record(add_command("record", "record with no screen, or be a flight recorder"))

    replay = add_command("replay", "open the dashboard on a recording")
    replay.add_argument("recording", metavar="FILE", help="a recording, or a directory of them")
    for each in (replay, add_command("demo", "replay the recording that comes with vmtop")):
        each.add_argument("--begin", type=values.when, metavar="TIME", help="start here")
        options.add_speed(each)
        options.add_dashboard(each)

    cut = add_command("cut", "save a part of a recording, with or without its names")
    options.add_conversion(cut, "the new recording")
    cut.add_argument(
        "--anonymize", "--anonymise", action="store_true", help="replace names and addresses"
    )

    options.add_cast(add_command("cast", "draw a recording as a screencast or a still"))

    options.add_profile(add_command("profile", "sample stacks, lock waits and system calls"))

    options.add_trace(add_command("trace", "summarize, merge or convert a saved trace"))

    check = add_command("check", "print the findings, and exit as a Nagios plugin does")
    check.usage_error = 3  # To Nagios, 2 is critical and 3 is unknown.
    options.add_check(check)

    report = add_command("report", "write a post-mortem of a recording")
    options.add_conversion(report, "OUT.html for a page, or OUT.md for a ticket")
    options.add_choosing(report)

    options.add_diff(add_command("diff", "rank what changed between two ranges or recordings"))

    options.add_probes(add_command("probe", "test a disk or a network path, with load of its own"))

    options.add_serve(
        add_command("serve", "expose counters, histograms and findings to Prometheus")
    )

    add_command("manual", "print the man page")
    completions = add_command("completions", "print the completions for a shell")
    completions.add_argument("shell", type=str.lower, choices=("bash", "zsh", "fish"))

    agent = add_command("agent", "collect for a viewer, which starts it")
    agent.add_argument("--settings", default="{}", metavar="JSON")
    return parser


_DEFAULTS = {
    "command": None,
    "interval_s": Settings().interval_s,
    "sudo": False,
    "hosts": (),
    "hosts_file": None,
    "fleet": False,
    "config_file": None,
    "no_bpf": False,
    "blocking_queries": False,
    "qmp": (),
    "trace_budget_pct": Settings().trace_budget_pct,
    "root": "/",
    "vm": (),
    "theme": THEME_NAMES[0],
    "ascii": False,
    "tables": (),
    "count": None,
    "format": "text",
    "view": VIEW_NAMES[0],
    "show_keys": False,
    "force": False,
    "anonymize": False,
    "speed": 1.0,
    "size": (120, 36),
    "rotate": (),
    "keep": (),
} | dict.fromkeys(
    ("record", "recording", "begin", "end", "at", "open_vm", "output", "before", "after")
)
_DEFAULTS |= dict.fromkeys(
    ("layers", "profile", "seconds", "trace", "guest", "tsc_offset", "tsc_khz")
)


_REMOTE = (None, "dump", "record", "doctor", "check", "profile", "serve")


def _joined_times(argv: Sequence[str]) -> list[str]:
    """argparse would take the -10m of `--begin -10m` for an option."""
    words: list[str] = []
    for word in argv:
        if (
            words
            and words[-1] in ("--begin", "--end", "--at", "--tsc-offset", "--before", "--after")
            and re.match(r"-[\d.]", word)
        ):
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words


def _find_conflict(arguments: argparse.Namespace) -> str:
    command = arguments.command
    if not (
        arguments.hosts
        or os.path.isdir(os.path.join(arguments.root, "proc"))
        or arguments.root == "/"
    ):
        return f"argument --root: {arguments.root!r} has no proc directory"
    if arguments.hosts and (arguments.recording or command not in _REMOTE):
        return f"a host does not go with {'a recording' if arguments.recording else command}"
    if len(arguments.hosts) > 1 and command not in (None, "dump", "record", "check"):
        return f"{command} takes one host"
    if (
        command in ("dump", "profile", "check")
        and not arguments.recording
        and (arguments.begin or arguments.end)
    ):
        return "--begin and --end need --from FILE"
    if arguments.recording and (
        arguments.layers or arguments.trace or arguments.profile is not None
    ):
        return "--layers, --profile and --trace do not go with --from"
    if (arguments.guest is None) != (arguments.tsc_offset is None):
        return "--guest and --tsc-offset go together; see vcpu0/tsc-offset in KVM's debugfs"
    if arguments.record and command not in (None, "record"):
        return f"--record does not go with {command}"
    named = arguments.output is not None and descriptor_of(arguments.output) is None
    if command == "cast" and named and not arguments.output.lower().endswith((".cast", ".svg")):
        return f"{arguments.output!r} ends in neither .cast nor .svg"
    if (
        command == "report"
        and named
        and not arguments.output.lower().endswith((".html", ".htm", ".md", ".markdown"))
    ):
        return f"{arguments.output!r} ends in neither .html nor .md"
    if arguments.at and not arguments.output.lower().endswith(".svg"):
        return "--at is for a still; a cast has --begin and --end"
    return limits.find_conflict(arguments)


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = make_parser()
    parsed, rest = parser.parse_known_args(_joined_times(sys.argv[1:] if argv is None else argv))
    arguments = argparse.Namespace(**_DEFAULTS | vars(parsed))
    parser = parser.commands.get(arguments.command, parser)
    if rest and (arguments.command != "dump" or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    try:  # argparse takes only the tables that stand together.
        arguments.tables = [*arguments.tables, *map(values.table, rest)]
    except argparse.ArgumentTypeError as error:
        parser.error(str(error))
    try:
        configure(arguments, vars(parsed).keys())
        if conflict := _find_conflict(arguments):
            parser.error(conflict)
        if arguments.keep and (notice := limits.check_history(arguments)):
            say(notice)
    except VmtopError as error:
        parser.exit(parser.usage_error, f"vmtop: {printable(str(error))}\n")
    return arguments
