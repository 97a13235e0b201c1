"""Every BPF program under bcc 0.18, on this machine's kernel and on Linux 5.10."""

import json
import os
import sys

import pytest

from tests.support import debian11, devices, guests, nested
from tests.support.core import VMTOP, run
from tests.support.exit_counts import check_counts, count_exits, mean_us
from tests.support.needs import need
from tests.support.watch import Frame, Watch


@pytest.fixture(scope="module")
def old_bcc():
    return ("unshare", "--mount", "sh", "-ec", debian11.use_its_bcc() + 'exec "$@"', "sh")


def test_block_requests_run_queues_and_exits(lab, old_bcc):
    need("kvm")
    device = devices.slow_device(lab, latency_ms=100)
    devices.start_fio(lab, device, "--iodepth=4")
    pinned = ("taskset", "--cpu-list", str(max(os.sched_getaffinity(0))))
    guests.rom_guest(lab, "storm", "pio", prefix=pinned)
    lab.spawn(*pinned, "sha256sum", "/dev/zero")

    def agree(frame):
        assert frame.source("bpf")["status"] == "ok"
        row = frame.row("latencies", name=device.name, measure="device", source="bpf")
        assert row["mean_ms"] == pytest.approx(frame.disk(device.name)["await_ms"], rel=0.05)
        assert frame.row("disk_users", device=device.name, name="fio")["ios_pct"] == 100
        holders = frame.rows("cpu_holders", vm="storm", source="bpf")
        assert "sha256sum" in [row["holder"] for row in holders]
        waited_pct = sum(row["held_pct"] for row in holders)
        assert waited_pct == pytest.approx(frame.vm("storm")["steal_pct"], rel=0.2)
        assert "stands by" in frame.source("ftrace")["detail"]
        return any(row["port"] == "0x80" and row["user_us"] for row in frame["exits"])

    Watch(lab, "--trace-budget", "100", interval_s=1, prefix=old_bcc).until(agree)


def test_lock_waits(lab, old_bcc):
    file = devices.filesystem(lab, 256 << 20) / "shared"
    guests.disk_guest(lab, "db", guests.boot_disk(lab, "write", onto=_made(file)), drive="")
    writes = ("--direct=0", "--ioengine=psync", "--rw=randwrite", "--bs=1m", "--numjobs=4")
    devices.start_fio(lab, devices.Device(file), *writes, "--offset=64m", "--size=16m")
    watch = Watch(lab, "--trace-budget", "100", prefix=old_bcc)
    watch.until(lambda frame: frame.row("lock_waits", vm="db", rival="fio"))


def _made(file):
    file.touch()
    os.truncate(file, 80 << 20)
    return file


def test_layers(lab, old_bcc):
    guests.disk_guest(lab, "db", guests.boot_disk(lab, "read", hz=25))

    def agree(frame):
        row = frame.row("latencies", name="db", measure="qemu", source="uprobes")
        assert frame.source("layers")["status"] == "ok"
        return row["per_s"] == pytest.approx(frame.vm("db")["ios_per_s"], rel=0.1)

    Watch(lab, "--layers", "db", "--seconds", 60, interval_s=1, prefix=old_bcc).until(agree)


def test_profile(lab, old_bcc):
    need("kvm")
    guests.rom_guest(lab, "storm", "pio")
    output = run(*old_bcc, *VMTOP, "profile", "storm", "--seconds", 2, "--format", "json")
    frame = Frame(json.loads(output))
    assert frame.row("syscalls", vm="storm", thread="vCPU 0", call="ioctl")["count"] > 100
    assert any("kvm" in row["symbol"] for row in frame["symbols"])


# Reads frames until one has the disk's latency and the guest's waits from BPF, and a profile.
_WATCHER = """
import json, sys
for frame in map(json.loads, sys.stdin):
    measures = {r["measure"] for r in frame["latencies"] if r["p50_ms"] and "bpf" in r["source"]}
    if {"host", "runq"} <= measures and frame["symbols"] and frame["disk_users"]:
        break
json.dump(frame, sys.stdout)
"""


def run_on_linux_5_10(lab, monkeypatch, script):
    """The script starts once the guest `db` runs."""
    monkeypatch.setattr(nested, "_kernel", debian11.kernel)
    disk = guests.boot_disk(lab, "read", hz=19)
    setup = f"""
        {debian11.use_its_bcc()}
        mkdir -p /dev/shm; mount -t debugfs none /sys/kernel/debug; uname -r | grep '^5[.]10[.]'
        nice -n 19 qemu-system-x86_64 -name db,debug-threads=on -accel kvm -m 16 -nodefaults \\
            -display none -daemonize -pidfile /dev/shm/pid -qmp unix:/dev/shm/qmp,server,nowait \\
            -drive file={disk},format=raw,if=virtio -debugcon file:/dev/shm/started
        until [ -s /dev/shm/started ]; do sleep 1; done
    """
    nested.run_nested(lab, setup + script)


def test_exits_on_linux_5_10(lab, monkeypatch):
    script = count_exits("/dev/shm/qmp", "/dev/shm/pid", python=f"{sys.executable} >counts")
    run_on_linux_5_10(lab, monkeypatch, script)
    for found in check_counts((lab.directory / "counts").read_text(), halt_exits="hlt"):
        assert mean_us(found["exits"]["hlt"]) > 1000


def test_block_requests_run_queues_and_a_profile_on_linux_5_10(lab, monkeypatch):
    (lab.directory / "watcher.py").write_text(_WATCHER)
    script = f"""
        nice -n 19 dd if=/dev/vda of=/dev/null bs=512 iflag=direct &
        {sys.executable} -m vmtop dump --format json -d 4 -n 100 --trace-budget 100 \\
            --profile --seconds 2 | {sys.executable} watcher.py >frame
    """
    run_on_linux_5_10(lab, monkeypatch, script)
    frame = Frame(json.loads((lab.directory / "frame").read_text()))
    assert (frame.source("bpf")["status"], frame.source("profile")["status"]) == ("ok", "ok")
    assert frame.row("latencies", name="vda", measure="device", source="bpf")["min_ms"] > 4.5
    user = frame.row("disk_users", device="vda", name="dd")
    assert user["ios_per_s"] == pytest.approx(frame.disk("vda")["ios_per_s"], rel=0.2)
