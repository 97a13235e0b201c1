"""`vmtop agent`: collects samples for a viewer.

The first paint waits for the agent, so this module imports none of the viewer's code.
"""

import os
from argparse import ArgumentParser, Namespace

import msgspec

from vmtop.errors import VmtopError
from vmtop.sample.wire.protocol import Settings

SUMMARY = "collect samples for a viewer (vmtop starts this itself)"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--settings", default="{}", metavar="JSON")


def run(arguments: Namespace) -> int:
    from vmtop.collectors.agent import run_agent

    if os.isatty(1):
        raise VmtopError("the agent writes binary samples for a viewer; run `vmtop` instead")
    try:
        settings = msgspec.json.decode(arguments.settings, type=Settings)
    except msgspec.DecodeError as error:
        raise VmtopError(f"bad --settings: {error}") from error
    run_agent(settings)
    os._exit(0)  # Skips joining threads, which may be blocked in the kernel or in libvirt.
