"""Fixtures of the diagnosis tests."""

import pytest

from tests.support.stepped_host import SteppedHost


@pytest.fixture
def stepped(host, monkeypatch):
    return SteppedHost(host, monkeypatch)
