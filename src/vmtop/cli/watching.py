"""The commands that watch this host."""

import itertools
import os
import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from vmtop.cli.output import dump_frames, say, write
from vmtop.errors import VmtopError
from vmtop.footprint import stay_small
from vmtop.playback.agent_link import AgentLink, Timeouts
from vmtop.playback.launchers import Launcher, Password, SshLauncher
from vmtop.sample.wire.protocol import Request, Settings

if TYPE_CHECKING:
    from vmtop.model.frame import Frame
    from vmtop.recording.recorder import Recorder

# A command that is meant to end gives up on a host within 30 s.
START_S, SILENCE_S, RETRY_S = 20.0, 10.0, 8.0
TYPING_S = 100.0  # sshd itself gives a login two minutes.


def _timeouts(arguments: Namespace, is_remote: bool) -> Timeouts:
    if arguments.command == "check":  # A second agent cannot tell what the first one missed.
        return Timeouts(START_S, silence_s=SILENCE_S, retry_s=0)
    if not is_remote:
        return Timeouts()
    if arguments.command in ("doctor", "profile") or arguments.count:
        # A long run outlasts an outage that is shorter than itself.
        length_s = (arguments.count or 0) * arguments.interval_s
        return Timeouts(START_S, TYPING_S, SILENCE_S, max(RETRY_S, length_s))
    return Timeouts(START_S, TYPING_S)


def start_agent(
    arguments: Namespace, host: str | None = None, password: Password | None = None
) -> AgentLink:
    """One `host` of a fleet is started without prompts."""
    remote = host or next(iter(arguments.hosts), None)
    if sys.platform != "linux" and not remote:
        raise VmtopError("only a Linux host can be watched live; try `vmtop demo`, or --host")
    settings = Settings(
        interval_s=arguments.interval_s,
        root=arguments.root,
        qmp_sockets=tuple(arguments.qmp),
        trace_budget_pct=arguments.trace_budget_pct,
        bpf=not arguments.no_bpf,
        viewer_pid=None if remote else os.getpid(),
        blocking_queries=arguments.blocking_queries,
    )
    sudo = (password or Password()) if arguments.sudo else None
    launcher = SshLauncher(remote, sudo) if remote else Launcher(arguments.sudo)
    link = AgentLink(settings, launcher, host is None, _timeouts(arguments, bool(remote)))
    link.on_trouble = say
    link.send(
        Request(None, arguments.layers, arguments.profile, arguments.seconds, arguments.trace)
    )
    return link


def _start_recorder(link: AgentLink, arguments: Namespace) -> "Recorder | None":
    """Only once the agent is up, so that a wrong password leaves no empty file."""
    link.wait_until_up()
    if arguments.record is None:
        return None
    recorder = open_recorder(arguments, arguments.record)
    recorder.write_queue.check_opened()
    return recorder


def open_recorder(arguments: Namespace, path: str, as_directory: bool = False) -> "Recorder":
    from vmtop.recording.recorder import Recorder
    from vmtop.recording.rotation import Keep, Rotate, fit_rotation
    from vmtop.recording.writer_process import Target

    keep = rotate = None
    if arguments.rotate or arguments.keep or as_directory:
        keep = Keep(**dict(arguments.keep))
        rotate = fit_rotation(Rotate(**dict(arguments.rotate)), keep)
    return Recorder(Target(path, arguments.force, keep), rotate)


def live_frames(
    link: AgentLink, arguments: Namespace, recorder: "Recorder | None"
) -> Iterator["Frame"]:
    from vmtop.playback.live import Intake

    return map(Intake(arguments.vm, recorder).take, link.trees())


def dashboard(arguments: Namespace) -> int:
    if not os.isatty(1):
        return dump(arguments)
    with start_agent(arguments) as link:  # It gets going while the viewer loads.
        stay_small()
        from vmtop.cli.screen import show
        from vmtop.playback.feed import Feed
        from vmtop.playback.live import Live

        live = Live(link.send, arguments.vm, _start_recorder(link, arguments))
        link.on_trouble = live.report
        return show(Feed(live, arguments.vm), arguments, link.trees())


def dump(arguments: Namespace) -> int:
    with start_agent(arguments) as link:
        recorder = _start_recorder(link, arguments)
        frames = live_frames(link, arguments, recorder)
        if recorder is None:
            dump_frames(frames, arguments)
            return 0
        from vmtop.playback.read_ahead import read_ahead

        try:
            dump_frames(read_ahead(_reporting(frames, recorder)), arguments)
        finally:
            if not recorder.write_queue.error:
                recorder.write_queue.finish()
    return 0


def _reporting(frames: Iterator["Frame"], recorder: "Recorder") -> Iterator["Frame"]:
    """Says on stderr what the dashboard would say on screen."""
    write_queue, said = recorder.write_queue, ""
    for frame in frames:
        news = f"the disk of {write_queue.path} does not answer" if write_queue.stalled_s else ""
        news = f"recording has stopped: {write_queue.error}" if write_queue.error else news
        if news != said:
            say(news or f"the disk of {write_queue.path} answers again")
        said = news
        yield frame


def record(arguments: Namespace) -> int:
    with start_agent(arguments) as link:
        recorder = _start_recorder(link, arguments)
        assert recorder
        frames = itertools.takewhile(
            lambda _: not recorder.write_queue.error, live_frames(link, arguments, recorder)
        )
        covering = (f for f in _reporting(frames, recorder) if f.interval_s is not None)
        try:
            for _ in itertools.islice(covering, arguments.count):
                pass
        except (KeyboardInterrupt, SystemExit):  # Being stopped is how it is meant to end.
            pass
        finally:
            recorder.write_queue.finish()
    return 0


def profile(arguments: Namespace) -> int:
    from vmtop.cli.profiling import print_profile, profile_file
    from vmtop.sample.core import STARTING, UNUSED
    from vmtop.sample.profile import PROFILE

    arguments.profile = arguments.target or ""
    with profile_file(arguments) as output, start_agent(arguments) as link:
        link.wait_until_up()
        frames = live_frames(link, arguments, None)
        frame = next(
            f for f in frames if f.sample.reading(PROFILE).status not in (STARTING, UNUSED)
        )
        if (reading := frame.sample.reading(PROFILE)).data is None:
            raise VmtopError(
                f"no profile: {reading.detail}{reading.fix and f'; try {reading.fix}'}"
            )
        print_profile(frame, arguments, output)
    return 0


def doctor(arguments: Namespace) -> int:
    from vmtop.export.doctor import write_report
    from vmtop.sample.core import STARTING

    with start_agent(arguments) as link:
        link.wait_until_up()
        frames = (f for f in live_frames(link, arguments, None) if f.interval_s is not None)
        for frame in itertools.islice(frames, 20):
            if all(source.status != STARTING for source in frame.sources):
                break
        write(write_report(frame, shutil.get_terminal_size((100, 24)).columns))
    return 0
