"""A real libvirtd, through its read-only socket."""

import os
import re
import signal

import pytest

from tests.lab import guests
from tests.lab.libvirt import Libvirt
from tests.lab.watch import Watch, agree, reads


@pytest.fixture
def libvirt(lab):
    return Libvirt(lab)


def reader(lab, libvirt, name):
    return libvirt.create(name, guests.boot_disk(lab, "read", hz=40))


def test_figures_agree_with_domstats_and_nothing_is_tainted(lab, libvirt):
    reader(lab, libvirt, "db")
    libvirt.create("storm", guests.boot_disk(lab), guests.rom(lab, "pio"))
    watch = Watch(lab, "--trace-budget", "0", prefix=libvirt.prefix, interval_s=1)

    def counter(domain, name):
        return lambda: int(re.search(rf"{name}=(\d+)", libvirt.virsh("domstats", domain))[1])

    agree(watch, counter("db", "rd.reqs"), lambda frame: frame.vm("db")["ios_per_s"])
    agree(watch, counter("storm", r"0\.exits\.sum"), lambda f: f.vm("storm")["exits_per_s"])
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
