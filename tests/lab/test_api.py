"""`vmtop.watch` on another host, through a real sshd."""

import psutil
import pytest

import vmtop
from tests.support.ssh import Ssh


@pytest.fixture
def ssh(lab, monkeypatch):
    ssh = Ssh(lab)
    monkeypatch.setenv("PATH", ssh.env["PATH"])
    return ssh


@pytest.mark.parametrize("sudo", [False, True])
def test_it_watches_through_ssh_and_leaves_no_process(ssh, host, sudo, capfd):
    host.qemu(10, "far-away")
    calls, script = ssh.directory / "sudo-calls", ssh.add("hv") / "sudo"
    script.write_text(f'#!/bin/sh\necho >> {calls}\ntest "$2" = -l && exit\nshift; exec "$@"\n')
    script.chmod(0o755)
    before = set(psutil.Process().children())
    with vmtop.watch("hv", sudo=sudo, root=host.root, interval_s=0.2) as frames:
        frame = next(frames)
    assert (frame.host, [vm["name"] for vm in frame.tables["vms"]]) == ("hv-9", ["far-away"])
    assert calls.exists() == sudo
    assert set(psutil.Process().children()) <= before
    assert capfd.readouterr() == ("", "")


def test_a_sudo_that_needs_a_password_is_an_error_and_no_prompt(ssh, monkeypatch):
    (script := ssh.add("hv") / "sudo").write_text("#!/bin/sh\nexit 1\n")
    script.chmod(0o755)
    monkeypatch.setattr("os.isatty", lambda _: True)
    refused = pytest.raises(vmtop.VmtopError, match="hv: sudo needs a password")
    with refused, vmtop.watch("hv", sudo=True):
        pass
