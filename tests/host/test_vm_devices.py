"""Disks behind links, and devices and limits that change while a VM runs."""

import re

import pytest

from tests.support.hypervisor import domains
from tests.support.hypervisor.host import spare_disk
from tests.support.hypervisor.processes import files_of, qmp, start_qemu

LINKS = {
    "vda": "/dev/pve/vm-100-disk-0",
    "vdb": "/dev/mapper/pve-vm--100--disk--1",
    "vdc": "/dev/zvol/tank/vm-100-disk-0",
    "vdd": spare_disk("c"),
}
BY_FD = "format=raw,if=virtio,auto-read-only=off"
MIB = 1 << 20
NUMA = """<maxMemory slots='4' unit='GiB'>4</maxMemory>
    <cpu><numa><cell id='0' cpus='0' memory='32' unit='MiB'/></numa></cpu>"""


@pytest.fixture(scope="module")
def host(hypervisor):
    hypervisor.sh(f"""
        vgcreate -q pve {spare_disk("a")}
        for name in 100-disk-{{0,1,2}} 7-disk-{{0,1,2}} 7-efi; do
            lvcreate -qy -Zn -L 64M -n vm-$name pve
        done
        modprobe zfs; zpool create -f tank {spare_disk("b")}
        zfs create -s -V 64M tank/vm-100-disk-0
        mkfs.ext4 -q {spare_disk("d")}; mkdir -p /mnt/d /srv/own; mount {spare_disk("d")} /mnt/d
        ln -s /mnt/d /srv/linked; truncate -s 64M /srv/{{linked,own}}/disk.img /srv/set{{1,2}}.img
        ip link add br0 type bridge; ip link set br0 up; udevadm settle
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
    domains.domain(host, "db", disks, more=NUMA)
    host.sh("virsh -q suspend db")


def throttled(number):
    """A disk as Proxmox 9 gives it."""
    file = {"driver": "host_device", "filename": f"/dev/pve/vm-7-disk-{number}"}
    name = f"drive-scsi{number}"
    group = {"qom-type": "throttle-group", "id": f"throttle-{name}", "limits": {"iops-total": 100}}
    node = {"driver": "throttle", "throttle-group": group["id"], "node-name": name}
    device = {"driver": "scsi-hd", "drive": name, "id": f"scsi{number}"}
    return group, node | {"file": {"driver": "raw", "file": file}}, device


@pytest.fixture(scope="module")
def shop(host):
    group, node, device = throttled(0)
    flash = {"driver": "host_device", "filename": "/dev/pve/vm-7-efi"}
    return start_qemu(
        host, "shop", "-S", "-m", "32,slots=4,maxmem=4G", "-device", "virtio-scsi-pci",
        "-object", group, "-blockdev", node, "-device", device,
        "-blockdev", {"driver": "raw", "node-name": "efi", "size": 256 << 10, "file": flash},
        "-machine", "pc,pflash0=efi",
        "-add-fd", "fd=5,set=1", "-drive", f"file=/dev/fdset/1,{BY_FD},id=one,iops=70",
        "-add-fd", "fd=6,set=2", "-drive", f"file=/dev/fdset/2,{BY_FD},id=two",
        "-object", "memory-backend-file,id=m,size=8M,mem-path=/mnt/d/ram",
        "-serial", "file:/mnt/d/serial",
        redirections="5<>/srv/set1.img 6<>/srv/set2.img 7<>/mnt/d/inherited.img",
    )  # fmt: skip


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


def test_flash_and_stray_files_are_on_no_device(host, shop, domain, watch):
    pids = shop, int(host.sh("cat /run/libvirt/qemu/db.pid"))
    links = ("/dev/pve/*", "/dev/mapper/pve*", "/dev/zvol/*/*", spare_disk("c"), "/srv/linked")
    host.capture("vm-links", *files_of(*pids), *links, "/sys/class/block/*/dev")
    frame = watch.until(
        lambda f: all(row["devices"] for row in f.rows("vm_storage", vm="shop")) and f.vm("shop")
    )
    assert [row["name"] for row in frame.rows("vm_storage", vm="shop")] == ["one", "scsi0", "two"]
    own, flash, stray = kernel_names(
        host, "/dev/pve/vm-7-disk-0", "/dev/pve/vm-7-efi", spare_disk("d")
    )
    assert [frame.disk(name)["vms"] for name in (own, flash, stray)] == ["shop", None, "db"]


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


def test_what_is_plugged_and_limited_over_qmp_is_followed(host, shop, watch):
    for number in (1, 2):
        group, node, device = throttled(number)
        qmp(host, "shop", ("object-add", group), ("blockdev-add", node), ("device_add", device))
        file = f"/dev/{kernel_names(host, f'/dev/pve/vm-7-disk-{number}')[0]}"
        watch.until(
            lambda f, file=file, name=device["id"]: f.row("vm_storage", name=name, file=file)[
                "devices"
            ]
        )
    limits = {"path": "throttle-drive-scsi2", "property": "limits", "value": {"iops-total": 5000}}
    legacy = dict.fromkeys(("bps", "bps_rd", "bps_wr", "iops_rd", "iops_wr"), 0)
    backends = ({"qom-type": "memory-backend-ram", "id": i, "size": 128 * MIB} for i in "ab")
    tap = {"type": "tap", "id": "n", "ifname": "late0", "script": "no", "downscript": "no"}
    nic = {"driver": "virtio-net-pci", "netdev": "n", "mac": "52:54:00:00:00:08", "romfile": ""}
    *_, summary = qmp(
        host, "shop", ("qom-set", limits),
        ("block_set_io_throttle", legacy | {"device": "one", "iops": 900}),
        *(("object-add", each) for each in backends),
        ("device_add", {"driver": "pc-dimm", "id": "dimm", "memdev": "a"}),
        ("device_add", {"driver": "virtio-mem-pci", "memdev": "b", "requested-size": 64 * MIB}),
        ("netdev_add", tap),
        ("device_add", nic),
        ("query-memory-size-summary", {}),
    )  # fmt: skip

    def followed(frame):
        assert frame.row(
            "vms", name="shop", memory_bytes=sum(summary.values()), memory_source="qmp"
        )
        assert frame.row("vm_nics", vm="shop", name="late0")["mac"] == "52:54:00:00:00:08"
        return frame.row("io_limits", disk="scsi2", limit=5000, as_of="now")

    frame = watch.until(followed)
    assert sum(summary.values()) == (32 + 128) * MIB  # No guest has taken virtio-mem's blocks.
    assert frame.row("io_limits", disk="one", limit=70, as_of="start")
    host.record("vm-plugged", samples=8)


def test_what_is_unplugged_leaves_its_device(host, shop, watch):
    (device,) = kernel_names(host, "/dev/pve/vm-7-disk-0")
    qmp(host, "shop", ("device_del", {"id": "scsi0"}))
    watch.until(lambda frame: not frame.rows("vm_storage", name="scsi0"))
    qmp(host, "shop", ("blockdev-del", {"node-name": "drive-scsi0"}))
    frame = watch.until(lambda frame: frame.disk(device)["vms"] is None)
    assert all(row["devices"] for row in frame.rows("vm_storage", vm="shop"))
