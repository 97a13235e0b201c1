"""Replays what the host tier saved of real VMs."""

import re

import psutil
import pytest

from tests.support import saved_hosts
from vmtop.collectors.system.hostfs import HostFs, read_text
from vmtop.collectors.vms.cgroup_io import CgroupIoCollector
from vmtop.collectors.vms.cgroups import cgroup_of
from vmtop.collectors.vms.discovery import DiscoveryCollector
from vmtop.collectors.vms.guest import Guests
from vmtop.collectors.vms.memory import MemoryReader
from vmtop.model.storage.images import find_image
from vmtop.sample.vms import Process


@pytest.fixture
def guest_of(tmp_path, monkeypatch):
    def discover(capture):
        fs, guests = HostFs(saved_hosts.unpack(capture, tmp_path)), Guests()
        monkeypatch.setattr(psutil, "PROCFS_PATH", fs.proc)
        DiscoveryCollector(fs, guests).read()
        (guest,) = guests.all
        return guest

    return discover


def test_incus_has_its_size_and_disks_outside_its_command_line(guest_of):
    """It was given 128 MiB, 2 vCPUs, a root disk and /dev/sdc."""
    vm = guest_of("vm-incus").vm
    assert (vm.manager, vm.project, vm.name) == ("incus", "team", "app")
    assert (vm.memory_bytes, vm.vcpus, len(vm.nics)) == (128 << 20, 2, 1)
    assert vm.no_monitor.startswith("Incus holds")
    devices = {name: vm.images[drive.file].device for name, drive in vm.drives.items()}
    assert devices == {"root.img": "254:0", "sdc": "8:32"}
    assert (len(vm.images), vm.buffered_images) == (2, ())  # Without its flash.


def test_a_pods_cgroup_has_the_bytes_that_its_libvirt_counts(guest_of):
    """`virsh domblkstat` in the pod said wr_bytes 3051520. The volume lies on 8:0."""
    guest, guests = guest_of("vm-pod"), Guests()
    guests.all, vm = (guest,), guest.vm
    assert (vm.manager, vm.project, vm.name) == ("kubevirt", "team", "cache")
    assert [find_image(vm, drive.file).device for drive in vm.drives.values()] == ["253:0"]
    counters = CgroupIoCollector(guest.fs, guests).read().data.vms[guest.key]
    assert (vm.devices, counters["253:0"].write_bytes) == (("253:0",), 3051520)


def test_a_large_vms_scope_agrees_with_numastat_and_smaps(guest_of):
    first_pct, thp_bytes = (saved_hosts.FIXTURES / "vm-memory.txt").read_text().split()
    guest = guest_of("vm-memory")
    rss_kib = re.search(r"VmRSS:\s*(\d+)", read_text(f"{guest.directory}/status"))[1]
    cgroup = cgroup_of(guest.fs, read_text(f"{guest.directory}/cgroup"), "memory")
    reader = MemoryReader(guest, Process("S", 0, int(rss_kib) << 10), cgroup)
    sizes, source = reader.nodes({0, 1})
    assert (source, reader.thp_bytes()) == ("cgroup", (int(thp_bytes), "cgroup"))
    assert 100 * sizes[0] / sum(sizes.values()) == pytest.approx(float(first_pct), abs=1)
