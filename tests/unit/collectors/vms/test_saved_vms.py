"""Replays what the host tier saved of real VMs."""

import psutil
import pytest

from tests.support import saved_hosts
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms.cgroup_io import CgroupIoCollector
from vmtop.collectors.vms.discovery import DiscoveryCollector
from vmtop.collectors.vms.guest import Guests
from vmtop.model.storage.images import find_image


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
    """It was given 128 MiB, 2 vCPUs, a root disk and /dev/sdc. Its root disk has been deleted."""
    vm = guest_of("vm-incus").vm
    assert (vm.manager, vm.project, vm.name) == ("incus", "team", "app")
    assert (vm.memory_bytes, vm.vcpus, len(vm.nics)) == (128 << 20, 2, 1)
    assert vm.no_monitor.startswith("Incus holds")
    devices = {name: vm.images[drive.file].device for name, drive in vm.drives.items()}
    assert devices == {"root.img (deleted)": "254:0", "sdc": "8:32"}
    assert (len(vm.images), vm.buffered_images) == (2, ("/dev/sdc",))  # Without its flash.


def test_a_pods_cgroup_has_the_bytes_that_its_libvirt_counts(guest_of):
    """`virsh domblkstat` in the pod said wr_bytes 3051520. The volume lies on 8:0."""
    guest, guests = guest_of("vm-pod"), Guests()
    guests.all, vm = (guest,), guest.vm
    assert (vm.manager, vm.project, vm.name) == ("kubevirt", "team", "cache")
    assert [find_image(vm, drive.file).device for drive in vm.drives.values()] == ["253:0"]
    counters = CgroupIoCollector(guest.fs, guests).read().data.vms[guest.key]
    assert (vm.devices, counters["253:0"].write_bytes) == (("253:0",), 3051520)
