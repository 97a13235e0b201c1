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
from vmtop.cli.recordings import scope_of
from vmtop.errors import VmtopError
from vmtop.export.damage import damage
from vmtop.export.review import Review
from vmtop.model.events import CRITICAL
from vmtop.model.frame import Frame
from vmtop.model.verdict import NO_SAMPLES, Doubt
from vmtop.playback.agent_link import AgentLink
from vmtop.playback.fleet import StaleEntries
from vmtop.playback.fold import Fold
from vmtop.playback.replay import Excerpt
from vmtop.recording.files import FileRecording
from vmtop.recording.fleets import hosts_in
from vmtop.recording.reader import VM_HISTOGRAMS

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


def _open(path: str, arguments: Namespace) -> Excerpt:
    excerpt = Excerpt(FileRecording(path), arguments.begin, arguments.end)
    if arguments.count is None:  # The last frame's red figures are part of the verdict.
        excerpt.skip(VM_HISTOGRAMS)
    return excerpt


def _add_damage(review: Review, excerpt: Excerpt, count: int | None) -> None:
    for line in excerpt.describe_estimate():
        print_message(line)
    if review.first_us:
        for doubt in damage(excerpt, review.first_us, review.last_us, review.intervals != count):
            review.doubt(doubt)


def _replay(
    path: str, arguments: Namespace, review: Review, opened: list[Excerpt]
) -> Iterator[tuple[int, Frame]]:
    """Yields each frame before it is added to the review."""
    try:
        opened.append(excerpt := _open(path, arguments))
        for entry, frame in excerpt.read(arguments.vm):
            if not entry.lead_in:
                yield entry.time_us, frame
                review.take(entry.time_us, frame)
                if review.intervals == arguments.count:
                    break
        _add_damage(review, excerpt, arguments.count)
    except VmtopError as error:
        _fail(review, error)


def of_recording(arguments: Namespace) -> Review:
    excerpt = _open(arguments.recording, arguments)
    with progress.reading([excerpt]):
        review = Fold(Review(), lambda frame: frame, Review.take).over(excerpt, scope_of(arguments))
    _add_damage(review, excerpt, arguments.count)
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
