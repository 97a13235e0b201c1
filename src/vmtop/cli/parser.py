"""Builds the argument parser from the commands, and checks the options that they share."""

import argparse
import os
import re
import sys
from collections.abc import Container, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NoReturn

from vmtop import __version__
from vmtop.cli import commands, limits, options, values
from vmtop.cli.config import apply_config
from vmtop.cli.output import print_message
from vmtop.errors import VmtopError
from vmtop.fields.text import printable


class _Formatter(argparse.HelpFormatter):
    def _get_help_string(self, action: argparse.Action) -> str:
        """Expands TABLES only when help is printed, because the tables are slow to import."""
        from vmtop.fields.tables import TABLES

        return (action.help or "").replace("TABLES", ", ".join(TABLES))


class Parser(argparse.ArgumentParser):
    commands: Mapping[str, "Parser"] = MappingProxyType({})
    usage_error = 2

    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        self.exit(self.usage_error, f"{self.prog}: error: {message}\n")


def make_parser(with_options: Container[str] = commands.NAMES) -> Parser:
    """Only the commands in `with_options` get their options, which shortens start-up."""
    # Shared options have no defaults here, or a command would reset those given before its name.
    dashboard = commands.load(commands.DEFAULT)
    parser = Parser(
        prog="vmtop",
        description="The live monitor for KVM hosts. With no command, opens the dashboard.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"vmtop {__version__}")
    dashboard.add_arguments(parser)
    subparsers = parser.add_subparsers(dest="command", title="commands", metavar="[COMMAND]")
    parser.commands = subparsers.choices
    for name in commands.NAMES:
        command = commands.load(name)
        subparser = subparsers.add_parser(
            name,
            help=command.SUMMARY,
            formatter_class=_Formatter,
            description=command.SUMMARY[0].upper() + command.SUMMARY[1:] + ".",
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        subparser.usage_error = getattr(command, "USAGE_ERROR", Parser.usage_error)
        if name in with_options:
            options.add_config(subparser)
            command.add_arguments(subparser)
    return parser


def walk_parsers(parser: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    """Yields a parser and, recursively, the parsers of its commands."""
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for subparser in action.choices.values():
                yield from walk_parsers(subparser)


_REMOTE_COMMANDS = (None, "dump", "record", "doctor", "check", "profile", "serve")
_FLEET_COMMANDS = (None, "dump", "record", "check")


def _join_negative_values(argv: Sequence[str]) -> list[str]:
    """Rewrites `--begin -10m` as `--begin=-10m`; argparse would read -10m as an option."""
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
    if arguments.hosts and (arguments.recording or command not in _REMOTE_COMMANDS):
        return f"a host does not go with {'a recording' if arguments.recording else command}"
    if len(arguments.hosts) > 1 and command not in _FLEET_COMMANDS:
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
    if arguments.record and command not in (None, "record"):
        return f"--record does not go with {command}"
    find_own_conflict = getattr(commands.load(command), "find_conflict", None)
    return find_own_conflict(arguments) if find_own_conflict else ""


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    words = _join_negative_values(sys.argv[1:] if argv is None else argv)
    parser = make_parser(with_options=words)
    parsed, rest = parser.parse_known_args(words)
    arguments = argparse.Namespace(**{"command": None} | options.DEFAULTS | vars(parsed))
    parser = parser.commands.get(arguments.command, parser)
    if rest and (arguments.command != "dump" or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    try:  # argparse leaves over the table names that follow an option.
        arguments.tables = [*arguments.tables, *map(values.table, rest)]
    except argparse.ArgumentTypeError as error:
        parser.error(str(error))
    try:
        apply_config(arguments, vars(parsed).keys())
        if conflict := _find_conflict(arguments):
            parser.error(conflict)
        if arguments.keep and (notice := limits.check_history(arguments)):
            print_message(notice)
    except VmtopError as error:
        parser.exit(parser.usage_error, f"vmtop: {printable(str(error))}\n")
    return arguments
