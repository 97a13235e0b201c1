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
from vmtop.recording.files import FileTape
from vmtop.recording.fleets import directory_of, hosts_in
from vmtop.sources.agent import EXIT_WAIT_S, AgentLink
from vmtop.sources.feed import Feed
from vmtop.sources.fleet import Fleet, StaleEntries
from vmtop.sources.launchers import Password, wants_a_user
from vmtop.sources.live import Live
from vmtop.sources.replay import Excerpt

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
                live.recorder.spool.check_opened()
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
                    recorder.spool.finish()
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
            if live.recorder and live.recorder.spool.error:
                raise VmtopError(live.recorder.spool.error)
            if live.trouble and live.trouble != said.get(host):
                say(live.trouble)
                yield 0, host, None
            said[host] = live.trouble
            if (moment := live.now) and moment is not last.get(host):
                last[host] = moment
                yield moment.frame.sample.wall_ns // 1000, host, moment.frame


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


def _tapes(arguments: Namespace) -> dict[str, FileTape]:
    tapes = {}
    for host, path in hosts_in(arguments.recording).items():
        try:
            tapes[host] = FileTape(path)
        except VmtopError as error:
            say(f"skipped: {error}")
    if not tapes:
        raise VmtopError(f"{arguments.recording} holds no whole sample")
    return tapes


def _replayed(arguments: Namespace, host: str, tape: FileTape) -> Iterator[Heard]:
    try:
        excerpt = Excerpt(tape, arguments.begin, arguments.end)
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
        tapes = _tapes(arguments)
        streams = (_replayed(arguments, *each) for each in tapes.items())
        heard = heapq.merge(*streams, key=lambda each: each[0])
        dump_frames(_checked(heard, list(tapes), count), uncounted)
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

    tapes = _tapes(arguments)
    fleet = Fleet({host: Feed(tape, arguments.vm) for host, tape in tapes.items()})
    fleet.speed = arguments.speed
    if arguments.begin:
        earliest = min(tapes.values(), key=lambda tape: tape.segments[0].first_us)
        fleet.seek(Excerpt(earliest, arguments.begin).begin_us)
    return show_fleet(fleet, arguments, {})
