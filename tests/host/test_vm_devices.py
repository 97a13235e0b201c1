"""Disks behind the links of LVM, ZFS and udev, and behind a linked directory; hot-plug."""

import re

import pytest

from tests.support.hypervisor import domains
from tests.support.hypervisor.host import spare_disk

RELAXED_LIMITS = True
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
        for name in 100-disk-{{0,1,2}}; do
            lvcreate -qy -Zn -L 64M -n vm-$name pve
        done
        modprobe zfs; zpool create -f tank {spare_disk("b")}
        zfs create -s -V 64M tank/vm-100-disk-0
        mkfs.ext4 -q {spare_disk("d")}; mkdir -p /mnt/d /srv/own; mount {spare_disk("d")} /mnt/d
        ln -s /mnt/d /srv/linked; truncate -s 64M /srv/{{linked,own}}/disk.img
        ip link add br0 up type bridge; udevadm settle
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
    more = """<maxMemory slots='2' unit='GiB'>2</maxMemory>
        <cpu><numa><cell id='0' cpus='0' memory='32' unit='MiB'/></numa></cpu>"""
    domains.domain(host, "db", disks, more=more)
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


def test_what_virsh_attaches_and_limits_is_followed(host, domain, watch):
    host.write(
        "/tmp/dimm.xml",
        "<memory model='dimm'><target><size unit='MiB'>128</size><node>0</node></target></memory>",
    )
    host.sh(
        f"""virsh -q 'attach-disk db /dev/pve/vm-100-disk-2 vdg --subdriver raw
        attach-interface db bridge br0 --model virtio --mac 52:54:00:00:00:07
        attach-device db /tmp/dimm.xml
        blkdeviotune db vda --write-iops-sec 5
        blkiotune db --device-read-iops-sec {spare_disk("c")},77
        schedinfo db --set global_quota=40000'""".replace("\n       ", ";")
    )
    (device,) = kernel_names(host, "/dev/pve/vm-100-disk-2")
    facts = host.sh("virsh -q 'domiflist db; domstats --balloon db'")
    tap, memory_kib = facts.split()[0], int(re.search(r"balloon.maximum=(\d+)", facts)[1])

    def followed(frame):
        assert frame.row("vm_storage", name="vdg")["devices"]
        assert top_device(frame, "db", "vdg") == device
        assert frame.row("vm_nics", vm="db", name=tap)["mac"] == "52:54:00:00:00:07"
        assert frame.row("vms", name="db", memory_bytes=memory_kib << 10, memory_source="libvirt")
        assert frame.row("vm_setup", vm="db")["quota_pct"] == 40
        assert frame.row("io_limits", disk="vdd", set_by="cgroup", kind="read_iops", limit=77)
        return frame.row("io_limits", disk="vda", limit=5, as_of="now")["used_pct"] == 0

    watch.until(followed)
    assert memory_kib == (32 + 128) << 10
