"""Validation of `--host`."""

from tests.support.core import vmtop


def test_a_host_is_never_taken_for_an_option():
    done = vmtop("dump", "--host=-oProxyCommand=false")
    assert (done.returncode, "is not a host" in done.stderr) == (2, True)
