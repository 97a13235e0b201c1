"""The host's CPU shares, from counters that the kernel does not keep monotonic."""

import itertools

import psutil
import pytest

from tests.support.samples import last_frame, sample
from vmtop.collectors.host.collector import HostCollector

pytestmark = pytest.mark.filterwarnings("ignore:.*memory stats")  # The made-up meminfo is short.
STEADY = {"user": 80, "idle": 680, "iowait": 40, "steal": 0}  # Ticks a second, of 8 CPUs.


@pytest.fixture
def rows(host, monkeypatch):
    """Takes what is added to the steady counters in each second, and gives each second's row."""
    monkeypatch.setattr(psutil, "PROCFS_PATH", host.fs.proc)

    def run(*offsets):
        collector, samples = HostCollector(host.fs), []
        for tick, offset in enumerate(({}, *offsets), 1):
            user, idle, iowait, steal = (
                10**6 + tick * rate + offset.get(name, 0) for name, rate in STEADY.items()
            )
            names = ["cpu ", *(f"cpu{n}" for n in range(offset.get("cpus", 8)))]
            line = f"{user} 0 0 {idle} {iowait} 0 0 {steal} 0 0"
            host.write("proc/stat", "".join(f"{name} {line}\n" for name in names))
            samples.append(sample(tick, host=collector.read().data))
        return [last_frame(*pair).system[0] for pair in itertools.pairwise(samples)]

    return run


@pytest.mark.parametrize("counter", ["idle", "iowait"])
@pytest.mark.parametrize("ticks", [600, 5000])
def test_idle_time_that_steps_back_gives_no_spike(rows, counter, ticks):
    found = rows({}, *[{counter: -ticks}] * 3)
    assert [found[place].cpu_pct for place in (0, 1, 3)] == [10, None, 10]


def test_idle_time_that_comes_back_gives_no_dip(rows):
    assert [row.cpu_pct for row in rows({"idle": -5000}, {}, {})] == [None, None, 10]


@pytest.mark.parametrize("ticks", [3000, -3000])
def test_time_that_moves_between_idle_and_iowait_leaves_the_busy_share_alone(rows, ticks):
    (row,) = rows({"idle": ticks, "iowait": -ticks})
    assert (row.cpu_pct, row.iowait_pct) == (10, None)


@pytest.mark.parametrize("ticks", [-5000, 10**9])
def test_steal_that_jumps_is_unknown_and_spoils_nothing_else(rows, ticks):
    (row,) = rows({"steal": ticks})
    assert (row.cpu_pct, row.iowait_pct, row.steal_pct) == (10, 5, None)


def test_the_shares_are_unknown_while_a_cpu_comes_online(rows):
    plugged = {"cpus": 9, "idle": 10**5}
    assert [row.cpu_pct for row in rows(plugged, plugged)] == [None, 10]
