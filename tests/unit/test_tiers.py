"""The guard that keeps requirements out of the unit tier."""

import pytest

from tests.support.needs import need


def test_a_unit_test_cannot_need_even_what_the_machine_has():
    with pytest.raises(pytest.fail.Exception, match="Move it to tests/lab"):
        need("sh")
