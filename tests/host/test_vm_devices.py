"""Disks behind the links of LVM, ZFS and udev, and behind a linked directory."""

import re

import pytest

from tests.support.hypervisor import domains
from tests.support.hypervisor.host import spare_disk

LINKS = {
    "vda": "/dev/pve/vm-100-disk-0",
    "vdb": "/dev/mapper/pve-vm--100--disk--1",
    "vdc": "/dev/zvol/tank/vm-100-disk-0",
    "vdd": spare_disk("c"),
}


@pytest.fixture(scope="module")
def host(hypervisor):
    hypervisor.sh(f"""
        vgcreate -q pve {spare_disk("a")}
        for name in 100-disk-{{0,1}}; do
            lvcreate -qy -Zn -L 64M -n vm-$name pve
        done
        modprobe zfs; zpool create -f tank {spare_disk("b")}
        zfs create -s -V 64M tank/vm-100-disk-0
        mkfs.ext4 -q {spare_disk("d")}; mkdir -p /mnt/d /srv/own; mount {spare_disk("d")} /mnt/d
        ln -s /mnt/d /srv/linked; truncate -s 64M /srv/{{linked,own}}/disk.img
        udevadm settle
    """)
    return hypervisor


@pytest.fixture(scope="module")
def watch(host):
    with host.watch(interval_s=2, timeout_s=150) as watch:
        yield watch


@pytest.fixture(scope="module")
def domain(host):
    files = LINKS | {"vde": "/srv/linked/disk.img", "vdf": "/srv/own/disk.img"}
    disks = "".join(domains.disk(path, target) for target, path in files.items())
    domains.domain(host, "db", disks)
    host.sh("virsh -q suspend db")


def kernel_names(host, *paths):
    return [
        line.removeprefix("/dev/") for line in host.sh(f"readlink -f {' '.join(paths)}").split()
    ]


def top_device(frame, vm, disk):
    first = frame.row("vm_storage", vm=vm, name=disk)["devices"].split(", ")[0]
    return re.sub(r".*\((.*)\)", r"\1", first)


def test_each_of_libvirts_disks_lies_on_the_device_behind_its_link(host, domain, watch):
    expected = [*kernel_names(host, *LINKS.values(), spare_disk("d")), "vda"]
    frame = watch.until(lambda frame: frame.row("vm_storage", name="vda")["devices"])
    assert [top_device(frame, "db", disk) for disk in (*LINKS, "vde", "vdf")] == expected
