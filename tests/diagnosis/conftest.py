import pytest

from tests.diagnosis.stepped import SteppedHost


@pytest.fixture
def stepped(host, monkeypatch):
    return SteppedHost(host, monkeypatch)
