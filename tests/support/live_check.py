"""Runs a quick `vmtop check`, and reads its status and JSON."""

import json
import subprocess

from tests.support.core import TIMEOUT_S, VMTOP

QUICK = ("--trace-budget", "0", "-d", "0.2")


def start(lab, *options, prefix=()):
    command = (*prefix, *VMTOP, "check", *QUICK, "--format", "json", *options)
    return lab.spawn(*command, stdout=subprocess.PIPE)


def outcome(process):
    found = json.loads(process.communicate(timeout=TIMEOUT_S)[0])
    return process.returncode, found
