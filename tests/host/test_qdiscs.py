"""A tap's qdiscs, against `tc -s`."""

import json
import shutil

import pytest

from tests.support import overlay, saved_hosts
from tests.support.core import VMTOP
from tests.support.watch import Watch, agree


@pytest.mark.parametrize(
    ("qdisc", "by_design"), [("pfifo limit 0", False), ("tbf rate 8kbit burst 2k limit 4k", True)]
)
def test_a_nic_shows_the_drops_of_its_qdisc(lab, request, qdisc, by_design):
    host = overlay.Host(lab, kinds=("pid", "mount"))
    host.ip("link add br0 up type bridge")
    host.talker("sender", "tap1", "52:54:00:00:00:02", hz=100)
    host.talker("web", "tap0", "52:54:00:00:00:01", hz=19)
    host.run("tc", "qdisc", "replace", "dev", "tap0", "root", *qdisc.split())
    watch = Watch(lab, "--no-bpf", "--trace-budget", "0", prefix=host.prefix)

    def drops():
        return json.loads(host.run("tc", "-json", "-s", "qdisc", "show", "dev", "tap0"))[0]["drops"]

    agree(watch, drops, lambda frame: frame.row("vm_nics", vm="web")["drops_per_s"])
    frame = watch.until(lambda f: f.row("vm_nics", vm="web")["qdisc_drops_per_s"] > 50)
    nic = frame.row("vm_nics", vm="web")
    assert nic["limit_drops_per_s"] == nic["qdisc_drops_per_s"] * by_design
    assert (nic["backlog_packets"] > 0) == by_design
    host.run(*VMTOP, "record", file := lab.path(".vmtop"), "-n", 8, "--no-bpf", "--trace-budget", 0)
    if request.config.getoption("--save-fixtures"):
        shutil.copyfile(file, saved_hosts.FIXTURES / f"qdisc-{qdisc.split()[0]}.vmtop")
