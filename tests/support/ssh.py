"""Real sshds. The client starts each through a pipe, so none listens outside a namespace."""

import os
import shlex
import shutil

import psutil

from tests.support.core import VMTOP, Namespace, run, wait_for
from tests.support.needs import need

_SSHD = """HostKey {0}/host-key
AuthorizedKeysFile {0}/key.pub
StrictModes no
UsePAM no
PermitRootLogin yes
LogLevel QUIET
"""


def _script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


class Ssh:
    """The PATH in `env` has an ssh wrapper that reads the test's config, not the user's."""

    def __init__(self, lab, passphrase=""):
        need("root", "ssh", "sshd")
        os.makedirs("/run/sshd", exist_ok=True)
        lab.directory.chmod(0o755)
        self.directory = top = lab.path("-ssh")
        _script(top / "client/ssh", f'exec {shutil.which("ssh")} -F {top}/config "$@"')
        for name, secret in (("host-key", ""), ("key", passphrase)):
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", secret, "-f", top / name)
        (top / "known").write_text(f"* {(top / 'host-key.pub').read_text()}")
        (top / "sshd").write_text(_SSHD.format(top))
        (top / "config").write_text(
            f"IdentityFile {top}/key\nIdentityAgent none\nUserKnownHostsFile {top}/known\n"
        )
        self.env = {"PATH": f"{top}/client:{os.environ['PATH']}", "LANG": "C.UTF-8"}
        self.env |= {"TERM": "xterm-256color", "HOME": str(lab.directory)}

    def add(self, name, prefix=(), agent='exec {vmtop} "$@"', user="root"):
        """`agent` is the shell script installed as vmtop on that host, or None for no vmtop."""
        directory = self.directory / name
        sshd = map(str, (*prefix, *self._sshd(name), "-i"))
        _script(directory / "sshd", f"exec {shlex.join(sshd)}")
        if agent:
            _script(directory / "vmtop", agent.format(vmtop=shlex.join(VMTOP)))
        with open(self.directory / "config", "a") as config:
            config.write(f"Host {name}\nUser {user}\nProxyCommand {directory}/sshd\n")
        return directory

    def add_behind(self, lab, name, jump):
        """A host that only the jump host can reach."""
        inside = Namespace(lab, "net")
        inside.run("ip", "link", "set", "lo", "up")
        self.add(jump, inside.prefix, agent=None)
        _script(self.directory / name / "vmtop", f'exec {shlex.join(VMTOP)} "$@"')
        options = ("-oListenAddress=127.0.0.1", "-oPidFile=none")
        lab.spawn(*inside.prefix, *self._sshd(name), "-D", *options)
        wait_for(lambda: inside.run("ss", "--no-header", "--listening", "--tcp"), "sshd")
        with open(self.directory / "config", "a") as config:
            config.write(f"Host {name}\nHostName 127.0.0.1\nProxyJump {jump}\n")

    def _sshd(self, name):
        """A home of its own keeps the login shell from running the user's startup files. Tests kill
        logins, and a startup file that is killed can leave a lock on which later logins wait."""
        home = self.directory / name
        variables = f"-oSetEnv=PATH={home}:/usr/bin:/bin HOME={home}"
        return shutil.which("sshd"), "-f", f"{self.directory}/sshd", variables

    def drop(self, viewer, name):
        """Cut the connection, and refuse new ones until the returned function is called."""
        sshd = self.directory / name / "sshd"
        sshd.rename(away := sshd.with_name("away"))
        for client in psutil.Process(viewer.pid).children():
            if name in client.cmdline():
                for process in client.children(recursive=True):
                    if process.name().startswith("sshd"):
                        process.kill()
        return lambda: away.rename(sshd)
