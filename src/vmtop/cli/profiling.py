"""What `vmtop profile` writes, live or from a recording."""

import contextlib
from argparse import Namespace
from typing import IO

from vmtop.cli.output import write
from vmtop.export.dump import json_writer
from vmtop.export.profile import profile_text
from vmtop.fields.profile import LOCKS, STACKS, SYMBOLS, SYSCALLS, folded_stacks
from vmtop.model.frame import Frame
from vmtop.recording.newfile import whole_file


def profile_file(arguments: Namespace) -> contextlib.AbstractContextManager[IO[bytes] | None]:
    return (
        whole_file(arguments.output, arguments.force)
        if arguments.output
        else contextlib.nullcontext()
    )


def print_profile(frame: Frame, arguments: Namespace, output: IO[bytes] | None) -> None:
    if output:
        output.write(folded_stacks(frame.stacks).encode())
    if arguments.format == "json":
        write(json_writer([SYMBOLS, STACKS, LOCKS, SYSCALLS])(frame))
    else:
        write(profile_text(frame) if arguments.format == "text" else folded_stacks(frame.stacks))
