"""Settings and fixtures for both test tiers."""

import os
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support", "tests.support.fuzz")

from tests.support.core import Lab  # noqa: E402
from tests.support.fake_host import FakeHost  # noqa: E402
from vmtop.diagnosis.mutes import MUTES  # noqa: E402
from vmtop.gc_tuning import tune_gc  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")

os.environ["XDG_CONFIG_HOME"] = "/nonexistent"  # The user's own config would change the results.

# A background job or nohup ignores these, and so would every process that a test sends them to.
for number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def pytest_addoption(parser):
    parser.addoption(
        "--save-fixtures",
        action="store_true",
        help="rewrite the saved hosts and screens in tests/fixtures/",
    )


def pytest_collection_finish():
    tune_gc()


@pytest.fixture(autouse=True)
def _clean_up():
    yield
    MUTES.clear()
    if support := sys.modules.get("tests.support.dashboard"):
        support.close_dashboards()


@pytest.fixture
def lab():
    with Lab() as lab:
        yield lab


@pytest.fixture
def host(tmp_path):
    return FakeHost(tmp_path / "host")
