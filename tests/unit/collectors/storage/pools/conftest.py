import contextlib

import pytest

from tests.support.pool_host import PoolHost


@pytest.fixture
def pools(host, monkeypatch):
    with contextlib.closing(PoolHost(host, monkeypatch)) as found:
        yield found
