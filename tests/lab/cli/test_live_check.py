"""`check` in real namespaces that hide VMs from it."""

import json
import subprocess

import pytest

from tests.support.core import TIMEOUT_S, VMTOP, Namespace
from tests.support.needs import need

QUICK = ("--trace-budget", "0", "-d", "0.2")


def start(lab, *options, prefix=()):
    command = (*prefix, *VMTOP, "check", *QUICK, "--format", "json", *options)
    return lab.spawn(*command, stdout=subprocess.PIPE)


def outcome(process):
    found = json.loads(process.communicate(timeout=TIMEOUT_S)[0])
    return process.returncode, found


def test_a_pid_namespace_without_vms_is_unknown(lab):
    need("root", "unshare")
    code, found = outcome(start(lab, "-n", 1, prefix=Namespace(lab, "pid", "mount").prefix))
    assert (code, "pid namespace hides" in found["error"]) == (3, True)


@pytest.mark.parametrize("hidepid", [1, 2])
def test_hidepid_is_unknown(lab, hidepid):
    need("root", "unshare", "setpriv")
    mounts = Namespace(lab, "mount")
    mounts.run("mount", "-t", "proc", "-o", f"hidepid={hidepid},gid=4711", "proc", "/proc")
    prefix = (*mounts.prefix, "setpriv", "--bounding-set=-sys_ptrace")
    code, found = outcome(start(lab, "-n", 1, prefix=prefix))
    assert (code, "vms partial: /proc hides" in found["error"]) == (3, True)
