"""What the host tier's tracers printed, on AMD and on arm64.

amd-5.10 is the same script's output on Debian 11: Linux 5.10, perf 5.10 and trace-cmd 2.9.
"""

import pytest

from tests.support import trace_tools
from tests.support.saved_hosts import FIXTURES


def saved(machine):
    return trace_tools.unpack(FIXTURES / f"traces-{machine}.json.gz")


@pytest.mark.parametrize("machine", ["amd", "amd-5.10", "arm64"])
@pytest.mark.parametrize("check", trace_tools.CHECKS)
def test_the_kernels_tracers(tmp_path, machine, check):
    check(tmp_path, saved(machine))


def test_qemus_own_log_and_libvirts(tmp_path):
    trace_tools.check_qemu_logs(tmp_path, saved("qemu"))
