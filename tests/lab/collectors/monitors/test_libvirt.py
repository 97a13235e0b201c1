"""A real libvirtd, through its read-only socket."""

import os
import re
import signal
from pathlib import Path

import pytest

from tests.support import devices, guests
from tests.support.core import wait_for
from tests.support.libvirt import Libvirt
from tests.support.needs import need
from tests.support.watch import DumpAndDashboard, Watch, agree, reads


@pytest.fixture
def libvirt(lab):
    return Libvirt(lab)


def reader(lab, libvirt, name):
    return libvirt.create(name, guests.boot_disk(lab, "read", hz=40))


def domstat(libvirt, domain, name):
    return lambda: int(re.search(rf"{name}=(\d+)", libvirt.virsh("domstats", domain))[1])


@pytest.mark.slow
def test_exits_agree_with_domstats(lab, libvirt):
    need("kvm")
    libvirt.create("storm", guests.boot_disk(lab), guests.rom(lab, "pio"))
    watch = Watch(lab, "--trace-budget", "0", prefix=libvirt.prefix, interval_s=1)
    exits = domstat(libvirt, "storm", r"0\.exits\.sum")
    agree(watch, exits, lambda frame: frame.vm("storm")["exits_per_s"])


def test_figures_agree_with_domstats_and_nothing_is_tainted(lab, libvirt):
    reader(lab, libvirt, "db")
    watch = Watch(lab, "--trace-budget", "0", prefix=libvirt.prefix, interval_s=1)
    agree(watch, domstat(libvirt, "db", "rd.reqs"), lambda frame: frame.vm("db")["ios_per_s"])
    libvirt.virsh("suspend", "db")
    frame = watch.until(lambda frame: frame.vm("db")["state"] == "paused")
    disk = frame.row("vm_disks", vm="db")
    assert (disk["name"], disk["cache_mode"], frame.vm("db")["monitor"]) == (
        "vda",
        "none",
        "libvirt",
    )
    assert frame.row("vm_nics", vm="db")["mac"] in libvirt.virsh("domiflist", "db")
    assert frame.source("qmp")["status"] == "unused"
    assert "custom-monitor" not in libvirt.status_xml("db")


def test_a_stopped_domain_does_not_hold_up_the_others(lab, libvirt):
    sick, _ = reader(lab, libvirt, "sick"), reader(lab, libvirt, "well")
    watch = Watch(lab, prefix=libvirt.prefix)
    watch.until(reads("sick"))
    os.kill(sick, signal.SIGSTOP)
    frame = watch.until(lambda f: f.vm("sick")["monitor_status"] == "stale" and reads("well")(f))
    assert (frame.source("libvirt")["status"], frame.vm("sick")["state"]) == ("stale", "stopped")
    os.kill(sick, signal.SIGCONT)
    watch.until(reads("sick"))


def test_a_hung_or_restarted_daemon_is_outlasted(lab, libvirt):
    reader(lab, libvirt, "db")
    guests.disk_guest(lab, "plain", guests.boot_disk(lab, "read", hz=40))
    watch = Watch(lab, prefix=libvirt.prefix)
    watch.until(reads("db"))
    libvirt.daemon.send_signal(signal.SIGSTOP)
    frame = watch.until(lambda f: f.source("libvirt")["status"] == "stale" and reads("plain")(f))
    assert frame.vm("db")["ios_per_s"] is None
    assert frame.vm("db")["cpu_pct"] > 0
    libvirt.daemon.kill()
    libvirt.daemon.wait()
    watch.until(lambda frame: "systemctl" in frame.source("libvirt")["fix"])
    libvirt.start_daemon()
    watch.until(reads("db"))


NOVA = """<features><acpi/></features><metadata>
  <nova:instance xmlns:nova="http://openstack.org/xmlns/libvirt/nova/1.1">
    <nova:name>payroll</nova:name>
    <nova:owner><nova:project uuid="1">finance</nova:project></nova:owner>
  </nova:instance></metadata>"""
DEVICES = """
  <disk type='file'><driver name='qemu' type='qcow2' cache='unsafe' queues='2'/>
    <source file='{image}'/><target dev='vdb' bus='virtio'/>
    <iotune><write_iops_sec>500</write_iops_sec></iotune></disk>
  <graphics type='vnc' port='5907' listen='127.0.0.1' websocket='5707'/>
  <filesystem type='mount'><source dir='{share}'/><target dir='home'/></filesystem>
  <channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>"""


