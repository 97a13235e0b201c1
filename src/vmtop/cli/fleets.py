"""The commands that take several hosts, or their recording."""

import contextlib
import heapq
import os
import queue
import threading
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from vmtop.cli.output import dump_frames, say
from vmtop.cli.watching import open_recorder, start_agent
from vmtop.errors import VmtopError
from vmtop.model.frame import Frame
from vmtop.playback.agent_link import EXIT_WAIT_S, AgentLink
from vmtop.playback.feed import Feed
from vmtop.playback.fleet import Fleet, StaleEntries
from vmtop.playback.launchers import Password, wants_a_user
from vmtop.playback.live import Live
from vmtop.playback.replay import Excerpt
from vmtop.recording.files import FileRecording
from vmtop.recording.fleets import directory_of, hosts_in

PROMPTS_WITHIN_S = 2.0  # A host that is slower to refuse cannot ask for a password.

Heard = tuple[int, str, Frame | None]  # A time, a host, and None if it has failed.


def _let_prompt(links: Mapping[str, AgentLink]) -> None:
    """All are tried at once without prompts. Those that need one then take turns."""
    outcomes: queue.SimpleQueue[tuple[AgentLink, str]] = queue.SimpleQueue()

    def attempt(link: AgentLink) -> None:
        outcomes.put((link, link.try_to_come_up()))

    for link in links.values():
        threading.Thread(target=attempt, args=[link], daemon=True).start()
    deadline_s = time.monotonic() + PROMPTS_WITHIN_S
    with contextlib.suppress(queue.Empty):
        for _ in links if os.isatty(0) else ():
            link, failure = outcomes.get(timeout=max(deadline_s - time.monotonic(), 0))
            if wants_a_user(failure):
                link.start_again(may_ask=True)
                link.try_to_come_up()


@contextlib.contextmanager
def _connected(arguments: Namespace) -> Iterator[dict[str, tuple[AgentLink, Live]]]:
    members: dict[str, tuple[AgentLink, Live]] = {}
    password = Password()
    try:
        for host in arguments.hosts:
            path = arguments.record and directory_of(arguments.record, host)
            recorder = open_recorder(arguments, path, as_directory=True) if path else None
            link = start_agent(arguments, host, password)
            members[host] = link, Live(link.send, arguments.vm, recorder)
            link.on_trouble = members[host][1].report
        for _, live in members.values():
            if live.recorder:
                live.recorder.write_queue.check_opened()
        _let_prompt({host: link for host, (link, _) in members.items()})
        yield members
    finally:
        for link, _ in members.values():
            link.hang_up()
        deadline_s = time.monotonic() + EXIT_WAIT_S
        for link, live in members.values():
            link.close(deadline_s)
            if recorder := live.stop_recording():
                try:
                    recorder.write_queue.finish()
                except VmtopError as error:
                    say(str(error))


def _hear(members: Mapping[str, tuple[AgentLink, Live]]) -> Iterator[Heard]:
    """While the reader lags, only the newest frame of each host waits."""
    news, said, last = threading.Event(), dict[str, str](), dict[str, object]()
    for link, live in members.values():
        live.listen(link.trees(), news.set)
    while True:
        news.wait(1)
        news.clear()
        for host, (_, live) in members.items():
            if live.crash:
                raise live.crash
            if live.recorder and live.recorder.write_queue.error:
                raise VmtopError(live.recorder.write_queue.error)
            if live.trouble and live.trouble != said.get(host):
                say(live.trouble)
                yield 0, host, None
            said[host] = live.trouble
            if (position := live.now) and position is not last.get(host):
                last[host] = position
                yield position.frame.sample.wall_ns // 1000, host, position.frame


def _checked(heard: Iterable[Heard], hosts: Iterable[str], count: int | None) -> Iterator[Frame]:
    """With the stale entries among their findings, until each host has given `count` or failed."""
    stale, given, open_hosts = StaleEntries(), Counter[str](), set(hosts)
    for time_us, host, frame in heard:
        if frame and frame.interval_s is not None:
            stale.add(time_us, host, frame)
            if given[host] != count:
                given[host] += 1
                yield frame
        if count and (frame is None or given[host] == count):
            open_hosts.discard(host)
        if not open_hosts:
            break
    if missing := [host for host in hosts if count and not given[host]]:
        raise VmtopError(f"nothing came from {', '.join(missing)}")


def _recordings(arguments: Namespace) -> dict[str, FileRecording]:
    recordings = {}
    for host, path in hosts_in(arguments.recording).items():
        try:
            recordings[host] = FileRecording(path)
        except VmtopError as error:
            say(f"skipped: {error}")
    if not recordings:
        raise VmtopError(f"{arguments.recording} holds no whole sample")
    return recordings


def _replayed(arguments: Namespace, host: str, recording: FileRecording) -> Iterator[Heard]:
    try:
        excerpt = Excerpt(recording, arguments.begin, arguments.end)
    except VmtopError as error:
        say(f"{host}: {error}")
        return
    for entry, frame in excerpt.read(arguments.vm):
        if not entry.lead_in:
            yield entry.time_us, host, frame
    for line in excerpt.describe_losses():
        say(f"{host} lost: {line}")


def dump(arguments: Namespace) -> int:
    count, uncounted = arguments.count, Namespace(**vars(arguments) | {"count": None})
    if arguments.recording:
        recordings = _recordings(arguments)
        streams = (_replayed(arguments, *each) for each in recordings.items())
        heard = heapq.merge(*streams, key=lambda each: each[0])
        dump_frames(_checked(heard, list(recordings), count), uncounted)
        return 0
    with _connected(arguments) as members:
        dump_frames(_checked(_hear(members), arguments.hosts, count), uncounted)
    return 0


def check(arguments: Namespace) -> int:
    from vmtop.cli import checking

    return checking.check(arguments)


def record(arguments: Namespace) -> int:
    with _connected(arguments) as members, contextlib.suppress(KeyboardInterrupt, SystemExit):
        for _ in _checked(_hear(members), arguments.hosts, arguments.count):
            pass
    return 0


def dashboard(arguments: Namespace) -> int:
    if not os.isatty(1):
        return dump(arguments)
    with _connected(arguments) as members:
        from vmtop.cli.screen import show_fleet

        fleet = Fleet({host: Feed(live, arguments.vm) for host, (_, live) in members.items()})
        return show_fleet(fleet, arguments, {h: link.trees() for h, (link, _) in members.items()})


def replay(arguments: Namespace) -> int:
    if not os.isatty(1):
        return dump(arguments)
    from vmtop.cli.screen import show_fleet

    recordings = _recordings(arguments)
    fleet = Fleet({host: Feed(recording, arguments.vm) for host, recording in recordings.items()})
    fleet.speed = arguments.speed
    if arguments.begin:
        earliest = min(recordings.values(), key=lambda recording: recording.segments[0].first_us)
        fleet.seek(Excerpt(earliest, arguments.begin).begin_us)
    return show_fleet(fleet, arguments, {})
