"""`vmtop check`, live or from a recording."""

import contextlib
import itertools
from argparse import Namespace
from collections.abc import Generator

from vmtop.cli.output import write
from vmtop.errors import VmtopError
from vmtop.export import check as plugin
from vmtop.model.frame import Frame

INTERVALS = 8


def _frames(arguments: Namespace) -> Generator[Frame, None, None]:
    if arguments.recording is not None:
        from vmtop.cli.replaying import open_excerpt

        yield from open_excerpt(arguments).frames(arguments.vm)
        return
    from vmtop.cli.watching import live_frames, start_agent

    with start_agent(arguments) as link:
        link.wait_until_up()
        yield from live_frames(link, arguments, None)


def check(arguments: Namespace) -> int:
    count = arguments.count or (None if arguments.recording else INTERVALS)
    as_json = arguments.format == "json"
    try:
        with contextlib.closing(_frames(arguments)) as frames:
            covering = (frame for frame in frames if frame.interval_s is not None)
            code, text = plugin.check(itertools.islice(covering, count), as_json)
    except VmtopError as error:
        code, text = plugin.failure(error, as_json)
    write(text)
    return code
