"""The bar of the commands that read a whole recording."""

import re
import sys

import pytest

from tests.support.samples import incident, record
from tests.support.terminal import Terminal

# vmtop on a recording that takes for ever from its 21st sample on.
_STUCK = """
import sys, threading
from vmtop.cli import main, progress
from vmtop.diagnosis import findings

def diagnose(state, time_us, frame, real=findings.diagnose):
    if frame.sample.seq > 20:
        print("stuck", file=open("state", "w"), flush=True)
        threading.Event().wait()
    return real(state, time_us, frame)

findings.diagnose, progress.DELAY_S = diagnose, 0
sys.exit(main.main())
"""


@pytest.fixture
def start(lab, tmp_path):
    record(tmp_path / "a.vmtop", incident(range(1, 82)))

    def start(command, **popen):
        return Terminal(lab, sys.executable, "-c", _STUCK, *command.split(), cwd=tmp_path, **popen)

    return start


@pytest.mark.parametrize(
    "command",
    [
        "report a.vmtop -o out.md",
        "cut a.vmtop -o out.vmtop",
        "cast a.vmtop -o out.cast",
        "diff a.vmtop",
        "check --from a.vmtop",
        "dump vms --from a.vmtop",
    ],
)
def test_it_shows_the_share_and_ctrl_c_leaves_nothing(start, tmp_path, command):
    with open(tmp_path / "printed", "w") as printed:
        terminal = start(command, stdout=printed)
    terminal.until(lambda _: (tmp_path / "state").exists())
    terminal.until(lambda text: re.search(r"Reading the recording.* 2[3-6]%", text))
    terminal.type("\x03")
    assert terminal.wait() == 130
    assert "Reading" not in terminal.text
    assert b"Traceback" not in terminal.output
    assert not terminal.screen.cursor.hidden
    assert {path.name for path in tmp_path.iterdir()} == {"a.vmtop", "printed", "state"}


def test_it_does_not_mix_with_tables_on_the_terminal(start, tmp_path):
    terminal = start("dump vms --from a.vmtop")
    terminal.until(lambda _: (tmp_path / "state").exists())
    terminal.type("\x03")
    assert terminal.wait() == 130
    assert b"db-1" in terminal.output
    assert b"Reading" not in terminal.output
