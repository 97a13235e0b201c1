"""`vmtop service`: runs the flight recorder under systemd."""

import os
import re
import shutil
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from vmtop.cli.output import print_message, write
from vmtop.errors import VmtopError

SUMMARY = "turn the flight recorder on or off, as a systemd service"
NAME = "vmtop-record.service"
UNITS = Path("/etc/systemd/system")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "action",
        type=str.lower,
        choices=("on", "off", "print"),
        help="start it now and at every boot, stop it, or only print its unit",
    )


def _unit() -> str:
    """It names this very vmtop, which may not be on systemd's PATH."""
    program = shutil.which(sys.argv[0])
    words = [os.path.abspath(program)] if program else [sys.executable, "-P", "-m", "vmtop"]
    quoted = (
        '"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", word).replace("%", "%%")) for word in words
    )
    template = Path(__file__).parents[1].joinpath(NAME).read_text()
    return template.replace("/usr/bin/env vmtop", " ".join(quoted))


def _systemctl(*arguments: str) -> None:
    if shutil.which("systemctl") is None:
        raise VmtopError(
            "this host has no systemd; run `vmtop service print` for the command to start"
        )
    done = subprocess.run(
        ["systemctl", *arguments], capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise VmtopError(f"systemctl {arguments[0]} failed: {' '.join(done.stderr.split())}")


def run(arguments: Namespace) -> int:
    if arguments.action == "print":
        write(_unit())
    elif arguments.action == "off":
        _systemctl("disable", "--now", NAME)
        print_message("the flight recorder is off; its files stay in /var/lib/vmtop")
    else:
        _systemctl("--version")
        _install(UNITS / NAME)
        _systemctl("daemon-reload")
        _systemctl("enable", "--now", NAME)
        print_message("the flight recorder is on; in vmtop, b goes back into its history")
    return 0


def _install(path: Path) -> None:
    try:
        with path.open("x") as file:
            file.write(_unit())
    except FileExistsError:
        print_message(f"{path} exists, and stays as it is")
    except OSError as error:
        raise VmtopError(f"cannot write {path}: {error.strerror}; this needs root") from error
