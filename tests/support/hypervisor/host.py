"""A fresh nested host with this checkout's vmtop, and ways to run things in it."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.core import run
from tests.support.hypervisor.image import PROJECT, ROOT, SLOW_S, restore
from tests.support.saved_hosts import FIXTURES
from tests.support.watch import Watch

_COMPILE = (
    'mount --bind "$1" "$0/opt/vmtop/src"; chroot "$0" python3 -m compileall -q /opt/vmtop/src'
)
_VIEWER = (sys.executable, "-P", str(Path(__file__).with_name("viewer.py")))
_COPY_FILES = """
import glob, json, os, sys
files = {}
for path in sorted({path for pattern in sys.argv[1:] for path in glob.glob(pattern)}):
    real = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    parts = path.split("/")
    for step in ("/".join(parts[:n]) for n in range(2, len(parts) + 1)):
        if os.path.islink(step):
            parent = os.path.realpath(os.path.dirname(step))
            files[os.path.join(parent, os.path.basename(step))] = {"link": os.readlink(step)}
    if os.path.isdir(path):
        files[os.path.realpath(path)] = {}
    elif os.path.isfile(real) and not os.path.islink(real):
        try:
            files[real] = open(real, errors="surrogateescape", newline="").read()
        except OSError:
            pass
json.dump(files, sys.stdout)
"""


def spare_disk(name):
    """The device of a blank SCSI disk of 2 GiB. `name` is one of image.SPARE_DISKS."""
    return f"/dev/disk/by-id/scsi-0QEMU_QEMU_HARDDISK_{name}"


def _options(tracing):
    """Tracing is off unless a test needs it: an emulated CPU is slow to compile BPF."""
    return ("--host", "hv1", *(() if tracing else ("--trace-budget", "0")))


class Hypervisor:
    """eth0 carries ssh. eth1 and eth2 are spare, and lead nowhere.

    vmtop's agent runs in the host. Its viewer runs outside, at native speed, through `--host`.
    """

    def __init__(self, lab, saves_fixtures=False):
        self.lab, self._saves_fixtures = lab, saves_fixtures
        self.machine = restore(lab)
        lab.spawn(*self.machine.ssh, "-M", "-N")  # Later connections share this one.
        self._environment = os.environ | {"PATH": f"{self._ssh_on_path()}:{os.environ['PATH']}"}
        self.install()

    def _ssh_on_path(self):
        (directory := self.lab.path("-bin")).mkdir()
        real = shlex.join((shutil.which("ssh"), "-F", str(self.machine.ssh_config)))
        (directory / "ssh").write_text(f'#!/bin/sh\nexec {real} "$@"\n')
        (directory / "ssh").chmod(0o755)
        return directory

    def install(self):
        """Copy this checkout's source in, compiled for the host's Python at native speed."""
        copy = self.lab.path("-source")
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(PROJECT / "src/vmtop", copy / "vmtop", ignore=ignored)
        run("unshare", "--mount", "sh", "-ec", _COMPILE, ROOT, copy)
        archive = subprocess.run(["tar", "-cC", copy, "vmtop"], capture_output=True, check=True)
        self._send(
            "rm -rf /opt/vmtop/src/vmtop; tar --warning=no-timestamp -xC /opt/vmtop/src",
            archive.stdout,
        )
        shutil.rmtree(copy)

    def relax_limits(self):
        """From now on, agents wait longer for their sources."""
        self.write("/usr/local/bin/vmtop", Path(__file__).with_name("relaxed_agent.py").read_text())

    def _send(self, command, data):
        subprocess.run([*self.machine.ssh, command], input=data, check=True, timeout=SLOW_S)

    def write(self, path, content):
        data = content.encode() if isinstance(content, str) else content
        self._send(f"cat >{shlex.quote(str(path))}", data)

    def sh(self, script, timeout_s=SLOW_S):
        """Run a bash script as root, and return its output. It ends at its first failure.

        Start daemons with `systemd-run`, or with their output redirected: ssh waits for it.
        """
        command = f"LANG=C.UTF-8 bash -ec {shlex.quote(script)}"
        return run(*self.machine.ssh, command, stdin=subprocess.DEVNULL, timeout=timeout_s)

    def until(self, script, what):
        """Wait until a script succeeds."""
        loop = (
            f"until ({script}) >/dev/null 2>&1; do ((SECONDS < {SLOW_S})) || exit 1; sleep 1; done"
        )
        self.sh(f": waiting for {shlex.quote(what)}; {loop}", 2 * SLOW_S)

    def vmtop(self, *arguments, tracing=False):
        """Run a command that takes `--host`, and return its output."""
        return run(*_VIEWER, *arguments, *_options(tracing), env=self._environment, timeout=SLOW_S)

    def start_vmtop(self, *arguments, tracing=False):
        """Start a command that takes `--host`, and return its process."""
        return self.lab.spawn(*_VIEWER, *arguments, *_options(tracing), env=self._environment)

    def watch(self, *arguments, tracing=False, interval_s=1, timeout_s=SLOW_S / 2):
        """Start `vmtop dump`. Use the result in a `with` statement, to stop it again."""
        options = {"interval_s": interval_s, "timeout_s": timeout_s, "env": self._environment}
        return Watch(self.lab, *arguments, *_options(tracing), vmtop=_VIEWER, **options)

    def save(self, name, content):
        """With --save-fixtures, replace a file in tests/fixtures/hosts/."""
        if self._saves_fixtures:
            FIXTURES.mkdir(exist_ok=True)
            (FIXTURES / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def record(self, name, *arguments, samples=10, tracing=False):
        """Record the host, and `save` the recording as NAME.vmtop. Returns its temporary path."""
        file = self.lab.path(".vmtop")
        self.vmtop("record", file, "-n", samples, *arguments, tracing=tracing)
        self.save(f"{name}.vmtop", file.read_bytes())
        return file

    def capture(self, name, *patterns):
        """Copy the files, links and directories that match globs, and `save` them as NAME.json.

        The links on the way to a match are copied too. `saved_hosts.unpack` makes a root of them.
        """
        files = json.loads(self.sh(shlex.join(("python3", "-Sc", _COPY_FILES, *patterns))))
        self.save(f"{name}.json", json.dumps(files, indent=0, sort_keys=True) + "\n")
        return files
