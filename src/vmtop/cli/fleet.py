"""Connects to several hosts, or opens their recordings, and merges their frames."""

import contextlib
import heapq
import os
import queue
import threading
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from vmtop.cli.live import open_recorder, start_agent
from vmtop.cli.output import print_message
from vmtop.errors import VmtopError
from vmtop.model.frame import Frame
from vmtop.playback.agent_link import EXIT_WAIT_S, AgentLink
from vmtop.playback.fleet import StaleEntries
from vmtop.playback.launchers import Password, needs_prompt
from vmtop.playback.live import Live
from vmtop.playback.replay import Excerpt
from vmtop.recording.files import FileRecording
from vmtop.recording.fleets import directory_of, hosts_in

PROMPTS_WITHIN_S = 2.0  # Only a host that refuses the login this quickly gets a prompt.

Members = Mapping[str, tuple[AgentLink, Live]]  # By host.
Update = tuple[int, str, Frame | None]  # Time, host and frame; no frame if the host has failed.


def _log_in(links: Mapping[str, AgentLink]) -> None:
    """Tries all hosts in parallel without prompts, then prompts for each that needs it."""
    outcomes: queue.SimpleQueue[tuple[AgentLink, str]] = queue.SimpleQueue()

    def attempt(link: AgentLink) -> None:
        outcomes.put((link, link.try_connect()))

    for link in links.values():
        threading.Thread(target=attempt, args=[link], daemon=True).start()
    deadline_s = time.monotonic() + PROMPTS_WITHIN_S
    with contextlib.suppress(queue.Empty):
        for _ in links if os.isatty(0) else ():
            link, failure = outcomes.get(timeout=max(deadline_s - time.monotonic(), 0))
            if needs_prompt(failure):
                link.restart(may_ask=True)
                link.try_connect()


@contextlib.contextmanager
def connect(arguments: Namespace) -> Iterator[Members]:
    members: dict[str, tuple[AgentLink, Live]] = {}
    password = Password()
    try:
        for host in arguments.hosts:
            path = arguments.record and directory_of(arguments.record, host)
            recorder = open_recorder(arguments, path, as_directory=True) if path else None
            link = start_agent(arguments, host, password)
            members[host] = link, Live(link.send, arguments.vm, recorder)
            members[host][1].is_on_screen = False
            link.on_trouble = members[host][1].report
        for _, live in members.values():
            if live.recorder:
                live.recorder.write_queue.check_opened()
        _log_in({host: link for host, (link, _) in members.items()})
        yield members
    finally:
        for link, _ in members.values():
            link.close_stdin()
        deadline_s = time.monotonic() + EXIT_WAIT_S
        for link, live in members.values():
            link.close(deadline_s)
            if recorder := live.stop_recording():
                try:
                    recorder.write_queue.finish()
                except VmtopError as error:
                    print_message(str(error))


def _live_updates(members: Members) -> Iterator[Update]:
    """If the consumer lags, only the newest frame of each host is kept."""
    changed, reported, last = threading.Event(), dict[str, str](), dict[str, object]()
    for link, live in members.values():
        live.on_change = changed.set
        live.listen(link.trees())
    while True:
        changed.wait(1)
        changed.clear()
        for host, (_, live) in members.items():
            if live.crash:
                raise live.crash
            if live.recorder and live.recorder.write_queue.error:
                raise VmtopError(live.recorder.write_queue.error)
            if live.trouble and live.trouble != reported.get(host):
                print_message(live.trouble)
                yield 0, host, None
            reported[host] = live.trouble
            if (position := live.now) and position is not last.get(host):
                last[host] = position
                yield position.frame.sample.wall_ns // 1000, host, position.frame


def _merge(updates: Iterable[Update], hosts: Iterable[str], count: int | None) -> Iterator[Frame]:
    """Adds the `fdb-stale` findings. Stops once each host has sent `count` frames or failed."""
    stale, sent, pending = StaleEntries(), Counter[str](), set(hosts)
    for time_us, host, frame in updates:
        if frame and frame.interval_s is not None:
            stale.add(time_us, host, frame)
            if sent[host] != count:
                sent[host] += 1
                yield frame
        if count and (frame is None or sent[host] == count):
            pending.discard(host)
        if not pending:
            break
    if missing := [host for host in hosts if count and not sent[host]]:
        raise VmtopError(f"nothing came from {', '.join(missing)}")


def open_recordings(directory: str) -> dict[str, FileRecording]:
    recordings = {}
    for host, path in hosts_in(directory).items():
        try:
            recordings[host] = FileRecording(path)
        except VmtopError as error:
            print_message(f"skipped: {error}")
    if not recordings:
        raise VmtopError(f"{directory} holds no whole sample")
    return recordings


def open_excerpts(arguments: Namespace) -> dict[str, Excerpt | None]:
    """None for a host that has no sample in the range."""
    excerpts: dict[str, Excerpt | None] = {}
    for host, recording in open_recordings(arguments.recording).items():
        try:
            excerpts[host] = Excerpt(recording, arguments.begin, arguments.end)
        except VmtopError as error:
            excerpts[host] = None
            print_message(f"{host}: {error}")
    return excerpts


def _recorded_updates(arguments: Namespace, host: str, excerpt: Excerpt) -> Iterator[Update]:
    for entry, frame in excerpt.read(arguments.vm):
        if not entry.lead_in:
            yield entry.time_us, host, frame
    for line in excerpt.describe_gaps():
        print_message(f"{host} {line}")


def live_frames(members: Members, count: int | None) -> Iterator[Frame]:
    return _merge(_live_updates(members), list(members), count)


def recorded_frames(
    excerpts: Mapping[str, Excerpt | None], arguments: Namespace
) -> Iterator[Frame]:
    streams = (_recorded_updates(arguments, host, each) for host, each in excerpts.items() if each)
    updates = heapq.merge(*streams, key=lambda update: update[0])
    return _merge(updates, list(excerpts), arguments.count)
