import pytest

from tests.support.fuzz.targets import TARGETS, try_seed


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.__name__)
def test_nothing_breaks_it(target):
    for seed in range(TARGETS[target]):
        try_seed(target, seed)
