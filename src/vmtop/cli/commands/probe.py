"""`vmtop probe`: times disk writes or network round trips, by generating load."""

import contextlib
from argparse import ArgumentParser, Namespace

from vmtop.cli import options, values
from vmtop.cli.output import print_message, write
from vmtop.probes.disk import METHODS, ORDERS, Plan, time_writes

SUMMARY = "measure a disk or a network path by generating load"
BLOCKS, DISK_S, NET_S = 6144, 3.0, 5.0


def add_arguments(parser: ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="probe", required=True)
    disk = kinds.add_parser("disk", help="time synchronous writes to a temporary file")
    add = disk.add_argument
    add("directory", metavar="DIR", help="a directory on the filesystem to probe")
    add(
        "--method",
        dest="methods",
        action="append",
        type=str.lower,
        choices=METHODS,
        help="how to flush; may be repeated (default: all but sync, which flushes every disk)",
    )
    add(
        "--order",
        type=str.lower,
        choices=ORDERS,
        default=ORDERS[0],
        help="order of the writes (default: sequential)",
    )
    add("--append", action="store_true", help="append blocks instead of overwriting them")
    add(
        "--block-bytes",
        type=values.block_size,
        default=8192,
        metavar="N",
        help="size of a write (default: 8192)",
    )
    add("-n", "--count", type=values.count, help="blocks to write (default: 6144)")
    options.add_seconds(disk, "at most 3 for each method")
    net = kinds.add_parser("net", help="time TCP round trips to another vmtop")
    add = net.add_argument
    add("endpoint", type=values.endpoint, metavar="HOST:PORT")
    add("--listen", action="store_true", help="answer another vmtop's probes on this address")
    add("-n", "--count", type=values.count, help="round trips to make")
    options.add_seconds(net, "5")
    for each in (disk, net):
        options.add_text_or_json(each)


def run(arguments: Namespace) -> int:
    write((_probe_disk if arguments.probe == "disk" else _probe_net)(arguments))
    return 0


def _probe_disk(arguments: Namespace) -> str:
    from vmtop.export.probe import disk_json, disk_text
    from vmtop.probes.times import figures

    sizes = arguments.count or BLOCKS, arguments.block_bytes, arguments.seconds or DISK_S
    plan = Plan(arguments.directory, arguments.order, arguments.append, *sizes)
    methods = dict.fromkeys(arguments.methods or METHODS[:-1])
    rows = [{"method": method, **figures(time_writes(plan, method))} for method in methods]
    return (disk_json if arguments.format == "json" else disk_text)(plan, rows)


def _probe_net(arguments: Namespace) -> str:
    from vmtop.export.probe import net_json, net_text
    from vmtop.probes import net
    from vmtop.probes.times import decades, figures

    peer = net.Endpoint(*arguments.endpoint)
    if arguments.listen:
        with contextlib.suppress(KeyboardInterrupt):
            net.listen(peer, lambda place: print_message(f"listening on {place}; Ctrl-C stops"))
        return ""
    seconds = arguments.seconds or (float("inf") if arguments.count else NET_S)
    times_ns = net.time_round_trips(peer, arguments.count, seconds)
    row = {"peer": str(peer), **figures(times_ns)}
    return (net_json if arguments.format == "json" else net_text)(row, decades(times_ns))
