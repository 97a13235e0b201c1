"""Time limits for remote hosts."""

from vmtop.cli import live


def test_the_limits_add_up_to_less_than_30_s():
    assert live.START_S + live.RETRY_S < 30
