"""`check` in real namespaces that hide VMs from it."""

import pytest

from tests.support.core import Namespace
from tests.support.live_check import outcome, start
from tests.support.needs import need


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
