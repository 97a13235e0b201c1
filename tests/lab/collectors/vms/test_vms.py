"""Real guests, against /proc, QMP and KVM's own counters."""

import os
import shutil

import psutil
import pytest

from tests.support import devices, guests, overlay
from tests.support.needs import QEMU, need
from tests.support.watch import Watch, agree


def test_idle_and_spinning_guests(lab):
    need("kvm")
    idle = guests.rom_guest(lab, "idle", "idle", "-smp", "2", qmp=False)
    guests.rom_guest(lab, "spin", "spin", qmp=False)
    frame = Watch(lab).until(
        lambda f: (
            f.vm("spin")["guest_pct"] > 0.8 * f.vm("spin")["cpu_pct"] > 20
            and f.vm("idle")["cpu_pct"] == 0
            and f.vm("idle")["state"] == "running"
        )
    )
    vm = frame.vm("idle")
    assert (vm["pid"], vm["vcpus"], vm["accelerator"]) == (idle.pid, 2, "kvm")
    assert (vm["steal_pct"], vm["exits_per_s"], vm["ios_per_s"]) == (0, 0, None)
    assert vm["rss_bytes"] == pytest.approx(psutil.Process(idle.pid).memory_info().rss, rel=0.1)
    assert (vm["memory_bytes"], vm["swap_bytes"]) == (32 << 20, 0)
    assert len(frame.rows("vcpus", vm="idle")) == 2


def test_two_vcpus_on_one_core_steal_from_each_other(lab):
    core = str(min(os.sched_getaffinity(0)))
    for name in "ab":
        guests.rom_guest(lab, name, "spin", prefix=("taskset", "-c", core))

    def shared(frame):
        vcpu = frame.row("vcpus", vm="a")
        return vcpu["steal_pct"] > 45 and vcpu["steal_pct"] + vcpu["cpu_pct"] > 90

    Watch(lab).until(shared)


@pytest.mark.parametrize("accel", ["kvm", "tcg"])
def test_a_vm_is_found_whatever_its_program_is_called(lab, accel):
    need(*QEMU)
    program = shutil.copy(shutil.which("qemu-system-x86_64"), lab.directory / "hv) x")
    options = ("-L", "/usr/share/qemu")
    environment = ("env", "QEMU_MODULE_DIR=/usr/lib/x86_64-linux-gnu/qemu")
    guests.rom_guest(
        lab, b"caf\xe9", "idle", *options, accel=accel, program=program, prefix=environment
    )
    frame = Watch(lab).until(lambda frame: frame.vm("caf\\xe9")["state"] == "running")
    assert frame.vm("caf\\xe9")["accelerator"] == accel


def test_vms_that_start_pause_and_end_are_followed(lab):
    watch = Watch(lab, "vms")
    watch.next()
    guest = guests.rom_guest(lab, "brief")
    watch.until(lambda frame: frame.vm("brief")["state"] == "running")
    guest.qmp("stop")
    watch.until(lambda frame: frame.vm("brief")["state"] == "paused")
    guest.process.kill()
    watch.until(lambda frame: not frame.rows("vms", name="brief"))


@pytest.mark.parametrize("mode", ["pio", "cpuid"])
def test_exit_rates_agree_with_kvms_counter(lab, mode):
    need("kvm")
    guest = guests.rom_guest(lab, "storm", mode)
    watch = Watch(lab, interval_s=1)
    agree(watch, guest.exits, lambda frame: frame.vm("storm")["exits_per_s"])
    frame = watch.until(lambda frame: frame.source("exits")["status"] == "ok")
    assert frame.vm("storm")["exits_source"] in frame.source("exits")["detail"]


