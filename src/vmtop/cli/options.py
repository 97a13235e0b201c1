"""The options of the commands."""

import argparse
import os

from vmtop.cli import values
from vmtop.probes.disk import METHODS, ORDERS
from vmtop.sample.wire.protocol import (
    LAYERS_S,
    MAX_INTERVAL_S,
    MAX_PROBE_S,
    MIN_INTERVAL_S,
    PROFILE_S,
)
from vmtop.themes.names import THEME_NAMES
from vmtop.tui.views import VIEW_NAMES


def add_collecting(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("collecting").add_argument
    add(
        "-d",
        "--delay",
        dest="interval_s",
        type=values.seconds(MIN_INTERVAL_S, MAX_INTERVAL_S),
        metavar="SECONDS",
        help="time between samples, as in 2, 2s or 500ms (default: 1)",
    )
    add(
        "--host",
        dest="hosts",
        action="append",
        type=values.host,
        metavar="HOST",
        help="watch this host, through ssh; several make a fleet",
    )
    add("--hosts", dest="hosts_file", metavar="FILE", help="a file with one host on each line")
    add("--fleet", action="store_true", help="watch the hosts of the config file")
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
        type=values.number(0, 100, "%"),
        metavar="PERCENT",
        help="share of one core for tracing; 0 for none, 100 never to sample (default: 3)",
    )
    add("--no-bpf", action="store_true", help="trace with ftrace, even where bcc is installed")
    add(
        "--blocking-queries",
        action="store_true",
        help="also ask QEMU what can wait for storage; this freezes a guest whose storage hangs",
    )
    add("--root", type=os.path.abspath, metavar="DIR", help="read DIR/proc, DIR/sys and DIR/run")


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        dest="config_file",
        metavar="FILE",
        help="(default: ~/.config/vmtop/config.toml)",
    )


def add_serve(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--listen",
        type=values.endpoint,
        default=("127.0.0.1", 9879),
        metavar="ADDRESS:PORT",
        help="(default: 127.0.0.1:9879)",
    )
    add_choosing(parser)
    add_collecting(parser)


def add_seconds(parser: argparse.ArgumentParser, defaults: str) -> None:
    length = values.seconds(0.1, MAX_PROBE_S)
    parser.add_argument("--seconds", type=length, help=f"for how long (default: {defaults})")


def add_probing(parser: argparse.ArgumentParser) -> None:
    """What keys do in the dashboard."""
    add = parser.add_argument
    add("--layers", metavar="VM", help="time the finer layers of this VM's disk requests")
    add("--profile", nargs="?", const="", metavar="VM", help="profile the host, or this VM")
    add_seconds(parser, f"{LAYERS_S:g} for --layers, {PROFILE_S:g} for --profile")
    add("--trace", action="store_true", help="collect single trace events")


def add_profile(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("target", nargs="?", default=None, metavar="VM", help="(default: the whole host)")
    add_seconds(parser, f"{PROFILE_S:g}")
    add("--format", type=str.lower, choices=("text", "json", "folded"), help="(default: text)")
    add("-o", "--output", metavar="OUT", help="also save the folded stacks")
    add_force(parser)
    add("--from", dest="recording", metavar="FILE", help="the last profile in a recording")
    add_range(parser)
    add_collecting(parser)


def add_trace(parser: argparse.ArgumentParser) -> None:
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
    add("--tsc-khz", type=values.number(1, 1e8, "khz"), metavar="KHZ", help="turns ticks into time")
    add("-o", "--output", metavar="OUT", help="(default: stdout)")
    add_force(parser)


def add_choosing(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--vm", action="append", metavar="GLOB", help="show only these VMs; may be repeated"
    )


def add_drawing(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("drawing").add_argument
    add(
        "--theme",
        type=str.lower,
        metavar="NAME",
        help=f"{', '.join(THEME_NAMES)} or one of your own (default: dark)",
    )
    add("--ascii", action="store_true", help="draw with ASCII only, whatever the locale")
    add(
        "--view",
        type=str.lower,
        choices=VIEW_NAMES,
        metavar="VIEW",
        help=f"{', '.join(VIEW_NAMES)} (default: overview)",
    )


def add_dashboard(parser: argparse.ArgumentParser) -> None:
    add_choosing(parser)
    add_drawing(parser)
    parser.add_argument("--show-keys", action="store_true", help="show the keys that are pressed")


def add_range(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--begin",
        type=values.when,
        metavar="TIME",
        help="03:12, ISO 8601, epoch seconds, -10m or +10m",
    )
    add("--end", type=values.when, metavar="TIME", help="likewise; +10m counts from --begin")


def add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace a file that exists")


def add_conversion(parser: argparse.ArgumentParser, output: str) -> None:
    parser.add_argument("recording", metavar="FILE", help="a recording, or a directory of them")
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help=output)
    add_range(parser)
    add_force(parser)


def add_speed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--speed", type=values.number(0.01, 10_000, "x"), metavar="FACTOR", help="(default: 1)"
    )


