"""`vmtop probe`."""

import contextlib
import json
from argparse import Namespace
from collections.abc import Mapping, Sequence
from types import SimpleNamespace

from vmtop.cli.output import say, write
from vmtop.export.dump import aligned
from vmtop.fields.field import Field
from vmtop.fields.units import INTEGER, MICROSECONDS, TEXT
from vmtop.probes import disk, net
from vmtop.probes.times import FIGURES, decades, figures

BLOCKS, DISK_S, NET_S = 6144, 3.0, 5.0


def _table(rows: Sequence[Mapping[str, object]], first: str) -> str:
    fields = [Field(first, first.upper(), TEXT, 0, ""), Field("count", "COUNT", INTEGER, 0, "")]
    fields += [Field(name, name.removesuffix("_us"), MICROSECONDS, 0, "") for name in FIGURES]
    return aligned(fields, [SimpleNamespace(**row) for row in rows]) + "\n"


def _disk(arguments: Namespace) -> str:
    sizes = arguments.count or BLOCKS, arguments.block_bytes, arguments.seconds or DISK_S
    plan = disk.Plan(arguments.directory, arguments.order, arguments.append, *sizes)
    methods = dict.fromkeys(arguments.methods or disk.METHODS[:-1])
    rows = [{"method": method, **figures(disk.time_writes(plan, method))} for method in methods]
    if arguments.format == "json":
        return (
            json.dumps(
                {
                    "order": plan.order,
                    "append": plan.append,
                    "block_bytes": plan.block_bytes,
                    "methods": rows,
                }
            )
            + "\n"
        )
    how = f"{plan.order}, {'appended' if plan.append else 'overwritten'}"
    return f"The time of a write of {plan.block_bytes:,} bytes, {how}\n{_table(rows, 'method')}"


def _net(arguments: Namespace) -> str:
    peer = net.Endpoint(*arguments.endpoint)
    if arguments.listen:
        with contextlib.suppress(KeyboardInterrupt):
            net.listen(peer, lambda place: say(f"listening on {place}; Ctrl-C stops"))
        return ""
    seconds = arguments.seconds or (float("inf") if arguments.count else NET_S)
    times_ns = net.time_round_trips(peer, arguments.count, seconds)
    row, rows = {"peer": str(peer), **figures(times_ns)}, decades(times_ns)
    if arguments.format == "json":
        return (
            json.dumps(row | {"histogram": [{"unit_us": u, "counts": c} for u, c in rows.items()]})
            + "\n"
        )
    lines: list[tuple[str, Sequence[object]]] = [
        ("", [f"x{digit}" for digit in range(10)]),
        *((MICROSECONDS.show(u), c) for u, c in rows.items()),
    ]
    histogram = "".join(
        f"{unit:>6}{''.join(f'{cell:>7}' for cell in cells)}\n" for unit, cells in lines
    )
    return f"{_table([row], 'peer')}\n{histogram}"


def probe(arguments: Namespace) -> int:
    write((_disk if arguments.probe == "disk" else _net)(arguments))
    return 0
