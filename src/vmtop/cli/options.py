"""The options that several commands share, and their defaults."""

import argparse
import os

from vmtop.cli import values
from vmtop.sample.wire.protocol import (
    LAYERS_S,
    MAX_INTERVAL_S,
    MAX_PROBE_S,
    MIN_INTERVAL_S,
    PROFILE_S,
    Settings,
)
from vmtop.themes.names import THEME_NAMES
from vmtop.tui.tabs import VIEW_NAMES

# Every command gets these attributes, so shared code need not know which options it declares.
DEFAULTS = {
    "interval_s": Settings().interval_s,
    "sudo": False,
    "hosts": (),
    "fleet": False,
    "no_bpf": False,
    "blocking_queries": False,
    "qmp": (),
    "trace_budget_pct": Settings().trace_budget_pct,
    "root": "/",
    "vm": (),
    "theme": THEME_NAMES[0],
    "ascii": False,
    "tables": (),
    "format": "text",
    "view": VIEW_NAMES[0],
    "show_keys": False,
    "force": False,
    "speed": 1.0,
    "rotate": (),
    "keep": (),
    **dict.fromkeys(("hosts_file", "config_file", "count", "record", "recording", "output")),
    **dict.fromkeys(("begin", "end", "layers", "profile", "seconds", "trace", "jobs")),
}


def add_collection(parser: argparse.ArgumentParser) -> None:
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
        help="watch HOST through ssh; repeat it to watch a fleet",
    )
    add("--hosts", dest="hosts_file", metavar="FILE", help="a file with one host on each line")
    add("--fleet", action="store_true", help="watch the hosts listed in the config file")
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
        help="share of one core for tracing; 0 disables it, 100 disables sampling (default: 3)",
    )
    add("--no-bpf", action="store_true", help="trace with ftrace, even where bcc is installed")
    add(
        "--blocking-queries",
        action="store_true",
        help="also send QEMU the queries that can block on storage; "
        "they freeze a guest whose storage hangs",
    )
    add("--root", type=os.path.abspath, metavar="DIR", help="read DIR/proc, DIR/sys and DIR/run")


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        dest="config_file",
        metavar="FILE",
        help="the config file (default: ~/.config/vmtop/config.toml)",
    )


def add_seconds(parser: argparse.ArgumentParser, defaults: str) -> None:
    length = values.seconds(0.1, MAX_PROBE_S)
    parser.add_argument("--seconds", type=length, help=f"how long to measure (default: {defaults})")


def add_measurements(parser: argparse.ArgumentParser) -> None:
    """The on-demand measurements that keys start in the dashboard."""
    add = parser.add_argument
    add("--layers", metavar="VM", help="time each layer of this VM's disk requests")
    add("--profile", nargs="?", const="", metavar="VM", help="profile the host, or this VM")
    add_seconds(parser, f"{LAYERS_S:g} for --layers, {PROFILE_S:g} for --profile")
    add("--trace", action="store_true", help="collect individual trace events")


def add_vm_filter(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--vm", action="append", metavar="GLOB", help="show only these VMs; may be repeated"
    )


def add_display(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("drawing").add_argument
    add(
        "--theme",
        type=str.lower,
        metavar="NAME",
        help=f"{', '.join(THEME_NAMES)} or a theme from the config file (default: dark)",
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
    add_vm_filter(parser)
    add_display(parser)
    parser.add_argument("--show-keys", action="store_true", help="show the keys that are pressed")


def add_range(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--begin",
        type=values.when,
        metavar="TIME",
        help="03:12, ISO 8601, epoch seconds, -10m or +10m",
    )
    add(
        "--end",
        type=values.when,
        metavar="TIME",
        help="a time as for --begin; +10m counts from --begin",
    )


def add_jobs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-j",
        "--jobs",
        type=values.jobs,
        metavar="N",
        help="processes that read a long recording (default: one for each core, up to 6)",
    )


def add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="overwrite an existing file")


def add_conversion(parser: argparse.ArgumentParser, output: str) -> None:
    parser.add_argument("recording", metavar="FILE", help="a recording, or a directory of them")
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help=output)
    add_range(parser)
    add_force(parser)


def add_playback(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--begin", type=values.when, metavar="TIME", help="the time to start at")
    add_speed(parser)
    add_dashboard(parser)


def add_speed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--speed",
        type=values.number(0.01, 10_000, "x"),
        metavar="FACTOR",
        help="playback speed (default: 1)",
    )


def add_text_or_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--format", type=str.lower, choices=("text", "json"), help="output format (default: text)"
    )
