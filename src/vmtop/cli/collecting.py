"""The agent's command. The first paint waits for it, so it imports nothing of the viewer."""

import os
from argparse import Namespace

import msgspec

from vmtop.errors import VmtopError
from vmtop.footprint import stay_small
from vmtop.sample.wire.protocol import Settings


def agent(arguments: Namespace) -> int:
    stay_small()
    from vmtop.collectors.agent import run_agent

    if os.isatty(1):
        raise VmtopError("the agent writes binary samples for a viewer; run `vmtop` instead")
    try:
        settings = msgspec.json.decode(arguments.settings, type=Settings)
    except msgspec.DecodeError as error:
        raise VmtopError(f"bad --settings: {error}") from error
    run_agent(settings)
    os._exit(0)  # Threads may still hang in the kernel or in libvirt.
