"""Commands and their options."""

import argparse
import os
import re
import sys
from collections.abc import Sequence

from vmtop import __version__
from vmtop.cli import values
from vmtop.sample.wire import (
    LAYERS_S,
    MAX_INTERVAL_S,
    MAX_PROBE_S,
    MIN_INTERVAL_S,
    PROFILE_S,
    Settings,
)
from vmtop.themes.names import THEME_NAMES
from vmtop.tui.views import VIEW_NAMES


class _Formatter(argparse.HelpFormatter):
    def _get_help_string(self, action: argparse.Action) -> str:
        """The tables take long to import, so only help does that."""
        from vmtop.fields.tables import TABLES

        return (action.help or "").replace("TABLES", ", ".join(TABLES))


def _add_collecting(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("collecting").add_argument
    add(
        "-d",
        "--delay",
        dest="interval_s",
        type=values.number(MIN_INTERVAL_S, MAX_INTERVAL_S),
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
        type=values.number(0, 100),
        metavar="PERCENT",
        help="share of one core for tracing; 0 for none, 100 never to sample (default: 3)",
    )
    add("--no-bpf", action="store_true", help="trace with ftrace, even where bcc is installed")
    add("--root", type=values.root, metavar="DIR", help="read DIR/proc, DIR/sys and DIR/run")


def _add_seconds(parser: argparse.ArgumentParser, defaults: str) -> None:
    length = values.number(0.1, MAX_PROBE_S)
    parser.add_argument("--seconds", type=length, help=f"for how long (default: {defaults})")


def _add_probing(parser: argparse.ArgumentParser) -> None:
    """What keys do in the dashboard."""
    add = parser.add_argument
    add("--layers", metavar="VM", help="time the finer layers of this VM's disk requests")
    add("--profile", nargs="?", const="", metavar="VM", help="profile the host, or this VM")
    _add_seconds(parser, f"{LAYERS_S:g} for --layers, {PROFILE_S:g} for --profile")
    add("--trace", action="store_true", help="collect single trace events")


def _add_profile(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("target", nargs="?", default=None, metavar="VM", help="(default: the whole host)")
    _add_seconds(parser, f"{PROFILE_S:g}")
    add("--format", type=str.lower, choices=("text", "json", "folded"), help="(default: text)")
    add("-o", "--output", metavar="OUT", help="also save the folded stacks")
    _add_force(parser)
    add("--from", dest="recording", metavar="FILE", help="the last profile in a recording")
    _add_range(parser)
    _add_collecting(parser)


def _add_trace(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="text of ftrace, trace-cmd report or QEMU's log; - for stdin")
    add(
        "--format",
        type=str.lower,
        choices=("text", "json", "timeline", "chrome"),
        help="a summary, every event in order, or JSON for Perfetto (default: text)",
    )
    add("--guest", metavar="FILE", help="a guest's trace to merge in; both need the x86-tsc clock")
    add("--tsc-offset", type=values.tsc_offset, metavar="N", help="guest TSC minus host TSC")
    add("--tsc-khz", type=values.number(1, 1e8), metavar="KHZ", help="turns ticks into time")
    add("-o", "--output", metavar="OUT", help="(default: stdout)")
    _add_force(parser)


def _add_choosing(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--vm", action="append", metavar="GLOB", help="show only these VMs; may be repeated"
    )


def _add_drawing(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("drawing").add_argument
    add("--theme", type=str.lower, choices=THEME_NAMES, help="colours (default: dark)")
    add("--ascii", action="store_true", help="draw with ASCII only, whatever the locale")
    add(
        "--view",
        type=str.lower,
        choices=VIEW_NAMES,
        metavar="VIEW",
        help=f"{', '.join(VIEW_NAMES)} (default: overview)",
    )


def _add_dashboard(parser: argparse.ArgumentParser) -> None:
    _add_choosing(parser)
    _add_drawing(parser)
    parser.add_argument("--show-keys", action="store_true", help="show the keys that are pressed")


def _add_range(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--begin", type=values.when, metavar="TIME", help="03:12, ISO 8601, -10m or +10m")
    add("--end", type=values.when, metavar="TIME", help="likewise; +10m counts from --begin")


def _add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace a file that exists")


def _add_conversion(parser: argparse.ArgumentParser, output: str) -> None:
    parser.add_argument("recording", metavar="FILE", help="a recording, or a directory of them")
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help=output)
    _add_range(parser)
    _add_force(parser)


def _add_speed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--speed", type=values.number(0.01, 10_000), metavar="FACTOR", help="(default: 1)"
    )


def _add_record(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("record", metavar="FILE", help="with --rotate or --keep, a directory")
    add("-n", "--count", type=values.count, help="stop after this many intervals")
    limit = {"type": values.limits, "action": "extend", "metavar": "LIMITS"}
    add("--rotate", **limit, help="begin a new file after a size or a time: 50M, 1h or 50M,1h")  # type: ignore[arg-type]
    add("--keep", **limit, help="delete the oldest files beyond a size, age or number: 1G,7d")  # type: ignore[arg-type]
    _add_force(parser)
    _add_probing(parser)
    _add_collecting(parser)


def _add_cast(parser: argparse.ArgumentParser) -> None:
    _add_conversion(parser, "OUT.cast for asciinema, or OUT.svg for a still")
    add = parser.add_argument
    add("--at", type=values.when, metavar="TIME", help="the moment of a still (default: the last)")
    add("--size", type=values.screen_size, metavar="COLSxROWS", help="(default: 120x36)")
    add("--open", dest="open_vm", metavar="VM", help="show this VM's own view")
    _add_speed(parser)
    _add_choosing(parser)
    _add_drawing(parser)


def make_parser() -> argparse.ArgumentParser:
    # With no defaults here, a command does not undo an option that was given before its name.
    parser = argparse.ArgumentParser(
        prog="vmtop",
        description="The live monitor for KVM hosts. With no command, opens the dashboard.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"vmtop {__version__}")
    parser.add_argument("--record", metavar="FILE", help="record while the dashboard runs")
    _add_force(parser)
    _add_dashboard(parser)
    _add_collecting(parser)
    commands = parser.add_subparsers(dest="command", title="commands", metavar="[COMMAND]")

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=summary,
            formatter_class=_Formatter,
            description=summary[0].upper() + summary[1:] + ".",
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )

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
    _add_range(dump)
    _add_choosing(dump)
    _add_probing(dump)
    _add_collecting(dump)

    _add_collecting(add_command("doctor", "say which sources work, and how to get the others"))

    _add_record(add_command("record", "record with no screen, or be a flight recorder"))

    replay = add_command("replay", "open the dashboard on a recording")
    replay.add_argument("recording", metavar="FILE", help="a recording, or a directory of them")
    for each in (replay, add_command("demo", "replay the recording that comes with vmtop")):
        each.add_argument("--begin", type=values.when, metavar="TIME", help="start here")
        _add_speed(each)
        _add_dashboard(each)

    cut = add_command("cut", "save a part of a recording, with or without its names")
    _add_conversion(cut, "the new recording")
    cut.add_argument(
        "--anonymize", "--anonymise", action="store_true", help="replace names and addresses"
    )

    _add_cast(add_command("cast", "draw a recording as a screencast or a still"))

    _add_profile(add_command("profile", "sample stacks, lock waits and system calls"))

    _add_trace(add_command("trace", "summarize, merge or convert a saved trace"))

    agent = add_command("agent", "collect for a viewer, which starts it")
    agent.add_argument("--settings", default="{}", metavar="JSON")
    return parser


_DEFAULTS = {
    "command": None,
    "interval_s": Settings().interval_s,
    "sudo": False,
    "no_bpf": False,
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
} | dict.fromkeys(("record", "recording", "begin", "end", "at", "open_vm", "output"))
_DEFAULTS |= dict.fromkeys(
    ("layers", "profile", "seconds", "trace", "guest", "tsc_offset", "tsc_khz")
)


def _joined_times(argv: Sequence[str]) -> list[str]:
    """argparse would take the -10m of `--begin -10m` for an option."""
    words: list[str] = []
    for word in argv:
        if (
            words
            and words[-1] in ("--begin", "--end", "--at", "--tsc-offset")
            and re.match(r"-[\d.]", word)
        ):
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words


def _find_conflict(arguments: argparse.Namespace) -> str:
    command = arguments.command
    if (
        command in ("dump", "profile")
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
    if command == "cast" and not arguments.output.lower().endswith((".cast", ".svg")):
        return f"{arguments.output!r} ends in neither .cast nor .svg"
    if arguments.at and not arguments.output.lower().endswith(".svg"):
        return "--at is for a still; a cast has --begin and --end"
    rotate, keep = dict(arguments.rotate), dict(arguments.keep)
    if "files" in rotate:
        return "--rotate needs a unit, as in 50M or 1h"
    if "files" in keep and not rotate:
        return "--keep with a number of files needs --rotate"
    if any(keep[unit] < 2 * rotate[unit] for unit in rotate.keys() & keep.keys()):
        return "--keep must be at least twice --rotate, or each new file would evict all the rest"
    return ""


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = make_parser()
    parsed, rest = parser.parse_known_args(_joined_times(sys.argv[1:] if argv is None else argv))
    arguments = argparse.Namespace(**_DEFAULTS | vars(parsed))
    if rest and (arguments.command != "dump" or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    try:  # argparse takes only the tables that stand together.
        arguments.tables = [*arguments.tables, *map(values.table, rest)]
    except argparse.ArgumentTypeError as error:
        parser.error(str(error))
    if conflict := _find_conflict(arguments):
        parser.error(conflict)
    return arguments
