"""Starts the agent and the recorder for the commands that watch a host."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from vmtop.cli.output import print_message
from vmtop.errors import VmtopError
from vmtop.playback.agent_link import AgentLink, Timeouts
from vmtop.playback.launchers import Launcher, Password, SshLauncher
from vmtop.sample.wire.protocol import Request, Settings

if TYPE_CHECKING:
    from vmtop.model.frame import Frame
    from vmtop.playback.flight_recorder import FlightRecorder
    from vmtop.recording.recorder import Recorder

# A command with a fixed length gives up on an unresponsive host within 30 s.
START_S, SILENCE_S, RETRY_S = 20.0, 10.0, 8.0
TYPING_S = 100.0  # Extra time for a prompt. sshd itself limits a login to two minutes.


def _timeouts(arguments: Namespace, is_remote: bool) -> Timeouts:
    if arguments.command == "check":  # No retry: a second agent cannot fill the gap in the samples.
        return Timeouts(START_S, silence_s=SILENCE_S, retry_s=0)
    if not is_remote:
        return Timeouts()
    if arguments.command in ("doctor", "profile") or arguments.count:
        # A long run keeps reconnecting for up to its own length.
        length_s = (arguments.count or 0) * arguments.interval_s
        return Timeouts(START_S, TYPING_S, SILENCE_S, max(RETRY_S, length_s))
    return Timeouts(START_S, TYPING_S)


def start_agent(
    arguments: Namespace, host: str | None = None, password: Password | None = None
) -> AgentLink:
    """Pass `host` for a member of a fleet, which is started without prompts."""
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
    link.on_trouble = print_message
    link.send(
        Request(None, arguments.layers, arguments.profile, arguments.seconds, arguments.trace)
    )
    return link


def start_recorder(link: AgentLink, arguments: Namespace) -> "Recorder | None":
    """Waits for the agent first, so that a wrong password leaves no empty file."""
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


def flight_recorder(arguments: Namespace) -> "FlightRecorder | None":
    """That of this host. A remote host's is out of the viewer's reach."""
    from vmtop.playback.flight_recorder import DIRECTORY, FlightRecorder

    return None if arguments.hosts else FlightRecorder(arguments.root.rstrip("/") + DIRECTORY)


def live_frames(
    link: AgentLink, arguments: Namespace, recorder: "Recorder | None"
) -> Iterator["Frame"]:
    from vmtop.playback.live import FrameBuilder

    builder = FrameBuilder(link.send, arguments.vm, recorder, flight_recorder(arguments))
    return map(builder.take, link.trees())


def report_recorder_status(frames: Iterator["Frame"], recorder: "Recorder") -> Iterator["Frame"]:
    """Passes frames through, and reports on stderr when the disk stalls, recovers or fails."""
    write_queue, reported = recorder.write_queue, ""
    for frame in frames:
        problem = f"the disk of {write_queue.path} does not answer" if write_queue.stalled_s else ""
        problem = f"recording has stopped: {write_queue.error}" if write_queue.error else problem
        if problem != reported:
            print_message(problem or f"the disk of {write_queue.path} answers again")
        reported = problem
        yield frame
