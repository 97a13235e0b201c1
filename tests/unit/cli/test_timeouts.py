"""Time limits for remote hosts."""

from vmtop.cli import watching


def test_the_limits_add_up_to_less_than_30_s():
    assert watching.START_S + watching.RETRY_S < 30
