"""`vmtop serve`."""

import time
from argparse import Namespace
from typing import NamedTuple

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from vmtop.cli.output import say
from vmtop.cli.watching import start_agent
from vmtop.errors import VmtopError
from vmtop.export.http_server import HttpServer
from vmtop.export.prometheus import Exposition
from vmtop.model.frame import Frame
from vmtop.model.verdict import NO_SAMPLES, Doubt, Verdict
from vmtop.playback.live import SILENCE_S, Intake

_SILENT = Verdict(False, (Doubt(NO_SAMPLES, "the agent sends no samples"),))


class _Heard(NamedTuple):
    time_s: float
    frame: Frame | None = None
    verdict: Verdict = _SILENT


class _Latest(Collector):
    """A scrape never reads the host, so no number of them adds to its load."""

    def __init__(self) -> None:
        self.heard = _Heard(time.monotonic())

    def lose_agent(self, why: str) -> None:
        self.heard = _Heard(self.heard.time_s)
        say(why)

    def collect(self) -> list[Metric]:
        (time_s, frame, verdict), exposition = self.heard, Exposition()
        exposition.add("sample_age_seconds", age_s := time.monotonic() - time_s)
        if frame and age_s < frame.sample.interval_s + SILENCE_S:
            exposition.add_verdict(verdict, frame.findings)
            exposition.add_frame(frame)
        else:
            exposition.add_verdict(_SILENT)
        return exposition.metrics()


def serve(arguments: Namespace) -> int:
    (address, port), latest, registry = arguments.listen, _Latest(), CollectorRegistry()
    registry.register(latest)
    try:
        server = HttpServer(address, port, make_wsgi_app(registry))
    except (OSError, UnicodeError) as error:
        why = getattr(error, "strerror", None) or error
        raise VmtopError(f"cannot listen on {address}:{port}: {why}") from error
    server.start()
    with start_agent(arguments) as link:
        link.on_trouble = latest.lose_agent
        link.wait_until_up()
        host, intake = f"[{address}]" if ":" in address else address, Intake(arguments.vm)
        say(f"serving http://{host}:{server.port}/metrics")
        try:
            for frame in map(intake.take, link.trees()):
                if frame.sample.seq:
                    latest.heard = _Heard(time.monotonic(), frame, intake.verdict(frame))
        except (KeyboardInterrupt, SystemExit):  # Being stopped is how it is meant to end.
            pass
    return 0
