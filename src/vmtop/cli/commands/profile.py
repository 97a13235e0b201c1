"""`vmtop profile`: takes a profile, or prints the last one in a recording."""

import contextlib
from argparse import ArgumentParser, Namespace
from typing import IO, TYPE_CHECKING

from vmtop.cli import options
from vmtop.cli.output import write
from vmtop.errors import VmtopError
from vmtop.recording.newfile import whole_file
from vmtop.sample.wire.protocol import PROFILE_S

if TYPE_CHECKING:
    from vmtop.model.frame import Frame

SUMMARY = "sample stacks, lock waits and system calls"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "target",
        nargs="?",
        default=None,
        metavar="VM",
        help="the VM to profile (default: the whole host)",
    )
    options.add_seconds(parser, f"{PROFILE_S:g}")
    add(
        "--format",
        type=str.lower,
        choices=("text", "json", "folded"),
        help="output format (default: text)",
    )
    add("-o", "--output", metavar="OUT", help="also save the folded stacks")
    options.add_force(parser)
    add("--from", dest="recording", metavar="FILE", help="print the last profile in a recording")
    options.add_range(parser)
    options.add_collection(parser)


def run(arguments: Namespace) -> int:
    if arguments.recording is None:
        _profile_host(arguments)
    else:
        frame = _last_recorded_profile(arguments)
        with _open_output(arguments) as output:
            _print_profile(frame, arguments, output)
    return 0


def _profile_host(arguments: Namespace) -> None:
    from vmtop.cli.live import live_frames, start_agent
    from vmtop.sample.core import STARTING, UNUSED
    from vmtop.sample.profile import PROFILE

    arguments.profile = arguments.target or ""
    with _open_output(arguments) as output, start_agent(arguments) as link:
        link.wait_until_up()
        frames = live_frames(link, arguments, None)
        frame = next(
            f for f in frames if f.sample.reading(PROFILE).status not in (STARTING, UNUSED)
        )
        if (reading := frame.sample.reading(PROFILE)).data is None:
            raise VmtopError(
                f"no profile: {reading.detail}{reading.fix and f'; try {reading.fix}'}"
            )
        _print_profile(frame, arguments, output)


def _last_recorded_profile(arguments: Namespace) -> "Frame":
    from vmtop.cli.recordings import open_excerpt
    from vmtop.sample.profile import PROFILE

    found = None
    for frame in open_excerpt(arguments).frames():
        taken = frame.sample.reading(PROFILE).data
        found = frame if taken and arguments.target in (None, taken.vm) else found
    if found is None:
        whose = f" of {arguments.target}" if arguments.target else ""
        raise VmtopError(f"{arguments.recording} holds no profile{whose}")
    return found


def _open_output(arguments: Namespace) -> contextlib.AbstractContextManager[IO[bytes] | None]:
    if arguments.output:
        return whole_file(arguments.output, arguments.force)
    return contextlib.nullcontext()


def _print_profile(frame: "Frame", arguments: Namespace, output: IO[bytes] | None) -> None:
    from vmtop.export.dump import json_writer
    from vmtop.export.profile import profile_text
    from vmtop.fields.profile import LOCKS, STACKS, SYMBOLS, SYSCALLS, folded_stacks

    if output:
        output.write(folded_stacks(frame.stacks).encode())
    if arguments.format == "json":
        write(json_writer([SYMBOLS, STACKS, LOCKS, SYSCALLS])(frame))
    else:
        write(profile_text(frame) if arguments.format == "text" else folded_stacks(frame.stacks))
