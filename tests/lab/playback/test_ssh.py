"""One host, through a real sshd."""

import json
import re
import subprocess

import pytest

from tests.support.core import VMTOP, Namespace, run, vmtop
from tests.support.needs import need
from tests.support.ssh import Ssh
from tests.support.terminal import Terminal
from vmtop.playback.agent_link import AgentLink
from vmtop.playback.launchers import Password, SshLauncher
from vmtop.sample.wire.protocol import Settings

QUICK = ("--trace-budget", "0", "-d", "0.2")


def dump(ssh, *arguments):
    return vmtop(
        "dump",
        "vms",
        "-n",
        1,
        "--format",
        "json",
        *QUICK,
        *arguments,
        env=ssh.env,
        stdin=subprocess.DEVNULL,
    )


def test_it_prompts_first_draws_here_and_shows_a_drop_as_a_gap(lab, host):
    host.qemu(10, "far-away")
    (ssh := Ssh(lab, "sesame")).add("hv", agent='echo "Welcome"; exec {vmtop} "$@"')
    terminal = Terminal(lab, *VMTOP, "--host", "hv", "--root", host.root, *QUICK, env=ssh.env)
    terminal.until("passphrase")
    terminal.type("sesame\r")
    terminal.until(lambda text: "far-away" in text and "hv-9" in text and "own CPU" in text)
    run("ssh-keygen", "-q", "-p", "-P", "sesame", "-N", "", "-f", ssh.directory / "key")
    mend = ssh.drop(terminal.process, "hv")
    terminal.until(lambda text: "STALE" in text and "lost the connection to hv" in text)
    terminal.until("cannot reach hv")
    host.qemu(20, "meanwhile")
    mend()
    terminal.until(lambda text: "meanwhile" in text and "LIVE" in text)
    terminal.type("8")
    terminal.until("No samples for")
    terminal.type("q")
    assert terminal.wait() == 0
    assert terminal.modes() == terminal.modes_before


@pytest.mark.parametrize(
    ("agent", "words"),
    [
        (None, "hv has no vmtop: install it there, or `make bundle` and `scp dist/vmtop hv:`"),
        ("echo vmtop stream 2; cat", "hv: its vmtop speaks a later protocol; upgrade this one"),
        ("echo oops >&2; exit 1", "hv: the agent did not start: oops"),
    ],
)
def test_what_is_wrong_there_is_one_line(lab, agent, words):
    (ssh := Ssh(lab)).add("hv", agent=agent)
    done = dump(ssh, "--host", "hv")
    assert (done.returncode, done.stderr) == (1, f"vmtop: {words}\n")


def test_an_agent_ignores_the_settings_of_a_later_viewer(lab, host):
    later = r"""exec {vmtop} agent --settings "$(echo "$3" | sed 's/^./&"novelty":1,/')" """
    (ssh := Ssh(lab)).add("hv", agent=later)
    assert json.loads(dump(ssh, "--host", "hv", "--root", host.root).stdout)["host"] == "hv-9"


def test_a_host_behind_a_jump_host(lab, host):
    (ssh := Ssh(lab)).add_behind(lab, "hv", jump="bastion")
    assert json.loads(dump(ssh, "--host", "hv", "--root", host.root).stdout)["host"] == "hv-9"


def test_sudo_there_asks_for_its_password_here(lab, host):
    need("sudo", "openssl")
    ssh, mounts = Ssh(lab), Namespace(lab, "mount")
    secret = run("openssl", "passwd", "-6", "sesame").strip()
    for name, text in (
        ("passwd", run("cat", "/etc/passwd") + "oncall:x:4711:4711::/:/bin/sh\n"),
        ("shadow", f"root:*:1::::::\noncall:{secret}:1::::::\n"),
        ("sudoers", "Defaults !fqdn, !lecture\noncall ALL=(ALL) ALL\n"),
    ):
        (file := lab.path(name)).write_text(text)
        file.chmod(0o440 if name == "sudoers" else 0o644)
        mounts.run("mount", "--bind", file, f"/etc/{name}")
    mounts.run("sh", "-c", "mount -t tmpfs none /run; mkdir /run/sshd")
    ssh.add("hv", mounts.prefix, f'id -u > {lab.directory}/uid; exec {{vmtop}} "$@"', "oncall")
    assert "sudo needs a password" in dump(ssh, "--host", "hv", "--sudo").stderr
    options = ("--host", "hv", "--sudo", "--root", host.root, *QUICK)
    terminal = Terminal(lab, *VMTOP, *options, env=ssh.env)
    terminal.until("[sudo] password on hv:")
    terminal.type("sesame\r")
    terminal.until(lambda text: re.search("hv-9 .*LIVE", text))
    assert (lab.directory / "uid").read_text() == "0\n"
    assert b"sesame" not in terminal.output


def test_a_mistyped_password_goes_to_no_second_host(lab, host, monkeypatch):
    ssh, heard = Ssh(lab), lab.path("-heard")
    sudo = f"""case $1$2 in -n-l) exit 1;; -n*) shift; exec "$@";; esac
read word; echo $word >> {heard}; test $word = right"""
    for name in "ab":
        (path := ssh.add(name) / "sudo").write_text(f"#!/bin/sh\n{sudo}\n")
        path.chmod(0o755)
    typed, password, failures = iter(("wrong", "right")), Password(), []
    monkeypatch.setenv("PATH", ssh.env["PATH"])
    monkeypatch.setattr("os.isatty", lambda _: True)
    monkeypatch.setattr("getpass.getpass", lambda _: next(typed))
    for name in "aba":
        with AgentLink(Settings(root=str(host.root)), SshLauncher(name, password)) as link:
            failures.append(bool(link.try_connect()))
    assert failures == [True, False, False]
    assert heard.read_text().split() == ["wrong", "right", "right"]
