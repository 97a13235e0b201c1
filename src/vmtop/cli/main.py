"""The entry point: runs a command, and prints its error as one line."""

import signal
import sys
from argparse import Namespace
from collections.abc import Sequence

from vmtop.cli import commands
from vmtop.cli.output import discard_stdout, print_message
from vmtop.errors import VmtopError
from vmtop.gc_tuning import tune_gc


def _parse(argv: Sequence[str]) -> Namespace:
    """Skips the parser when a viewer starts the agent, because the first paint waits for it."""
    match argv:
        case ["agent", "--settings", settings]:
            return Namespace(command="agent", settings=settings)
    from vmtop.cli.parser import parse_arguments

    return parse_arguments(argv)


def _exit(number: int, _: object) -> None:
    """Exits by raising SystemExit, so that unfinished files are removed."""
    sys.exit(128 + number)


def main(argv: Sequence[str] | None = None) -> int:
    tune_gc()  # Speeds up the imports that follow by an eighth.
    arguments = _parse(sys.argv[1:] if argv is None else argv)
    signal.signal(signal.SIGTERM, _exit)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # nohup ignores SIGHUP.
        signal.signal(signal.SIGHUP, _exit)
    try:
        status: int = commands.load(arguments.command).run(arguments)
        return status
    except VmtopError as error:
        print_message(str(error))
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # As in `vmtop dump | head`.
        discard_stdout()
        return 0
