"""What each command does."""

import itertools
import os
import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

import msgspec

from vmtop.errors import VmtopError
from vmtop.sample.wire import Settings
from vmtop.sources.agent import AgentLink

if TYPE_CHECKING:
    from vmtop.model.frame import Frame


def run(arguments: Namespace) -> int:
    default = _dashboard if os.isatty(1) else _dump
    commands = {None: default, "dump": _dump, "doctor": _doctor, "agent": _agent}
    return commands[arguments.command](arguments)


def _start_agent(arguments: Namespace) -> AgentLink:
    if sys.platform != "linux":
        raise VmtopError("only a Linux host can be watched live")
    settings = Settings(
        arguments.interval_s, arguments.root, tuple(arguments.qmp), arguments.trace_budget_pct
    )
    return AgentLink(settings, arguments.sudo)


def _frames(link: AgentLink, arguments: Namespace) -> Iterator["Frame"]:
    """Only those that cover an interval."""
    from vmtop.model.frame import Model

    link.wait_until_up()
    frames = map(Model(arguments.vm).advance, link.samples())
    return (frame for frame in frames if frame.interval_s is not None)


def _write(text: str) -> None:
    try:
        sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise VmtopError(f"cannot write the output: {error.strerror}") from error


def _dashboard(arguments: Namespace) -> int:
    if not os.isatty(0):
        raise VmtopError("the dashboard reads keys from a terminal; try `vmtop dump`")
    with _start_agent(arguments) as link:  # It gets going while Textual loads.
        from vmtop.sources.feed import Feed
        from vmtop.themes.look import choose_look
        from vmtop.tui.dashboard import Dashboard
        from vmtop.tui.terminal import run_dashboard

        link.wait_until_up()
        feed = Feed(link.set_interval, arguments.vm)
        look = choose_look(arguments.theme, arguments.ascii)
        return run_dashboard(Dashboard(feed, look), link.samples())


def _dump(arguments: Namespace) -> int:
    with _start_agent(arguments) as link:
        from vmtop.export import dump
        from vmtop.fields.tables import TABLES

        tables = [TABLES[name] for name in dict.fromkeys(arguments.tables or TABLES)]
        if arguments.format == "text":
            writer = dump.text_writer(tables, every_column=bool(arguments.tables))
        else:
            writer = (dump.json_writer if arguments.format == "json" else dump.csv_writer)(tables)
        for frame in itertools.islice(_frames(link, arguments), arguments.count):
            _write(writer(frame))
    return 0


def _doctor(arguments: Namespace) -> int:
    from vmtop.export.doctor import write_report
    from vmtop.sample.core import STARTING

    with _start_agent(arguments) as link:
        for frame in itertools.islice(_frames(link, arguments), 5):
            if all(source.status != STARTING for source in frame.sources):
                break
        _write(write_report(frame, shutil.get_terminal_size((100, 24)).columns))
    return 0


def _agent(arguments: Namespace) -> int:
    from vmtop.collectors.agent import run_agent

    if os.isatty(1):
        raise VmtopError("the agent writes binary samples for a viewer; run `vmtop` instead")
    try:
        settings = msgspec.json.decode(arguments.settings, type=Settings)
    except msgspec.DecodeError as error:
        raise VmtopError(f"bad --settings: {error}") from error
    run_agent(settings)
    os._exit(0)  # Threads may still hang in the kernel or in libvirt.
