"""Fixtures of the tests of the network's rules."""

import pytest

from tests.support.stepped_network import SteppedNetwork


@pytest.fixture
def net():
    return SteppedNetwork()
