"""`vmtop serve`: the Prometheus exporter."""

import contextlib
from argparse import ArgumentParser, Namespace

from vmtop.cli import options, values
from vmtop.cli.output import print_message
from vmtop.errors import VmtopError

SUMMARY = "expose counters, histograms and findings to Prometheus"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--listen",
        type=values.endpoint,
        default=("127.0.0.1", 9879),
        metavar="ADDRESS:PORT",
        help="where to listen (default: 127.0.0.1:9879)",
    )
    options.add_vm_filter(parser)
    options.add_collection(parser)


def run(arguments: Namespace) -> int:
    from prometheus_client import CollectorRegistry, make_wsgi_app

    from vmtop.cli.live import start_agent
    from vmtop.export.http_server import HttpServer
    from vmtop.export.live_metrics import LiveMetrics
    from vmtop.playback.live import FrameBuilder

    (address, port), metrics, registry = arguments.listen, LiveMetrics(), CollectorRegistry()
    registry.register(metrics)

    def on_agent_lost(reason: str) -> None:
        metrics.clear()
        print_message(reason)

    try:
        server = HttpServer(address, port, make_wsgi_app(registry))
    except (OSError, UnicodeError) as error:
        why = getattr(error, "strerror", None) or error
        raise VmtopError(f"cannot listen on {address}:{port}: {why}") from error
    server.start()
    with start_agent(arguments) as link:
        link.on_trouble = on_agent_lost
        link.wait_until_up()
        host = f"[{address}]" if ":" in address else address
        builder = FrameBuilder(link.send, arguments.vm)
        print_message(f"serving http://{host}:{server.port}/metrics")
        with contextlib.suppress(KeyboardInterrupt, SystemExit):  # The normal way to stop.
            for frame in map(builder.take, link.trees()):
                if frame.sample.seq:
                    metrics.update(frame, builder.verdict(frame))
    return 0
