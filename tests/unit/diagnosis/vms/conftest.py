"""Fixtures of the tests of failing VMs."""

import pytest

from tests.support.failing_host import FailingHost


@pytest.fixture
def failing(host, monkeypatch):
    return FailingHost(host, monkeypatch)
