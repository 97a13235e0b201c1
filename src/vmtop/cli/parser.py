"""Commands and their options."""

import argparse
import math
import os
import re
from collections.abc import Callable, Sequence

from vmtop import __version__
from vmtop.sample.wire import MAX_INTERVAL_S, MIN_INTERVAL_S, Settings
from vmtop.themes.names import THEME_NAMES


def _number(low: float, high: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from {low:g} to {high:g}")
        return value

    return parse


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text) or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def _root(text: str) -> str:
    if not os.path.isdir(os.path.join(text, "proc")):
        raise argparse.ArgumentTypeError(f"{text!r} has no proc directory")
    return os.path.abspath(text)


def _table(text: str) -> str:
    from vmtop.fields.tables import TABLES

    name = text.lower().replace("-", "_")
    if name not in TABLES:
        raise argparse.ArgumentTypeError(f"no table {text!r}; choose from {', '.join(TABLES)}")
    return name


def _add_collecting(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("collecting").add_argument
    add(
        "-d",
        "--delay",
        dest="interval_s",
        type=_number(MIN_INTERVAL_S, MAX_INTERVAL_S),
        metavar="SECONDS",
        help="time between samples (default: 1)",
    )
    add("--sudo", action="store_true", help="run the agent, and only the agent, as root")
    add(
        "--qmp",
        action="append",
        type=os.path.abspath,
        metavar="SOCKET",
        help="a QMP socket that is not on its QEMU's command line; may be repeated",
    )
    add(
        "--trace-budget",
        dest="trace_budget_pct",
        type=_number(0, 100),
        metavar="PERCENT",
        help="share of one core for reading traces; 0 for no tracing (default: 3)",
    )
    add("--root", type=_root, metavar="DIR", help="read DIR/proc, DIR/sys and DIR/run")


def _add_choosing(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--vm", action="append", metavar="GLOB", help="show only these VMs; may be repeated"
    )


def _add_drawing(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("drawing").add_argument
    add("--theme", type=str.lower, choices=THEME_NAMES, help="colours (default: dark)")
    add("--ascii", action="store_true", help="draw with ASCII only, whatever the locale")


def make_parser() -> argparse.ArgumentParser:
    # With no defaults here, a command does not undo an option that was given before its name.
    parser = argparse.ArgumentParser(
        prog="vmtop",
        description="The live monitor for KVM hosts. With no command, opens the dashboard.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"vmtop {__version__}")
    _add_choosing(parser)
    _add_collecting(parser)
    _add_drawing(parser)
    commands = parser.add_subparsers(dest="command", title="commands", metavar="[COMMAND]")

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=summary,
            description=summary.capitalize() + ".",
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )

    dump = add_command("dump", "print the tables once in every interval")
    dump.add_argument(
        "tables",
        nargs="*",
        type=_table,
        default=[],
        metavar="TABLE",
        help="system, vms, vcpus, vm_disks, vm_nics, disks, exits, links, fdb or sources "
        "(default: all)",
    )
    dump.add_argument("-n", "--count", type=_count, help="stop after this many intervals")
    dump.add_argument(
        "--format", type=str.lower, choices=("text", "json", "csv"), help="(default: text)"
    )
    _add_choosing(dump)
    _add_collecting(dump)

    _add_collecting(add_command("doctor", "say which sources work, and how to get the others"))

    agent = add_command("agent", "collect for a viewer, which starts it")
    agent.add_argument("--settings", default="{}", metavar="JSON")
    return parser


_DEFAULTS = {
    "command": None,
    "interval_s": Settings().interval_s,
    "sudo": False,
    "qmp": (),
    "trace_budget_pct": Settings().trace_budget_pct,
    "root": "/",
    "vm": (),
    "theme": THEME_NAMES[0],
    "ascii": False,
    "tables": (),
    "count": None,
    "format": "text",
}


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = make_parser()
    parsed, rest = parser.parse_known_args(argv)
    arguments = argparse.Namespace(**_DEFAULTS | vars(parsed))
    if rest and (arguments.command != "dump" or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    try:  # argparse takes only the tables that stand together.
        arguments.tables = [*arguments.tables, *map(_table, rest)]
    except argparse.ArgumentTypeError as error:
        parser.error(str(error))
    return arguments
