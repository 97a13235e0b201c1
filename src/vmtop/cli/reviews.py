"""Feeds frames into the reviews that `vmtop check` judges: live or recorded, one for each host."""

import contextlib
import heapq
import threading
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from vmtop.cli import progress
from vmtop.cli.live import live_frames, start_agent
from vmtop.cli.output import print_message
from vmtop.errors import VmtopError
from vmtop.export.damage import damage
from vmtop.export.review import Review
from vmtop.model.events import CRITICAL
from vmtop.model.frame import Frame
from vmtop.model.verdict import NO_SAMPLES, Doubt
from vmtop.playback.agent_link import AgentLink
from vmtop.playback.fleet import StaleEntries
from vmtop.playback.replay import Excerpt
from vmtop.recording.files import FileRecording
from vmtop.recording.fleets import hosts_in

INTERVALS, MIN_S = 8, 7.5  # The time that the slowest findings need to appear.
EXTRA_INTERVALS, MAX_S = 2, 20.0  # How long to go on if a symptom is still pending.

# Called with each frame and its time, before the frame is added to the review.
Observer = Callable[[int, Frame], None]


def _fail(review: Review, error: VmtopError) -> None:
    """Adds the error as a doubt, and keeps the findings made before it."""
    review.doubt(Doubt(NO_SAMPLES, str(error)))


def _is_done(review: Review, count: int | None) -> bool:
    """Without -n, sampling continues while more samples may change the verdict."""
    if count:
        return review.intervals >= count
    if review.intervals < INTERVALS:
        return False
    if review.seconds < MIN_S:
        return any(episode.row.severity == CRITICAL for episode in review.episodes.all)
    verdict = review.verdict()
    overdue = review.intervals >= INTERVALS + EXTRA_INTERVALS and review.seconds >= MAX_S
    return verdict.has_findings or not verdict.needs_time or overdue


def _watch(link: AgentLink, arguments: Namespace, observe: Observer = lambda *_: None) -> Review:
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


def of_live_host(arguments: Namespace) -> Review:
    with start_agent(arguments) as link:
        return _watch(link, arguments)


def of_live_fleet(arguments: Namespace) -> dict[str, Review]:
    """Samples all hosts in parallel, without password prompts."""
    stale, lock = StaleEntries(), threading.Lock()

    def watch(host: str, link: AgentLink) -> Review:
        def observe(time_us: int, frame: Frame) -> None:
            with lock:
                stale.add(time_us, host, frame)

        with link:
            return _watch(link, arguments, observe)

    hosts = arguments.hosts
    with ThreadPoolExecutor(len(hosts)) as pool, contextlib.ExitStack() as stack:
        links = [stack.enter_context(start_agent(arguments, host)) for host in hosts]
        return dict(zip(hosts, pool.map(watch, hosts, links), strict=True))


def _replay(
    path: str, arguments: Namespace, review: Review, opened: list[Excerpt]
) -> Iterator[tuple[int, Frame]]:
    """Yields each frame before it is added to the review."""
    try:
        excerpt = Excerpt(FileRecording(path), arguments.begin, arguments.end)
        opened.append(excerpt)
        first_us = last_us = 0
        for entry, frame in excerpt.read(arguments.vm):
            if not entry.lead_in:
                yield entry.time_us, frame
                review.take(entry.time_us, frame)
                first_us, last_us = first_us or entry.time_us, entry.time_us
                if review.intervals == arguments.count:
                    break
        for line in excerpt.describe_estimate():
            print_message(line)
        whole = review.intervals != arguments.count
        for doubt in damage(excerpt, first_us, last_us, whole) if first_us else ():
            review.doubt(doubt)
    except VmtopError as error:
        _fail(review, error)


def of_recording(arguments: Namespace) -> Review:
    review, opened = Review(), list[Excerpt]()
    with progress.reading(opened):
        for _ in _replay(arguments.recording, arguments, review, opened):
            pass
    return review


def of_recorded_fleet(arguments: Namespace) -> dict[str, Review]:
    paths, stale = hosts_in(arguments.recording), StaleEntries()
    reviews, opened = {host: Review() for host in paths}, list[Excerpt]()

    def frames_of(host: str) -> Iterator[tuple[int, str, Frame]]:
        for time_us, frame in _replay(paths[host], arguments, reviews[host], opened):
            yield time_us, host, frame

    with progress.reading(opened):
        for time_us, host, frame in heapq.merge(*map(frames_of, paths), key=lambda each: each[0]):
            stale.add(time_us, host, frame)
    return reviews


def of_error(error: VmtopError) -> Review:
    _fail(review := Review(), error)
    return review
