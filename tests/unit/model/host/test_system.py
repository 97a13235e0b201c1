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


def arc_rows(host, monkeypatch, *readings):
    monkeypatch.setattr(psutil, "PROCFS_PATH", host.fs.proc)
    collector, samples = HostCollector(host.fs), []
    for tick, values in enumerate(readings, 1):
        lines = "".join(f"{name:32}4    {value}\n" for name, value in values.items())
        host.write("proc/spl/kstat/zfs/arcstats", f"9 1 0x01 147\nname type data\n{lines}")
        samples.append(sample(tick, host=collector.read().data))
    return last_frame(*samples).system[0]


def test_the_arc_above_its_minimum_is_not_used_memory(host, monkeypatch):
    sizes = {"l2_size": 7, "c": 5 << 20, "c_min": 1 << 20, "c_max": 6 << 20, "size": 4 << 20}
    before, after = {"hits": 10, "iohits": 0, "misses": 5}, {"hits": 100, "iohits": 4, "misses": 11}
    row = arc_rows(host, monkeypatch, before | sizes, after | sizes)
    assert (row.arc_bytes, row.arc_target_bytes, row.arc_max_bytes) == (4 << 20, 5 << 20, 6 << 20)
    assert row.memory_used_bytes == (8 - 2 - 3) << 20
    assert (row.arc_reads_per_s, row.arc_hit_pct) == (100, 90)


def test_an_idle_arc_below_its_minimum(host, monkeypatch):
    values = {"hits": 1, "misses": 1, "c_min": 1 << 20, "size": 4096}
    row = arc_rows(host, monkeypatch, values, values)
    assert (row.memory_used_bytes, row.arc_reads_per_s, row.arc_hit_pct) == (6 << 20, 0, None)


def test_a_host_without_zfs_has_no_arc(rows):
    assert (rows({})[0].arc_bytes, rows({})[0].memory_used_bytes) == (None, 6 << 20)
