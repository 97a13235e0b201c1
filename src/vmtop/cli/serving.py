"""`vmtop serve`."""

import threading
import time
from argparse import Namespace
from typing import NamedTuple

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from vmtop.cli.output import say
from vmtop.cli.watching import live_frames, start_agent
from vmtop.errors import VmtopError
from vmtop.export.prometheus import Exposition
from vmtop.model.frame import Frame
from vmtop.sources.live import SILENCE_S


class _Heard(NamedTuple):
    time_s: float
    frame: Frame | None


class _Latest(Collector):
    """A scrape never reads the host, so no number of them adds to its load."""

    def __init__(self) -> None:
        self.heard = _Heard(time.monotonic(), None)
        self._one_at_a_time = threading.Lock()

    def collect(self) -> list[Metric]:
        with self._one_at_a_time:
            (time_s, frame), exposition = self.heard, Exposition()
            exposition.add("sample_age_seconds", age_s := time.monotonic() - time_s)
            if frame and age_s < frame.sample.interval_s + SILENCE_S:
                exposition.add_frame(frame)
            return exposition.metrics()


def serve(arguments: Namespace) -> int:
    (address, port), latest, registry = arguments.listen, _Latest(), CollectorRegistry()
    registry.register(latest)
    try:
        server, _ = start_http_server(port, address, registry)
    except (OSError, UnicodeError) as error:
        why = getattr(error, "strerror", None) or error
        raise VmtopError(f"cannot listen on {address}:{port}: {why}") from error
    with start_agent(arguments) as link:
        link.wait_until_up()
        host = f"[{address}]" if ":" in address else address
        say(f"serving http://{host}:{server.server_port}/metrics")
        try:
            for frame in live_frames(link, arguments, None):
                latest.heard = _Heard(time.monotonic(), frame if frame.sample.seq else None)
        except (KeyboardInterrupt, SystemExit):  # Being stopped is how it is meant to end.
            pass
    return 0
