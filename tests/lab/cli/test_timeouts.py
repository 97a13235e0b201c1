"""A host that hangs, through a real ssh."""

import json

import psutil
import pytest

from tests.support.core import VMTOP, wait_for
from tests.support.samples import steady_host, stream_of
from tests.support.ssh import Ssh
from tests.support.terminal import Terminal
from vmtop.cli import live
from vmtop.cli.commands import check
from vmtop.cli.main import main
from vmtop.cli.parser import parse_arguments
from vmtop.playback.agent_link import AgentLink
from vmtop.sample.wire import protocol
from vmtop.sample.wire.tree import Flattener


def impatient_link(settings, launcher, may_ask, timeouts):
    """Only the wait that is meant to fail is short. One without a limit stays so."""
    name = {"mute": "start_s", "halting": "silence_s"}.get(launcher.host)
    if name:
        limits = {name: getattr(timeouts, name) / 100, "retry_s": timeouts.retry_s / 100}
        timeouts = timeouts._replace(**limits, typing_s=0)
    return AgentLink(settings, launcher, may_ask, timeouts)


@pytest.fixture
def ssh(lab, monkeypatch):
    """`mute` never answers, and `halting` sends three samples."""
    ssh = Ssh(lab)
    (ssh.add("mute") / "sshd").write_text("#!/bin/sh\nwhile :; do sleep 1; done\n")
    for name, count in (("halting", 3), ("sound", 9)):
        trees = list(map(Flattener(), map(steady_host, range(1, count + 1))))
        (stream := lab.path(".stream")).write_bytes(protocol.GREETING + stream_of(trees))
        ssh.add(name, agent=f"cat {stream}; cat >/dev/null")
    monkeypatch.setenv("PATH", ssh.env["PATH"])
    monkeypatch.setattr(live, "AgentLink", impatient_link)
    yield ssh
    place = str(ssh.directory)

    def left():
        return [p for p in psutil.process_iter(["cmdline"]) if place in str(p.info["cmdline"])]

    wait_for(lambda: not left(), "ssh and its ProxyCommand to end")


def test_check_gives_up_on_a_login_that_hangs(ssh, capfd):
    assert main(["check", "--host", "mute"]) == 3
    assert capfd.readouterr().out.startswith("VMTOP UNKNOWN - the login on mute did not finish")


@pytest.mark.parametrize("command", [["doctor"], ["dump"], ["serve", "--listen", "127.0.0.1:0"]])
def test_other_commands_give_up_too(ssh, capfd, command):
    assert main([*command, "--host", "mute"]) == 1
    assert "the login on mute did not finish" in capfd.readouterr().err


def test_each_host_of_a_fleet_has_its_own_verdict(ssh, capfd):
    arguments = parse_arguments(["check", "--format", "json", "-d", "0.1"])
    arguments.hosts = ["sound", "mute", "halting"]
    assert check.run(arguments) == 3
    hosts = json.loads(capfd.readouterr().out)["hosts"]
    assert hosts["sound"]["status"] == "ok"
    assert "did not finish" in hosts["mute"]["error"]
    assert "halting: the agent sent no sample for" in hosts["halting"]["error"]


def test_a_fleet_is_dumped_without_the_host_that_hangs(ssh, capfd):
    assert main(["dump", "vms", "-n", "1", "--host", "sound", "--host", "mute"]) == 1
    out, err = capfd.readouterr()
    assert ("db-1" in out, "nothing came from mute" in err) == (True, True)


def test_check_does_not_wait_for_ever_at_a_sudo_prompt(lab):
    (path := (ssh := Ssh(lab)).add("hv") / "sudo").write_text("#!/bin/sh\nexit 1\n")
    path.chmod(0o755)
    code = """from vmtop.cli import main, live
from vmtop.playback import deadline, launchers
launchers.interrupted_at = lambda s: deadline.interrupted_at(s - live.START_S + 1)
exit(main.main())"""
    terminal = Terminal(lab, VMTOP[0], "-c", code, "check", "--host", "hv", "--sudo", env=ssh.env)
    terminal.until("[sudo] password on hv:")
    assert terminal.wait() == 3
    assert terminal.modes() == terminal.modes_before
