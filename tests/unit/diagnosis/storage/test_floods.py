"""Programs that write through the page cache, on a host of plain files."""

import pytest

from tests.support.memory_host import MIB, CounterFile, MemoryHost
from tests.support.stepped_host import WORKER, found

MOUNTS = "1 0 8:0 / /srv rw - ext4 /dev/sda rw\n2 0 8:16 / /var rw - xfs /dev/sdb rw\n"
FLOOD = 100 * MIB


@pytest.fixture
def hv(host, monkeypatch):
    hv = MemoryHost(host, monkeypatch)
    hv.vmstat.totals.update(nr_dirty=0, nr_writeback=0, nr_dirtied=0)
    hv.disk("sda", "8:0").does(iops=50)
    hv.disk("sdb", "8:16")
    hv.vm("db", "8:0").does(50)
    return hv


def writer(hv, pid, name, *paths, bytes_per_s=FLOOD, flags="0100001", age_s=4000):
    """It writes to the first of its files."""
    hv.program(pid, name, age_s=age_s, fds=dict(enumerate(paths, 3)))
    hv.host.write(f"proc/{pid}/mountinfo", MOUNTS)
    io = hv.files[f"proc/{pid}/io"] = CounterFile(line="{}: {}\n")
    io.rates = {"write_bytes": bytes_per_s}
    for fd, path in enumerate(paths, 3):
        line = f"{{}}:\t{{}}\nflags:\t{flags}\nmnt_id:\t{1 + path.startswith('/var')}\n"
        info = hv.files[f"proc/{pid}/fdinfo/{fd}"] = CounterFile(line=line)
        info.rates = {"pos": bytes_per_s if fd == 3 else 100}


def flood(hv, name="sda"):
    disk = hv.disks[name].does(in_flight=64, iops=10, await_ms=90)
    disk.rates |= {"writes": 100, "write_sectors": FLOOD // 512, "write_ms": 60_000}
    hv.vmstat.totals.update(nr_dirty=500_000, nr_writeback=20_000)
    hv.vmstat.rates = {"nr_dirtied": FLOOD // 4096}


def block(vm, place="jbd2_log_wait_commit"):
    vm.does(0).blocked[WORKER] = "D", place


def end(hv, pid):
    hv.files = {name: file for name, file in hv.files.items() if f"/{pid}/" not in name}
    hv.host.end(pid)


@pytest.mark.parametrize("stands_still", [False, True])
def test_the_program_that_dirties_the_pages_is_the_culprit(hv, stands_still):
    hv.run(5)
    writer(hv, 900, "tar", "/srv/backup.tar")
    writer(hv, 901, "rsync", "/var/copy", "/srv/rsync.log", bytes_per_s=3 * FLOOD)
    flood(hv)
    block(hv.vms["db"]) if stands_still else hv.vms["db"].does(10, 90)
    frames = hv.run(6)
    assert found(frames) == {("disk-neighbour", "db")}
    (row,) = frames[-1].findings
    assert row.culprits == ("tar",)
    assert "tar sends 100% of its bytes through the page cache." in row.summary
    rows = {(r.name, r.pid, r.device, r.dirtied_bytes_per_s) for r in frames[-1].writers}
    assert rows == {("tar", 900, "sda", FLOOD), ("rsync", 901, "sdb", 3 * FLOOD)}


def test_a_writer_that_has_exited_is_named_until_its_pages_are_written(hv):
    hv.run(3)
    writer(hv, 900, "cp", "/srv/copy", bytes_per_s=10 * FLOOD, age_s=1)
    flood(hv)
    block(hv.vms["db"])
    hv.run(1)
    end(hv, 900)
    frame = hv.run(5)[-1]
    assert (frame.findings[0].culprit, frame.writers[0].pid) == ("cp", None)
    assert "kill" not in frame.findings[0].command
    assert hv.run(7)[-1].writers == []


@pytest.mark.parametrize(
    "options", [{"bytes_per_s": 2 * MIB}, {"flags": "0140001"}, {"flags": "0100000"}]
)
def test_a_small_or_direct_writer_or_a_reader_does_not_explain_a_flood(hv, options):
    writer(hv, 900, "journald", "/srv/journal", **options)
    flood(hv)
    block(hv.vms["db"])
    (row,) = hv.run(6)[-1].findings
    assert (row.kind, row.culprit) == ("disk-saturated", None)


def test_a_shell_that_reaps_a_writer_is_not_one(hv):
    writer(hv, 900, "bash", "pipe:[7]")
    flood(hv)
    assert hv.run(4)[-1].writers == []


@pytest.mark.parametrize(("flooded", "culprit"), [(["sda"], "tar"), (["sda", "sdb"], None)])
def test_a_writer_whose_files_are_unknown_needs_a_single_flooded_disk(hv, flooded, culprit):
    writer(hv, 900, "tar")
    for name in flooded:
        flood(hv, name)
    block(hv.vms["db"])
    assert hv.run(7)[-1].findings[0].culprit == culprit


def test_a_frozen_filesystem_on_a_flooded_device_is_a_hang(hv):
    writer(hv, 900, "tar", "/srv/backup.tar")
    flood(hv)
    block(hv.vms["db"], "percpu_rwsem_wait")
    assert found(hv.run(6)) == {("disk-stalled", "db")}


def test_a_flood_of_another_device_is_no_finding(hv):
    writer(hv, 900, "tar", "/var/backup.tar")
    flood(hv, "sdb")
    assert found(hv.run(6)) == set()


def test_no_process_is_read_without_writeback(hv):
    writer(hv, 900, "tar", "/srv/backup.tar")
    assert hv.run(4)[-1].writers == []
