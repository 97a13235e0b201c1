"""Installed outside the checkout, as users get it."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import psutil
import pytest

from tests.support import guests
from tests.support.core import Lab, Namespace, run, wait_for
from tests.support.needs import need, skip_or_fail
from tests.support.terminal import Terminal
from tests.support.watch import Watch

CHECKOUT = Path(__file__).parents[2]
PIP = (sys.executable, "-m", "pip", "--quiet")
NOBODY = 65534


@pytest.fixture(scope="module")
def repository():
    """The working tree as a commit, so that changes are tested before they are committed."""
    need("git")
    if not (CHECKOUT / ".git").exists():
        skip_or_fail("needs a git checkout")
    with Lab() as lab:
        names = run(
            "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT
        )
        for name in filter(None, names.split("\0")):
            if os.path.lexists(CHECKOUT / name):
                (lab.directory / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(CHECKOUT / name, lab.directory / name, follow_symlinks=False)
        identity = ("-c", "user.name=test", "-c", "user.email=test@localhost")
        for command in (("init",), ("add", "."), (*identity, "commit", "-m", "Snapshot")):
            run("git", *command, cwd=lab.directory)
        yield lab.directory


@pytest.fixture(scope="module")
def wheel(repository):
    run(sys.executable, "-m", "build", repository)  # By way of an sdist.
    return next(repository.glob("dist/*.whl"))


def test_the_wheel_holds_every_module_inside_one_package(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    source = CHECKOUT / "src"
    modules = {
        str(Path(directory, name).relative_to(source))
        for directory, _, files in os.walk(source / "vmtop", followlinks=True)
        for name in files
        if name.endswith(".py")
    }
    assert {name for name in names if name.endswith(".py")} == modules


@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_install_shows_the_labs_vms(lab, repository, wheel, origin):
    guests.rom_guest(lab, "lab-guest", accel="tcg")
    venv = lab.directory / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    source = wheel if origin == "wheel" else f"git+file://{repository}"
    run(*PIP, "--python", venv / "bin/python", "install", source)
    terminal = Terminal(lab, venv / "bin/vmtop")
    assert "running" in terminal.until(lambda text: "lab-guest" in text and "running" in text)


@pytest.fixture
def user(lab, wheel):
    """Returns the command for a per-user install of `nobody`, who may use sudo with a password
    only inside a mount namespace of ours."""
    need("root", "sudo", "setpriv", "openssl", "/usr/bin/python3")
    lab.directory.chmod(0o755)
    home = lab.directory / "home"
    home.mkdir()
    environment = os.environ | {"PYTHONUSERBASE": str(home / ".local")}
    install = ("install", "--user", "--break-system-packages", "--ignore-installed", "--no-compile")
    run(*PIP, "--python", "/usr/bin/python3", *install, wheel, env=environment)
    run("chown", "-R", NOBODY, home)
    mounts, sudoers, shadow = Namespace(lab, "mount"), lab.path("-sudoers"), lab.path("-shadow")
    sudoers.write_text(
        "Defaults use_pty, !lecture, !fqdn, timestamp_timeout=0\nnobody ALL=(ALL) ALL\n"
    )
    sudoers.chmod(0o440)
    hashed = run("openssl", "passwd", "-6", "sesame").strip()
    shadow.write_text(f"nobody:{hashed}:19000:0:99999:7:::\nroot:*:19000:0:99999:7:::\n")
    mounts.run("mount", "--bind", sudoers, "/etc/sudoers")
    mounts.run("mount", "--bind", shadow, "/etc/shadow")
    mounts.run("mount", "-t", "tmpfs", "none", "/run")
    become = ("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups")
    return (*mounts.prefix, *become, "env", f"HOME={home}", home / ".local/bin/vmtop")


def test_without_root_it_shows_what_it_can_and_says_what_is_missing(lab, user):
    guests.rom_guest(lab, "roots,debug-threads=on", "spin", accel="tcg")
    frame = Watch(lab, vmtop=user).until(lambda frame: frame.vm("roots")["cpu_pct"] > 0)
    assert frame.vm("roots")["steal_pct"] is not None
    assert (frame.vm("roots")["ios_per_s"], bool(frame["disks"])) == (None, True)
    for name in ("ftrace", "qmp"):
        assert (frame.source(name)["status"], frame.source(name)["fix"]) == (
            "denied",
            "vmtop --sudo",
        )


def test_sudo_raises_only_the_agent(lab, user):
    guests.rom_guest(lab, "roots", accel="tcg")
    terminal = Terminal(lab, *user, "--sudo", size=(120, 40))
    terminal.until("password for nobody")
    terminal.type("sesame\n")
    terminal.until("Every source answers")
    (agent,) = [
        process
        for process in psutil.process_iter(["cmdline"])
        if "agent" in (process.info["cmdline"] or ())
        and str(lab.directory) in " ".join(process.info["cmdline"])
        and process.name() != "sudo"
    ]
    assert (psutil.Process(terminal.process.pid).uids().effective, agent.uids().effective) == (
        NOBODY,
        0,
    )
    terminal.type("/no-such-row\r")  # Every key must reach vmtop, and none sudo.
    terminal.until('Nothing matches "no-such-row"')
    terminal.type("q")
    assert terminal.wait() == 0
    assert terminal.modes() == terminal.modes_before
    wait_for(lambda: not agent.is_running() or agent.status() == "zombie", "the agent to end")
    assert not [path for path in (lab.directory / "home").rglob("*") if path.lstat().st_uid == 0]


def test_a_refusal_by_sudo_is_one_line(user):
    done = subprocess.run(
        [*user, "dump", "--sudo"],
        capture_output=True,
        text=True,
        start_new_session=True,
        stdin=subprocess.DEVNULL,
    )
    assert done.returncode == 1
    assert done.stderr == "vmtop: the agent did not start: sudo: a password is required\n"
