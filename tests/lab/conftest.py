"""Fixtures of the lab tier."""

import pytest

from tests.support.needs import need
from tests.support.watch import Tracer


@pytest.fixture(params=["bpf", "ftrace"])
def tracer(request):
    """Each way of tracing: its name, and the options that choose it."""
    need("bcc" if request.param == "bpf" else "root")
    return Tracer(request.param, () if request.param == "bpf" else ("--no-bpf",))