def add_record(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("record", metavar="FILE", help="with --rotate or --keep, a directory")
    add("-n", "--count", type=values.count, help="stop after this many intervals")
    limit = {"type": values.limits, "action": "extend", "metavar": "LIMITS"}
    add("--rotate", **limit, help="begin a new file after a size or a time: 50M, 1h or 50M,1h")  # type: ignore[arg-type]
    add("--keep", **limit, help="delete the oldest files beyond a size, age or number: 1G,7d")  # type: ignore[arg-type]
    add_force(parser)
    add_probing(parser)
    add_collecting(parser)


def add_cast(parser: argparse.ArgumentParser) -> None:
    add_conversion(parser, "OUT.cast for asciinema, or OUT.svg for a still")
    add = parser.add_argument
    add("--at", type=values.when, metavar="TIME", help="the moment of a still (default: the last)")
    add("--size", type=values.screen_size, metavar="COLSxROWS", help="(default: 120x36)")
    add("--open", dest="open_vm", metavar="VM", help="show this VM's own view")
    add_speed(parser)
    add_choosing(parser)
    add_drawing(parser)


def _add_text_or_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--format", type=str.lower, choices=("text", "json"), help="(default: text)"
    )


def add_check(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-n", "--count", type=values.count, help="intervals to sample (default: 8, or more)")
    add("--from", dest="recording", metavar="FILE", help="check a recording")
    _add_text_or_json(parser)
    add_range(parser)
    add_choosing(parser)
    add_collecting(parser)


def add_diff(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("first", metavar="FILE", help="alone and with no range, its two halves are compared")
    add("second", nargs="?", default=None, metavar="OTHER", help="a later recording")
    add("--before", type=values.time_range, metavar="TIME..TIME", help="a range of FILE")
    add("--after", type=values.time_range, metavar="TIME..TIME", help="of OTHER, or else of FILE")
    _add_text_or_json(parser)
    add_choosing(parser)


def add_probes(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="probe", required=True)
    disk = kinds.add_parser("disk", help="time synchronous writes to a temporary file")
    add = disk.add_argument
    add("directory", metavar="DIR", help="on the filesystem to probe")
    add(
        "--method",
        dest="methods",
        action="append",
        type=str.lower,
        choices=METHODS,
        help="may be repeated (default: all but sync, which flushes every disk)",
    )
    add("--order", type=str.lower, choices=ORDERS, default=ORDERS[0], help="(default: sequential)")
    add("--append", action="store_true", help="write new blocks, and not over old ones")
    add("--block-bytes", type=values.block_size, default=8192, metavar="N", help="(default: 8192)")
    add("-n", "--count", type=values.count, help="blocks to write (default: 6144)")
    add_seconds(disk, "at most 3 for each method")
    net = kinds.add_parser("net", help="time TCP round trips to another vmtop")
    add = net.add_argument
    add("endpoint", type=values.endpoint, metavar="HOST:PORT")
    add("--listen", action="store_true", help="be that other vmtop, on this address")
    add("-n", "--count", type=values.count, help="round trips to make")
    add_seconds(net, "5")
    for each in (disk, net):
        _add_text_or_json(each)
