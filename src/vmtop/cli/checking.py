"""`vmtop check`: live or from a recording, of one host or of several."""

import contextlib
import heapq
import os
import sys
import threading
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from vmtop.cli.output import say, write
from vmtop.errors import VmtopError
from vmtop.export import check as plugin
from vmtop.export.damage import damage
from vmtop.export.review import Review
from vmtop.model.events import CRITICAL
from vmtop.model.frame import Frame
from vmtop.model.verdict import NO_SAMPLES, Doubt
from vmtop.playback.agent_link import AgentLink
from vmtop.playback.fleet import StaleEntries
from vmtop.playback.replay import Excerpt
from vmtop.recording.files import FileRecording
from vmtop.recording.fleets import hosts_in, is_fleet

INTERVALS, LEAST_S = 8, 7.5  # What the slowest findings take to begin.
MORE_INTERVALS, MOST_S = 2, 20.0  # For a symptom that is pending then.

# Sees each frame, with its time, before the review does.
Observer = Callable[[int, Frame], None]


def _fail(review: Review, error: VmtopError) -> None:
    """What was found until then still counts."""
    review.doubt(Doubt(NO_SAMPLES, str(error)))


def _is_done(review: Review, count: int | None) -> bool:
    """Without -n, it looks on for as long as that may decide the verdict."""
    if count:
        return review.intervals >= count
    if review.intervals < INTERVALS:
        return False
    if review.seconds < LEAST_S:
        return any(episode.row.severity == CRITICAL for episode in review.episodes.all)
    verdict = review.verdict()
    overdue = review.intervals >= INTERVALS + MORE_INTERVALS and review.seconds >= MOST_S
    return verdict.has_findings or not verdict.needs_time or overdue


def _watch(link: AgentLink, arguments: Namespace, observe: Observer = lambda *_: None) -> Review:
    from vmtop.cli.watching import live_frames

    review = Review()
    try:
        for frame in live_frames(link, arguments, None):
            observe(time_us := frame.sample.wall_ns // 1000, frame)
            review.take(time_us, frame)
            if _is_done(review, arguments.count):
                break
    except VmtopError as error:
        _fail(review, error)
    return review


def _watch_host(arguments: Namespace) -> Review:
    from vmtop.cli.watching import start_agent

    with start_agent(arguments) as link:
        return _watch(link, arguments)


def _watch_fleet(arguments: Namespace) -> dict[str, Review]:
    """All hosts at once, and without prompts."""
    from vmtop.cli.watching import start_agent

    stale, turn = StaleEntries(), threading.Lock()

    def watch(host: str, link: AgentLink) -> Review:
        def observe(time_us: int, frame: Frame) -> None:
            with turn:
                stale.add(time_us, host, frame)

        with link:
            return _watch(link, arguments, observe)

    hosts = arguments.hosts
    with ThreadPoolExecutor(len(hosts)) as pool, contextlib.ExitStack() as stack:
        links = [stack.enter_context(start_agent(arguments, host)) for host in hosts]
        return dict(zip(hosts, pool.map(watch, hosts, links), strict=True))


def _replay(path: str, arguments: Namespace, review: Review) -> Iterator[tuple[int, Frame]]:
    """Yields each frame before the review takes it."""
    try:
        excerpt, first_us, last_us = (
            Excerpt(FileRecording(path), arguments.begin, arguments.end),
            0,
            0,
        )
        for entry, frame in excerpt.read(arguments.vm):
            if not entry.lead_in:
                yield entry.time_us, frame
                review.take(entry.time_us, frame)
                first_us, last_us = first_us or entry.time_us, entry.time_us
                if review.intervals == arguments.count:
                    break
        whole = review.intervals != arguments.count
        for doubt in damage(excerpt, first_us, last_us, whole) if first_us else ():
            review.doubt(doubt)
    except VmtopError as error:
        _fail(review, error)


def _replay_host(arguments: Namespace) -> Review:
    for _ in _replay(arguments.recording, arguments, review := Review()):
        pass
    return review


def _replay_fleet(arguments: Namespace) -> dict[str, Review]:
    paths, stale = hosts_in(arguments.recording), StaleEntries()
    reviews = {host: Review() for host in paths}

    def frames_of(host: str) -> Iterator[tuple[int, str, Frame]]:
        for time_us, frame in _replay(paths[host], arguments, reviews[host]):
            yield time_us, host, frame

    for time_us, host, frame in heapq.merge(*map(frames_of, paths), key=lambda each: each[0]):
        stale.add(time_us, host, frame)
    return reviews


def _judge(arguments: Namespace, as_json: bool) -> tuple[int, str]:
    if is_fleet(arguments.recording):
        return plugin.of_fleet(_replay_fleet(arguments), as_json)
    if arguments.recording is not None:
        return plugin.of_host(_replay_host(arguments), as_json)
    if len(arguments.hosts) > 1:
        return plugin.of_fleet(_watch_fleet(arguments), as_json)
    return plugin.of_host(_watch_host(arguments), as_json)


def check(arguments: Namespace) -> int:
    as_json = arguments.format == "json"
    try:
        code, text = _judge(arguments, as_json)
    except VmtopError as error:
        _fail(review := Review(), error)
        code, text = plugin.of_host(review, as_json)
    try:
        write(text)
    except BrokenPipeError:  # The status holds, whether or not anyone reads the reasons.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except VmtopError as error:
        say(str(error))
        return code or plugin.UNKNOWN
    return code
