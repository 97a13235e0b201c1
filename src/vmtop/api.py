"""Implements the public API, which users import from `vmtop`. See docs/python.md."""

import contextlib
import json
import os
import sys
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, cast

from vmtop.diagnosis.verdict import judge
from vmtop.errors import VmtopError
from vmtop.export.dump import json_writer
from vmtop.fields.tables import TABLES
from vmtop.model.frame import Frame as ModelFrame
from vmtop.model.verdict import Verdict as ModelVerdict
from vmtop.playback.agent_link import AgentLink, Timeouts
from vmtop.playback.launchers import Launcher, Password, SshLauncher, parse_host
from vmtop.playback.live import FrameBuilder
from vmtop.playback.replay import Excerpt
from vmtop.recording.files import FileRecording
from vmtop.recording.times import When, parse_when
from vmtop.sample.wire.protocol import MAX_INTERVAL_S, MIN_INTERVAL_S, Settings

# No retry: the API prints nothing, so a restarted agent would leave a gap that nobody is told of.
_TIMEOUTS = Timeouts(start_s=20, silence_s=10, retry_s=0)

_Status = Literal["ok", "trouble", "unknown"]


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """Whether the host is healthy at one frame. Having no findings does not imply "ok"."""

    status: _Status
    reasons: list[dict[str, Any]]
    """Why the host cannot be called healthy, each with `reason`, `detail` and `fix`."""


@dataclass(frozen=True, kw_only=True)
class Frame:
    """One interval of one host, with the names and values of `vmtop dump --format json`."""

    time: str
    """The end of the interval in ISO 8601, with the host's UTC offset."""
    interval_s: float
    host: str
    tables: dict[str, list[dict[str, Any]]] = field(repr=False)
    """The rows of every table, by the table's name. An unknown value is None."""
    verdict: Verdict

    @property
    def findings(self) -> list[dict[str, Any]]:
        return self.tables["findings"]


class Recording:
    """The result of `open_recording`. Each iteration reads the frames from the beginning."""

    def __init__(self, file: FileRecording, excerpt: Excerpt, vms: tuple[str, ...]) -> None:
        self._file, self._excerpt, self._vms = file, excerpt, vms

    def __iter__(self) -> Iterator[Frame]:
        for entry, frame, history in self._excerpt.read_with_history(self._vms):
            if not entry.lead_in and frame.interval_s is not None:
                yield _public_frame(frame, judge(frame, history.all_points))

    @property
    def warnings(self) -> list[str]:
        """Skipped files, ambiguous times, and what iteration has missed so far."""
        lines = [f"skipped: {reason}" for reason in self._file.skipped.values()]
        lines += self._excerpt.describe_ambiguous_times()
        lines += self._excerpt.describe_gaps()
        return list(dict.fromkeys(lines))


def open_recording(
    path: str | os.PathLike[str],
    *,
    begin: str | datetime | None = None,
    end: str | datetime | None = None,
    vms: str | Iterable[str] = (),
) -> Recording:
    """Opens a recording of one host: a file, a compressed file or a directory of files.

    `begin`, `end` and `vms` work like `--begin`, `--end` and `--vm`. Raises VmtopError if the
    recording cannot be read, or has no sample in that range.
    """
    file = FileRecording(os.fspath(path))
    return Recording(file, Excerpt(file, _parse_time(begin), _parse_time(end)), _patterns(vms))


@contextlib.contextmanager
def watch(
    host: str | None = None,
    *,
    sudo: bool = False,
    interval_s: float = 1.0,
    root: str | os.PathLike[str] = "/",
    vms: str | Iterable[str] = (),
) -> Iterator[Iterator[Frame]]:
    """Runs an agent for the length of a `with` block, and gives an endless iterator of frames.

    `host` is an ssh destination, or None for this host. Neither ssh nor sudo may prompt. Raises
    VmtopError if the agent does not start, exits or stops sending samples.
    """
    patterns = _patterns(vms)
    link = _start_agent(host, sudo, interval_s, os.path.abspath(root))
    try:
        link.wait_until_up()
        with contextlib.closing(_live_frames(link, FrameBuilder(link.send, patterns))) as frames:
            yield frames
    finally:
        try:
            link.close()
        finally:
            link.release()


def _start_agent(host: str | None, sudo: bool, interval_s: float, root: str) -> AgentLink:
    if not MIN_INTERVAL_S <= interval_s <= MAX_INTERVAL_S:
        limits = f"from {MIN_INTERVAL_S:g} to {MAX_INTERVAL_S:g}"
        raise VmtopError(f"interval_s must be {limits}, not {interval_s!r}")
    launcher: Launcher
    if host is not None:
        launcher, viewer_pid = SshLauncher(parse_host(host), Password() if sudo else None), None
    elif sys.platform != "linux":
        raise VmtopError("only a Linux host can be watched live; pass one as `host`")
    elif root != "/" and not os.path.isdir(os.path.join(root, "proc")):
        raise VmtopError(f"the root {root!r} has no proc directory")
    else:
        launcher, viewer_pid = Launcher(sudo), os.getpid()
    settings = Settings(interval_s=float(interval_s), root=root, viewer_pid=viewer_pid)
    try:
        return AgentLink(settings, launcher, may_ask=False, timeouts=_TIMEOUTS)
    except OSError as error:
        raise VmtopError(f"the agent did not start: {error.strerror}") from error


def _live_frames(link: AgentLink, builder: FrameBuilder) -> Generator[Frame, None, None]:
    for frame in map(builder.take, link.trees()):
        if frame.interval_s is not None:
            yield _public_frame(frame, builder.verdict(frame))


def _public_frame(frame: ModelFrame, verdict: ModelVerdict) -> Frame:
    """Parses the line that `dump` would print, so the two agree and no internal object leaks."""
    record = json.loads(json_writer(list(TABLES.values()))(frame))
    reasons = [doubt._asdict() for doubt in verdict.doubts]
    return Frame(
        time=record["time"],
        interval_s=record["interval_s"],
        host=record["host"],
        tables={name: record[name] for name in TABLES},
        verdict=Verdict(status=cast(_Status, verdict.status), reasons=reasons),
    )


def _parse_time(value: str | datetime | None) -> When | None:
    return None if value is None else parse_when(str(value))


def _patterns(vms: str | Iterable[str]) -> tuple[str, ...]:
    return (vms,) if isinstance(vms, str) else tuple(vms)