def test_a_storm_is_sampled_and_named_with_its_port(lab):
    need("root", "kvm")
    guests.rom_guest(lab, "storm", "pio", qmp=False)
    watch = Watch(lab, "--trace-budget", "1")
    frame = watch.until(
        lambda frame: (
            frame.row("exits", vm="storm", port="0x80")["per_s"] > 1000
            and "sampling exits" in frame.source("ftrace")["detail"]
        )
    )
    assert frame.vm("storm")["exits_per_s"] != 0


def test_disk_figures_agree_with_qmp(lab):
    image = guests.boot_disk(lab, "write", sectors=16, hz=40)
    guest = guests.disk_guest(lab, "db", image, drive="cache=none,throttling.iops-total=20")
    watch = Watch(lab, interval_s=1)

    def counter(name):
        return lambda: guest.qmp("query-blockstats")[0]["stats"][name]

    def disk(frame):
        return frame.row("vm_disks", vm="db")

    agree(watch, counter("wr_operations"), lambda f: disk(f)["writes_per_s"])
    agree(watch, counter("wr_bytes"), lambda f: disk(f)["write_bytes_per_s"])
    waited_ns = counter("wr_total_time_ns")
    agree(watch, waited_ns, lambda f: disk(f)["await_ms"] * disk(f)["writes_per_s"] * 1e6)
    row = disk(watch.next())
    # SeaBIOS has switched the write cache off; the configured mode is the one reported.
    assert guest.qmp("query-block")[0]["inserted"]["cache"]["writeback"] is False
    assert (row["name"], row["cache_mode"], row["file"]) == ("virtio0", "none", str(image))


def test_a_blockdev_disk_leads_to_its_host_device(lab):
    device = devices.limited_device(lab, iops=1000)
    guests.boot_disk(lab, "read", hz=40, onto=device.path)
    node = f"host_device,node-name=n,filename={device.path},cache.direct=on"
    drive = ("-blockdev", node, "-device", "virtio-blk,drive=n,id=system,iothread=io")
    guests.start_guest(lab, "db", "-object", "iothread,id=io", *drive, accel="tcg")
    frame = Watch(lab).until(
        lambda f: f.row("vm_disks", name="system")["reads_per_s"] > 0 < f.vm("db")["iothread_pct"]
    )
    assert frame.disk(device.name)["vms"] == "db"
    assert frame.row("vm_disks", name="system")["cache_mode"] == "none"


def test_an_idle_vm_that_starts_io_is_noticed(lab):
    image = guests.boot_disk(lab, "read", hz=40)
    guest = guests.disk_guest(lab, "db", image, "-S", wait=False)
    watch = Watch(lab)
    watch.until(lambda frame: frame.vm("db")["ios_per_s"] == 0 == frame.vm("db")["cpu_pct"])
    guest.qmp("cont")
    guest.wait_until_running()
    assert any(watch.fresh().vm("db")["ios_per_s"] for _ in range(3))


def test_tap_traffic_and_drops(lab):
    network = overlay.start_overlay(lab)
    network.near.talker("talker", "tap0", "52:54:00:00:00:01", hz=100)
    deaf = network.near.talker("deaf", "tap1", "52:54:00:00:00:02")
    deaf.qmp("stop")
    network.near.ip("link set tap1 txqueuelen 5")
    network.far.talker("elsewhere", "tap0", "52:54:00:00:00:03", hz=20)

    def flowing(frame):
        talker, nic = frame.vm("talker"), frame.row("vm_nics", vm="talker")
        assert talker["tx_bytes_per_s"] == pytest.approx(nic["tx_packets_per_s"] * 1000, rel=0.01)
        assert frame.vm("elsewhere")["tx_bytes_per_s"] == pytest.approx(20_000, rel=0.15)
        assert (nic["name"], nic["bridge"]) == ("tap0", "br0")
        return (
            talker["tx_bytes_per_s"] > 2 * talker["rx_bytes_per_s"]
            and frame.vm("deaf")["drops_per_s"] > 50
        )

    Watch(lab, prefix=network.near.prefix, interval_s=1).until(flowing)
