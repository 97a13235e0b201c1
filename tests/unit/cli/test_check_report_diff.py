"""check, report and diff."""

import json
import re

import pytest

from tests.support.core import vmtop
from tests.support.judge import RECORDINGS

NEIGHBOUR = RECORDINGS / "a-vm-saturates-a-store.running.vmtop"
THROTTLED = RECORDINGS / "a-qemu-limit-holds-a-vm.running.vmtop"
HEALTHY = RECORDINGS / "idle-guests.running.vmtop"


@pytest.mark.parametrize(
    ("path", "code", "opening"),
    [
        (HEALTHY, 0, "OK - no trouble found"),
        (THROTTLED, 1, "WARNING - search waits"),
        (NEIGHBOUR, 2, "CRITICAL - db-1 waits"),
        ("/no/such/file", 3, "UNKNOWN - "),
    ],
)
def test_check_exits_as_a_nagios_plugin_does(path, code, opening):
    done = vmtop("check", "--from", path)
    assert (done.returncode, done.stdout.startswith(f"VMTOP {opening}")) == (code, True)
    done = vmtop("check", "--from", path, "--format", "json")
    assert (done.returncode, json.loads(done.stdout)["status"]) == (
        code,
        opening.split()[0].lower(),
    )


def test_a_mistake_in_the_options_of_check_is_unknown_and_not_critical():
    assert vmtop("check", "-d", "soon").returncode == 3


@pytest.mark.parametrize("name", ["a.html", "a.md"])
def test_a_report_tells_the_finding_with_its_evidence(tmp_path, name):
    assert vmtop("report", NEIGHBOUR, "-o", tmp_path / name).returncode == 0
    text = (tmp_path / name).read_text()
    assert re.search(r"db-1 waits .* backup-3 sends .*of its requests", text, re.S)
    assert not re.search(r"(src|href)=.(?!#|data:)|url\((?!#)|<script", text)
    assert (tmp_path / name).stat().st_mode & 0o777 == 0o600
    assert "exists" in vmtop("report", NEIGHBOUR, "-o", tmp_path / name).stderr


def test_diff_puts_the_configuration_beside_the_figures_that_it_moved():
    done = vmtop("diff", THROTTLED, "--before", "+0s..+4s", "--format", "json")
    changes = json.loads(done.stdout)
    assert [change["table"] for change in changes["configuration"]] == ["findings", "io_limits"]
    assert (changes["figures"][0]["name"], changes["figures"][0]["field"]) == ("search", "await_ms")


def test_a_recording_does_not_differ_from_itself():
    assert vmtop("diff", NEIGHBOUR, NEIGHBOUR).stdout.count(": no change") == 2
