"""Fixtures of the host tier."""

import pytest

from tests.support.core import Lab
from tests.support.hypervisor.host import Hypervisor


@pytest.fixture(scope="module")
def hypervisor(request):
    """A fresh nested host for each module. Nothing in it needs cleaning up."""
    with Lab() as lab:
        host = Hypervisor(lab, request.config.getoption("--save-fixtures"))
        if getattr(request.module, "RELAXED_LIMITS", False):
            host.relax_limits()
        yield host
