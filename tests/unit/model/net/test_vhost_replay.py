"""A real guest on vhost-net behind a rate limit, as the host tier recorded it."""

import json

import pytest

from tests.support.saved_hosts import FIXTURES, amount_of, frames


def test_the_wait_and_the_drops_are_the_same_share_of_what_the_tools_counted():
    """The load is steady, and the tools' totals also cover the start of the agent."""
    totals, file = json.loads((FIXTURES / "vhost.json").read_text()), FIXTURES / "vhost.vmtop"
    drops = amount_of(file, "vm_nics", "limit_drops_per_s") / totals["drops"]
    wait = amount_of(file, "paths", "vhost_wait_pct") * 1e7 / totals["wait_ns"]
    assert 0.3 < drops <= 1
    assert wait == pytest.approx(drops, rel=0.2)


def test_a_rate_limit_that_drops_is_no_finding():
    assert not any(frame.rows("findings", kind="net-drops") for frame in frames("vhost"))
