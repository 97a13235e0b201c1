"""The entry point: runs a command, and turns what goes wrong into one line."""

import os
import signal
import sys
from collections.abc import Sequence

from vmtop.cli import commands
from vmtop.cli.parser import parse_arguments
from vmtop.errors import VmtopError


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        return commands.run(arguments)
    except VmtopError as error:
        from vmtop.fields.text import printable

        print(f"vmtop: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # As in `vmtop dump | head`. Python would try the pipe again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
