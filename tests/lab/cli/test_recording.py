"""The recorder's unit file and asciicasts, checked by systemd and asciinema."""

import re
import subprocess
from pathlib import Path

from tests.support.core import VMTOP, run
from tests.support.needs import need
from tests.support.samples import incident, record
from tests.support.terminal import Terminal
from vmtop.cli.parser import parse_arguments


def test_the_unit_file_is_sound():
    need("systemd-analyze")
    unit = Path(__file__).parents[3] / "contrib/vmtop-record.service"
    (command,) = re.findall(r"(?m)^ExecStart=(.*)", unit.read_text())
    assert dict(parse_arguments(command.split()[2:]).keep).keys() == {"size_bytes", "age_s"}
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_asciinema_plays_a_cast(lab, tmp_path):
    need("asciinema")
    record(tmp_path / "a", incident(range(1, 25)))
    run(*VMTOP, "cast", tmp_path / "a", "-o", tmp_path / "a.cast", "--size", "80x24")
    assert '"m", "web-2 ended"' in (tmp_path / "a.cast").read_text()
    terminal = Terminal(lab, "asciinema", "play", "--speed", "50", tmp_path / "a.cast")
    assert terminal.wait() == 0
    assert re.search(r"(?s)08:00:24 UTC.*db-1 +running", terminal.text)
