import pytest

from tests.support.samples import last_frame, sample
from vmtop.collectors.storage.device_stacks import read_layouts
from vmtop.collectors.storage.diskstats import DiskstatsCollector, parse_line


@pytest.mark.parametrize(
    ("count", "discards", "flushes"), [(11, None, None), (15, 12, None), (17, 12, 16), (20, 12, 16)]
)
def test_lines_of_every_kernel(count, discards, flushes):
    name, number, counters = parse_line(" 8 16 sdb " + " ".join(map(str, range(1, count + 1))))
    assert (name, number, counters.reads, counters.weighted_ms) == ("sdb", "8:16", 1, 11)
    assert (counters.discards, counters.flushes) == (discards, flushes)


def lines(reads, *devices):
    return "".join(f"{device} {reads} 0 {reads * 8} 0 0 0 0 0 0 0 0\n" for device in devices)


def test_a_bad_line_costs_one_row(host):
    host.write("proc/diskstats", "8 0 sda 1 2 3\n" + lines(5, "8 16 sdb") + "8 32 sdc " + "x " * 11)
    result = DiskstatsCollector(host.fs).read()
    assert list(result.data.devices) == ["sdb"]
    assert (result.status, result.detail) == ("partial", "lines not understood: 2")


def test_a_name_that_no_file_can_have_costs_no_other_row(host):
    host.write("proc/diskstats", lines(5, "8 0 s\0a", "8 16 sdb"))
    assert "sdb" in DiskstatsCollector(host.fs).read().data.devices


def frame_of(host, *devices):
    collector, samples = DiskstatsCollector(host.fs), []
    for tick in (1, 2):
        host.write("proc/diskstats", lines(100 * tick, *devices))
        samples.append(sample(tick, diskstats=collector.read().data))
    return last_frame(*samples)


def test_a_stack_is_counted_once(host):
    for name in ("sda/dev", "md0/slaves/sda1", "dm-0/slaves/md0"):
        host.write(f"sys/block/{name}", "")
    host.write("sys/block/dm-0/dm/name", "vg-data\n")
    host.write("sys/block/loop0/loop/backing_file", "/my data/a.img\n")
    host.write("proc/mountinfo", "1 0 253:0 / /my\\040data rw - xfs /dev/dm-0 rw\n")
    frame = frame_of(host, "8 0 sda", "8 1 sda1", "9 0 md0", "253 0 dm-0", "7 0 loop0")
    assert {row.name: (row.kind, row.below) for row in frame.disks} == {
        "sda": ("disk", None),
        "sda1": ("partition", "sda"),
        "md0": ("md", "sda1"),
        "dm-0": ("dm", "md0"),
        "loop0": ("loop", "dm-0"),
    }
    assert frame.disks[3].label == "vg-data"
    assert frame.system[0].disk_ios_per_s == 100


def test_a_loop_file_that_is_a_mount_point_does_not_lie_on_its_directorys_disk(host):
    host.write("sys/block/sda/dev", "")
    host.write("sys/block/loop0/loop/backing_file", "/srv/export\n")
    mounts = "1 0 8:0 / / rw - xfs /dev/sda rw\n2 1 0:50 / /srv/export rw - fuse /dev/fuse rw\n"
    host.write("proc/mountinfo", mounts)
    assert [row.below for row in frame_of(host, "8 0 sda", "7 0 loop0").disks] == [None, None]


def test_disks_whose_names_nest_are_not_partitions(host):
    for name in ("nvme0n1", "nvme0n10", "loop1", "loop10"):
        host.write(f"sys/block/{name}/dev", "")
    devices = ("259 0 nvme0n1", "259 1 nvme0n10", "259 2 nvme0n1p1", "7 1 loop1", "7 10 loop10")
    frame = frame_of(host, *devices)
    assert [row.name for row in frame.disks if row.kind == "partition"] == ["nvme0n1p1"]


def test_hidden_nvme_paths_share_a_number_and_are_counted_once(host):
    frame = frame_of(host, "0 0 nvme0c0n1", "0 0 nvme0c1n1", "259 0 nvme0n1")
    assert [row.reads_per_s for row in frame.disks] == [100, 100, 100]
    assert frame.system[0].disk_ios_per_s == 200


@pytest.mark.parametrize("directory", ["proc", "proc/1", "proc/self"])
def test_a_loop_device_names_its_filesystem_from_any_copy_of_the_mount_table(host, directory):
    host.write(f"{directory}/mountinfo", "1 0 0:50 / /mnt rw - nfs4 nas:/vms rw\n")
    host.write("sys/block/loop0/loop/backing_file", "/mnt/a.img\n")
    assert read_layouts(host.fs, {"loop0": "7:0"})["loop0"].volume == "0:50"