@pytest.mark.slow
def test_facts_and_jobs_come_through_libvirt_without_a_taint(lab, libvirt):
    name, image, top = (
        "instance-0000002a",
        guests.qcow2(lab, guests.boot_disk(lab)),
        lab.path(".qcow2"),
    )
    libvirt.run("ip", "link", "set", "lo", "up")
    more = DEVICES.format(image=image, share=lab.directory)
    base = guests.boot_disk(lab, "read", hz=19)
    base.write_bytes(base.read_bytes()[:512] + os.urandom(1 << 20) * 64)
    libvirt.create(name, base, more=NOVA, devices=more)
    both = DumpAndDashboard(lab, "storage", libvirt.prefix)

    def described(frame):
        vm, disk = frame.vm("payroll"), frame.row("vm_storage", name="vdb")
        assert (vm["manager"], vm["id"], vm["project"]) == ("nova", name, "finance")
        assert (disk["format"], disk["cache_mode"], disk["queues"], disk["backing_depth"]) == (
            "qcow2",
            "unsafe",
            2,
            1,
        )
        assert frame.row("io_limits", disk="vdb", kind="write_iops", limit=500)
        assert frame.row("vm_setup", max_vcpus=2)["balloon_bytes"] == 32 << 20
        assert frame.row("vm_services", kind="9p", tag="home")
        return frame.row("vm_services", kind="agent", connected=False)

    both.until(described, "payroll +vdb +qcow2")
    lab.spawn(*libvirt.prefix, "bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/5907; exec sleep 300")
    both.until(lambda frame: frame.row("vm_services", kind="vnc", clients="127.0.0.1"))
    specs = ("--diskspec", "vda,snapshot=no", "--diskspec", f"vdb,file={top}")
    libvirt.virsh("snapshot-create-as", name, "s", "--disk-only", "--no-metadata", *specs)
    both.until(lambda frame: frame.row("vm_storage", file=str(top), backing_depth=2))
    libvirt.virsh("blockcopy", name, "vda", lab.path(".copy"), "--bandwidth", "1")
    both.until(
        lambda frame: frame.row("jobs", kind="mirror", disk="vda", limit_bytes_per_s=1 << 20)
    )
    both.logs("payroll mirror of vda: running")
    libvirt.virsh("blockjob", name, "vda", "--abort")
    libvirt.virsh("setvcpus", name, "2")
    libvirt.virsh("suspend", name)
    both.until(lambda frame: frame.vm("payroll")["state_reason"] == "user" and not frame["jobs"])
    both.logs(
        "payroll got an external snapshot", "payroll mirror of vda: ended", "from 1 to 2 vCPUs"
    )
    log = Path(f"/proc/{libvirt.pid}/root/var/log/libvirt/qemu/{name}.log").read_text()
    assert re.findall(r"tainted: (.*)", log) == ["high-privileges"]  # The lab runs QEMU as root.


@pytest.mark.slow
def test_a_migration_between_two_libvirts(lab, libvirt):
    need("kvm")  # Under TCG this guest does not hold a migration back.
    there = Libvirt(lab)
    libvirt.create("db", guests.boot_disk(lab), guests.rom(lab, "dirty"))
    libvirt.virsh("migrate-setmaxdowntime", "db", "1")  # Else a burst may let it finish at once.
    both = DumpAndDashboard(lab, "jobs", libvirt.prefix)
    target = f"qemu+unix:///system?socket=/proc/{there.pid}/root/run/libvirt/libvirt-sock"
    stream = ("--migrateuri", f"unix://{lab.path('.migration')}", "--bandwidth", "1")
    lab.spawn(
        *libvirt.prefix,
        "virsh",
        "-c",
        "qemu:///system",
        "migrate",
        "--live",
        "--unsafe",
        "db",
        target,
        *stream,
    )
    label = r"db(@pid\d+)?"  # Both ends are on this host, under one name.
    both.until(
        lambda frame: frame.row("jobs", kind="migration", converges=False), f"{label} +migration"
    )
    libvirt.virsh("migrate-setmaxdowntime", "db", "5000")
    wait_for(lambda: "running" in there.virsh("list"), "the migration")
    both.logs(f"{label} ended here on migrating")


@pytest.mark.slow
def test_what_virsh_attaches_and_limits_is_followed(lab, libvirt):
    more = """<features><acpi/></features><maxMemory slots='2' unit='GiB'>1</maxMemory>
        <cpu><numa><cell id='0' cpus='0-1' memory='32' unit='MiB'/></numa></cpu>"""
    libvirt.create("db", guests.boot_disk(lab), guests.rom(lab, "idle"), more)
    watch = Watch(lab, "--trace-budget", "0", prefix=libvirt.prefix)
    watch.until(lambda frame: frame.vm("db")["memory_source"] == "libvirt")
    loops = {disk: devices.limited_device(lab).path for disk in ("vdb", "vdc")}
    for disk, path in loops.items():
        libvirt.run("mkdir", f"/run/{disk}")
        libvirt.run("ln", "-s", path, f"/run/{disk}/disk-0")
        libvirt.virsh("attach-disk", "db", f"/run/{disk}/disk-0", disk, "--sourcetype", "block")
    plugged = (
        "<memory model='dimm'><target><size unit='MiB'>128</size><node>0</node></target></memory>",
        """<interface type='ethernet'><mac address='52:54:00:00:00:07'/><target dev='late0'/>
            <model type='virtio'/><rom enabled='no'/></interface>""",
    )
    for xml in plugged:
        (file := lab.path(".xml")).write_text(xml)
        libvirt.virsh("attach-device", "db", file)
    libvirt.virsh("blkdeviotune", "db", "vdb", "--write-iops-sec", "5")

    def followed(frame):
        for disk, path in loops.items():
            first = frame.row("vm_storage", name=disk)["devices"] or ""
            assert first.split(", ")[0] == os.path.basename(path)
        assert frame.row("vm_nics", name="late0", mac="52:54:00:00:00:07")
        assert frame.row("io_limits", disk="vdb", kind="write_iops", limit=5, as_of="now")
        return frame.vm("db")["memory_bytes"] == domstat(libvirt, "db", "balloon.maximum")() << 10

    assert watch.until(followed).vm("db")["memory_bytes"] == 160 << 20
