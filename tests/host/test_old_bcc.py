"""Every BPF program under bcc 0.18, on this machine's kernel, and some on Linux 5.10."""

import json
import os
import sys

import pytest

from tests.support import debian11, devices, guests, nested
from tests.support.core import VMTOP, run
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


# Compiling takes minutes there, so this runs the always-on parts with no agent beside them.
_PROBE = """
import collections, glob, json, mmap, os, subprocess, sys, time
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.tracing.bpf import block, exits, module, room, runq
from vmtop.collectors.tracing.bpf.tallies import Kind, Setting
sizes = room.room_for(online=1, possible=1, vms=1, threads=2, depths=[256])
modules = module.load(module.find_tracefs(HostFs()), [block.PART, exits.PART, runq.PART], sizes)
links = [each.attach() for each in modules]
for each in modules:
    each.set(Setting.OPENED, time.monotonic_ns())
modules[2].map("watched", "I", "B").put(os.getpid())
disk, page = os.open("/dev/vda", os.O_RDONLY | os.O_DIRECT), mmap.mmap(-1, 4096)
for _ in range(20):
    os.readv(disk, [page])
def kvm_exits():
    return sum(int(open(path).read()) for path in glob.glob("/sys/kernel/debug/kvm/*-*/exits"))
qemu = subprocess.Popen(sys.argv[1:])
while kvm_exits() < 300:
    time.sleep(0.1)
qemu.send_signal(19)
os.waitpid(qemu.pid, os.WUNTRACED)
counts, times = collections.Counter(), collections.Counter()
for tally in (tally for each in modules for tally in each.take()):
    counts[Kind(tally.kind).name] += tally.n
    times[Kind(tally.kind).name] += tally.total_ns
refusals = [each.refusal() for each in modules]
json.dump([os.uname().release, refusals, kvm_exits(), counts, times], sys.stdout)
qemu.kill()
"""


def test_linux_5_10(lab, monkeypatch):
    monkeypatch.setattr(nested, "_kernel", debian11.kernel)
    (lab.directory / "probe.py").write_text(_PROBE)
    script = f"""
        {debian11.use_its_bcc()}
        mount -t debugfs none /sys/kernel/debug; mount -t tracefs none /sys/kernel/tracing
        echo 1 >/sys/kernel/tracing/events/kvm/kvm_exit/enable
        {sys.executable} probe.py nice -n 19 qemu-system-x86_64 -accel kvm -m 16 -nodefaults \\
            -display none -bios {guests.rom(lab, "pio")} >found
        grep -c kvm_exit: /sys/kernel/tracing/trace >events
    """
    nested.run_nested(lab, script)
    release, refusals, exits, counts, times_ns = json.loads((lab.directory / "found").read_text())
    assert (release[:5], refusals) == ("5.10.", ["", "", ""])
    events = int((lab.directory / "events").read_text())
    assert counts["EXIT"] == pytest.approx(events, abs=1)
    assert events == pytest.approx(exits, rel=0.1)
    assert (counts["HOST"], times_ns["DEVICE"] / 20 > 5e6) == (20, True)  # The lab's delay.
    assert counts["WAIT"] >= 10
