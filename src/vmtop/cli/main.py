"""The entry point: runs a command, and turns what goes wrong into one line."""

import importlib
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence

from vmtop.cli.output import say
from vmtop.errors import VmtopError
from vmtop.footprint import calm_garbage_collector
from vmtop.recording.fleets import is_fleet

_MODULES = {"trace": "tracing", "check": "checking", "probe": "probing", "serve": "serving"}
_MODULES |= {"agent": "collecting"}
_MODULES |= dict.fromkeys(("manual", "completions"), "describing")
_MODULES |= dict.fromkeys(("report", "diff"), "reviewing")


def _run(arguments: Namespace) -> int:
    """A command is the function of its name."""
    reads = arguments.recording is not None or arguments.command == "demo"
    name = _MODULES.get(arguments.command, "replaying" if reads else "watching")
    if len(arguments.hosts) > 1 or (
        arguments.command in ("dump", "replay") and is_fleet(arguments.recording)
    ):
        name = "fleets"
    module = importlib.import_module(f"vmtop.cli.{name}")
    command: Callable[[Namespace], int] = getattr(module, arguments.command or "dashboard")
    return command(arguments)


def _parse(argv: Sequence[str]) -> Namespace:
    """The first paint waits for the agent, so as a viewer starts it, it does without the parser."""
    match argv:
        case ["agent", "--settings", settings]:
            return Namespace(command="agent", settings=settings, recording=None, hosts=())
    from vmtop.cli.parser import parse_arguments

    return parse_arguments(argv)


def _exit(number: int, _: object) -> None:
    """By an exception, so that unfinished files are removed."""
    sys.exit(128 + number)


def main(argv: Sequence[str] | None = None) -> int:
    calm_garbage_collector()  # The imports to come are an eighth faster.
    arguments = _parse(sys.argv[1:] if argv is None else argv)
    signal.signal(signal.SIGTERM, _exit)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As it is under nohup.
        signal.signal(signal.SIGHUP, _exit)
    try:
        return _run(arguments)
    except VmtopError as error:
        say(str(error))
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # As in `vmtop dump | head`. Python would try the pipe again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
