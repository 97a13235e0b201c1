"""Real block devices, against iostat and fio."""

import json
import signal
from pathlib import Path

import pytest

from tests.support import devices
from tests.support.core import run, wait_for
from tests.support.needs import need
from tests.support.samples import SECOND, last_frame, sample
from tests.support.watch import Watch
from vmtop.collectors.storage.diskstats import DiskstatsCollector
from vmtop.sample.core import Reading

# iostat's name: ours, and how many of our units make one of its.
COLUMNS = {"f/s": ("flushes_per_s", 1), "f_await": ("flush_await_ms", 1)}
COLUMNS |= {"aqu-sz": ("queue_depth", 1), "util": ("util_pct", 1)}
for one in ("read", "write", "discard"):
    c = one[0]
    COLUMNS |= {f"{c}/s": (f"{one}s_per_s", 1), f"{c}kB/s": (f"{one}_bytes_per_s", 1024)}
    COLUMNS |= {f"{c}rqm/s": (f"{one}s_merged_per_s", 1), f"{c}rqm": (f"{one}s_merged_pct", 1)}
    COLUMNS |= {f"{c}_await": (f"{one}_await_ms", 1), f"{c}areq-sz": (f"{one}_size_bytes", 1024)}


def iostat(*arguments):
    need("iostat")
    report = json.loads(run("iostat", "-dx", "-o", "JSON", *arguments))
    return report["sysstat"]["hosts"][0]["statistics"][-1]["disk"][0]


def test_every_column_equals_iostats_on_the_same_counters(host):
    """iostat divides by the uptime, which the count of reads lets us recover exactly."""
    counters = [900_000_007, 3_000_001, 19_000_000_000, 1_700_000_000, 50_000_000, 7_000_000]
    counters += [4_000_000_000, 900_000_000, 3, 4000, 2_000_000_000, 6_000_000, 100_000]
    counters += [800_000_000, 70_000_000, 5_000_000, 11_000_000]
    collector = DiskstatsCollector(host.fs)
    host.write("proc/diskstats", "8 0 sda" + " 0" * 17 + "\n")
    before = collector.read().data
    host.write("proc/diskstats", f"8 0 sda {' '.join(map(str, counters))}\n")
    theirs = iostat("-f", host.root / "proc", "-p", "ALL")
    after = Reading(2, round(counters[0] / theirs["r/s"] * SECOND), data=collector.read().data)
    ours = last_frame(sample(1, diskstats=Reading(1, 0, data=before)), sample(2, diskstats=after))
    assert theirs.keys() - {"disk_device"} == COLUMNS.keys()
    for column, (name, scale) in COLUMNS.items():
        expected = pytest.approx(theirs[column], rel=1e-3, abs=0.006)
        assert getattr(ours.disks[0], name) / scale == expected, column


def test_a_real_load_agrees_with_iostat(lab):
    device = devices.slow_device(lab, latency_ms=20)
    devices.start_fio(lab, device, "--rw=randrw", "--iodepth=8", "--bs=16k", "--rate_iops=100,50")
    watch = Watch(lab, "disks", interval_s=2)
    columns = ["r/s", "w/s", "rkB/s", "wkB/s", "r_await", "w_await", "rareq-sz", "aqu-sz", "util"]

    def agrees(frame):
        theirs, ours = iostat("-y", device.name, "2", "1"), frame.disk(device.name)
        figures = [ours[COLUMNS[column][0]] / COLUMNS[column][1] for column in columns]
        assert figures == pytest.approx([theirs[column] for column in columns], rel=0.05)
        return ours["reads_per_s"] > 20

    watch.until(agrees)


def test_hung_storage_shows_requests_in_flight_and_no_await(lab):
    device = devices.slow_device(lab, latency_ms=1)
    devices.start_fio(lab, device, "--iodepth=4")
    lab.callback(device.daemon.send_signal, signal.SIGCONT)
    watch = Watch(lab, "disks")
    watch.until(lambda frame: frame.disk(device.name)["reads_per_s"] > 0)
    device.daemon.send_signal(signal.SIGSTOP)
    disk = watch.until(lambda frame: frame.disk(device.name)["reads_per_s"] == 0).disk(device.name)
    assert (disk["in_flight"], disk["read_await_ms"], disk["p99_ms"]) == (4, None, None)


def test_a_partition_that_is_unplugged_and_made_again_gives_no_spike(lab):
    image = lab.path(".img")
    image.write_bytes(bytes(8 << 20))
    device = devices.loop_device(lab, image, "--partscan")
    name, watch = f"{device.name}p1", Watch(lab, "disks", interval_s=0.2)
    for requests in (2000, 10):
        run("addpart", device.path, 1, 0, 16384)
        wait_for(Path(f"/dev/{name}").exists, "the partition's node")
        run("dd", f"if=/dev/{name}", "of=/dev/null", "iflag=direct", f"count={requests}")
        disk = watch.until(lambda frame: frame.disk(name)["reads_per_s"] == 0).disk(name)
        assert (disk["kind"], disk["below"], disk["in_total"]) == ("partition", device.name, False)
        watch.fresh()
        run("delpart", device.path, 1)
    run("addpart", device.path, 1, 0, 16384)
    rows = [row for _ in range(5) for row in watch.next().rows("disks", name=name)]
    assert all(row["reads_per_s"] is None or 0 <= row["reads_per_s"] < 2000 for row in rows)
