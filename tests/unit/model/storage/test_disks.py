import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.samples import SECOND, disk, last_frame, sample
from vmtop.model.tracing.latency import between
from vmtop.sample.core import Reading
from vmtop.sample.disks import Disks
from vmtop.sample.trace import Latencies, bucket_of
from vmtop.sample.vms import Vm, Vms


def row_of(*states):
    ticks = enumerate(states, 1)
    return last_frame(
        *(sample(t, diskstats=Disks({"sda": d} if d else {})) for t, d in ticks)
    ).disks[0]


def test_a_disk_that_completes_nothing_has_no_await():
    row = row_of(disk(in_flight=8), disk(in_flight=8, busy_ms=1000))
    assert (row.reads_per_s, row.read_await_ms, row.in_flight, row.util_pct) == (0, None, 8, 100)


@given(st.integers(0, 2**32 - 1), st.integers(0, 10**6))
def test_a_time_counter_may_wrap_anywhere(start, ms):
    end = (start + ms) % 2**32
    row = row_of(
        disk(read_ms=start, weighted_ms=start), disk(reads=10, read_ms=end, weighted_ms=end)
    )
    assert (row.read_await_ms, row.queue_depth) == pytest.approx((ms / 10, ms / 1000))


@pytest.mark.parametrize(
    "states",
    [
        (disk(reads=900, busy_ms=5000), disk(reads=3, busy_ms=2)),
        (disk(reads=1, write_sectors=900), disk(reads=7000, write_sectors=8)),
        (disk("8:0", reads=1), disk("8:16", reads=10**9)),
        (disk(reads=1), None, disk(reads=10**9)),
    ],
    ids=["reset", "one count falls", "another number", "unplugged"],
)
def test_a_new_device_has_no_rates_for_one_tick(states):
    row = row_of(*states)
    assert (row.reads_per_s, row.read_await_ms, row.util_pct) == (None, None, None)


def test_a_time_that_falls_a_little_is_no_wrap():
    assert row_of(disk(busy_ms=5000), disk(busy_ms=40)).util_pct is None


def test_utilisation_stops_at_100():
    assert row_of(disk(), disk(busy_ms=1040)).util_pct == 100


def test_an_old_kernel_has_unknown_discards():
    old = disk(discards=None, discard_ms=None, flushes=None)
    row = row_of(old, old)
    assert (row.reads_per_s, row.discards_per_s, row.flushes_per_s) == (0, None, None)


def reading(seq, second, reads, status="ok"):
    return Reading(seq, (1000 + second) * SECOND, 0, status, data=Disks({"sda": disk(reads=reads)}))


def test_a_rate_comes_from_two_distinct_readings_and_their_own_times():
    readings = [reading(1, 1, 0), reading(2, 3, 100), reading(2, 3, 100)]
    frame = last_frame(*(sample(t, diskstats=r) for t, r in zip((1, 3, 4), readings, strict=True)))
    assert frame.disks[0].reads_per_s == 50


def test_a_hung_source_shows_no_old_figures():
    ticks = {1: reading(1, 1, 0), 2: reading(2, 2, 100), 5: reading(2, 2, 100, "stale")}
    frame = last_frame(*(sample(tick, diskstats=each) for tick, each in ticks.items()))
    assert (frame.disks, frame.system[0].disk_ios_per_s) == ([], None)


def test_no_rate_spans_a_reboot_or_starts_at_the_preview():
    before, after = Disks({"sda": disk(reads=1)}), Disks({"sda": disk(reads=500)})
    for first in (sample(1, "other", diskstats=before), sample(0, diskstats=before)):
        frame = last_frame(first, sample(2, diskstats=after))
        assert (frame.interval_s, frame.disks[0].reads_per_s) == (None, None)


def test_a_vm_uses_every_device_below_its_image():
    disks = {"sda": disk("8:0"), "sdb": disk("8:16"), "dm-0": disk("253:0", "dm", ("sda",))}
    vms = Vms({"k": Vm(1, "db", devices=("253:0",))})
    frame = last_frame(sample(1, diskstats=Disks(disks), vms=vms))
    assert [row.vms for row in frame.disks] == ["db", None, "db"]


@given(st.lists(st.integers(1, 10**7), min_size=1, max_size=300))
def test_percentiles_are_within_the_stated_error(latencies_us):
    buckets = {bucket_of(5): 1000}  # From before this interval.
    before = Latencies(dict(buckets), 5, False)
    for latency in latencies_us:
        buckets[bucket_of(latency)] = buckets.get(bucket_of(latency), 0) + 1
    found = between(before, Latencies(buckets, max(latencies_us), False))
    ordered = sorted(latencies_us)
    exact = [ordered[-(-len(ordered) * percent // 100) - 1] / 1000 for percent in (50, 99)]
    assert found.percentiles_ms(0.5, 0.99) == pytest.approx(exact, rel=0.045)
    assert found.max_us == ordered[-1]
    assert found.deviation_ms == pytest.approx(
        statistics.pstdev(ordered) / 1000, abs=ordered[-1] * 45e-6
    )


def test_no_completion_gives_no_percentiles():
    same = Latencies({40: 7}, None, False)
    assert between(same, same) is None
