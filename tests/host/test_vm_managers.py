"""A VM whose monitor belongs to the libvirt in its pod, as under KubeVirt."""

import re

import pytest

from tests.support.hypervisor import domains
from tests.support.hypervisor.host import spare_disk
from tests.support.watch import agree

HOT_PLUGGED = "/var/run/kubevirt/hotplug-disks/data"
IN_POD = "nsenter -a -t $(systemctl show -P MainPID compute) virsh -q"


@pytest.fixture(scope="module")
def watch(hypervisor):
    with hypervisor.watch(interval_s=4, timeout_s=500) as watch:
        yield watch


def write_domain(host, file, name, image):
    domains.boot_sector(host, image, "write", hz=20)
    host.write(
        file,
        f"""<domain type='kvm'><name>{name}</name><memory unit='MiB'>32</memory>
          <os><type machine='pc'>hvm</type></os><features><acpi/></features>
          <devices><controller type='usb' model='none'/>{domains.disk(image)}</devices>
        </domain>""",
    )


@pytest.fixture(scope="module")
def pod(hypervisor):
    """As virt-launcher runs it: with its own namespaces, cgroup and libvirtd."""
    # A cgroup counts a flush as a write. A device without a write cache gets none.
    hypervisor.sh(f"""
        vgcreate -q pvc {spare_disk("a")}; lvcreate -qy -Zn -L 64M -n root pvc
        echo "write through" >/sys/block/dm-0/queue/write_cache
    """)
    write_domain(hypervisor, "/srv/pod.xml", "team_cache", "/dev/pvc/root")
    settings = ("cgroup_controllers = []", "namespaces = []", 'user = "root"', 'group = "root"')
    settings += ('stdio_handler = "file"', 'security_driver = "none"')
    hypervisor.write("/srv/pod.conf", "\n".join(settings) + "\n")
    hypervisor.sh(f"""
        systemd-run -q --unit compute --slice kubepods-burstable.slice \\
            -p IOAccounting=yes -p MemoryPressureWatch=skip \\
            -p PrivatePIDs=yes -p PrivateNetwork=yes -p ProtectControlGroups=yes \\
            -p TemporaryFileSystem=/run -p BindPaths=/srv/pod.conf:/etc/libvirt/qemu.conf libvirtd
        until {IN_POD} list >/dev/null 2>&1; do sleep 1; done
        {IN_POD} create /srv/pod.xml
        echo "20000 100000" >/sys/fs/cgroup/kubepods.slice/cpu.max  # SeaBIOS spins during I/O.
    """)


def requests_of(host, virsh, name):
    stats = host.sh(f"cd /; {virsh} domblkstat {name} vda")
    return sum(map(int, re.findall(r"(?:rd|wr)_req (\d+)", stats)))


def says_why(frame, name, why):
    vm = frame.row("vms", name=name, monitor=None, monitor_status="missing")
    assert why in vm["monitor_detail"]
    return any(vm["monitor_detail"] in row["lacks"] for row in frame["unchecked"])


def test_a_pods_vm_has_the_figures_of_its_cgroup(hypervisor, pod, watch):
    frame = watch.until(lambda frame: frame.vm("cache")["ios_per_s"] > 0)
    assert frame.row("vms", name="cache", manager="kubevirt", project="team", io_source="cgroup")
    assert says_why(frame, "cache", "KubeVirt pod")
    agree(
        watch,
        lambda: requests_of(hypervisor, IN_POD, "team_cache"),
        lambda f: f.vm("cache")["ios_per_s"],
    )


def test_a_device_node_that_a_pod_plugs_in_is_a_disk(hypervisor, pod, watch):
    hypervisor.sh(f"{IN_POD} suspend team_cache")  # Each running guest slows the emulated host.
    device = hypervisor.sh(f"""
        inside="nsenter -a -t $(systemctl show -P MainPID compute)"
        $inside mount -o remount,dev /run
        $inside mkdir -p $(dirname {HOT_PLUGGED})
        $inside mknod {HOT_PLUGGED} b $(stat -Lc '%Hr %Lr' {spare_disk("d")})
        {IN_POD} attach-disk team_cache {HOT_PLUGGED} vdb --sourcetype block --cache none >/dev/null
        basename $(readlink -f {spare_disk("d")})
    """).strip()
    watch.until(lambda frame: frame.row("vm_storage", vm="cache", name="data", devices=device))
    watch.until(lambda frame: frame.row("vm_disks", name="data", ios_per_s=0, source="cgroup"))
