"""VMs whose monitor belongs to a pod's libvirt, as under KubeVirt, to a user's, or to Incus."""

import re

import pytest

from tests.support.hypervisor import domains
from tests.support.hypervisor.host import spare_disk
from tests.support.watch import agree

RELAXED_LIMITS = True
HOT_PLUGGED = "/var/run/kubevirt/hotplug-disks/data"
IN_POD = "nsenter -a -t $(systemctl show -P MainPID compute) virsh -q"
AS_ALICE = "runuser -u alice -- virsh -q -c qemu:///session"
PROCESS_FILES = ("cgroup", "cmdline", "fd/*", "fdinfo/*", "mountinfo", "stat", "status")


@pytest.fixture(scope="module")
def watch(hypervisor):
    with hypervisor.watch("--no-bpf", tracing=True, interval_s=6, timeout_s=500) as watch:
        yield watch


def write_domain(host, file, name, image):
    domains.boot_sector(host, image, "write", hz=2)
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


@pytest.fixture(scope="module")
def session(hypervisor):
    write_domain(hypervisor, "/srv/desk.xml", "desk", spare_disk("b"))
    hypervisor.sh(f"""
        useradd -m -G kvm,disk alice; cd /
        mkdir -p ~alice/.cache/libvirt/qemu  # Probing each QEMU again would take minutes.
        cp -r /var/cache/libvirt/qemu/capabilities ~alice/.cache/libvirt/qemu; chown -R alice ~alice
        {AS_ALICE} create /srv/desk.xml >/dev/null 2>&1
    """)


@pytest.fixture(scope="module")
def incus(hypervisor):
    domains.boot_sector(hypervisor, spare_disk("c"), "write", hz=2)
    hypervisor.sh(f"""
        # At its start Incus asks an image server for instance types, and gives QEMU a few seconds
        # to list its features.
        systemctl set-property --runtime incus IPAddressDeny=any
        systemctl set-environment INCUS_SKIP_INSTANCE_TYPES=1
        for _ in 1 2 3 4; do
            systemctl restart incus
            if incus info | grep -q "driver: .*qemu"; then break; fi
        done
        ip link add br0 type bridge; ip link set br0 up
        incus storage create default dir
        incus project create team -c features.profiles=false
        incus profile device add default root disk path=/ pool=default size=64MiB
        incus profile device add default eth0 nic nictype=bridged parent=br0
        incus profile device add default data disk source={spare_disk("c")} \\
            boot.priority=9 io.cache=none
        incus --project team init app --empty --vm -c security.secureboot=false \\
            -c security.csm=true -c limits.memory=128MiB -c limits.cpu=2
        incus --project team start app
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


def test_a_users_vm_has_the_figures_of_its_traced_requests(hypervisor, session, watch):
    frame = watch.until(lambda frame: frame.vm("desk")["await_ms"] > 0)
    assert frame.vm("desk")["io_source"].startswith("ftrace")
    assert says_why(frame, "desk", "qemu:///session")
    agree(
        watch,
        lambda: requests_of(hypervisor, AS_ALICE, "desk"),
        lambda f: f.vm("desk")["ios_per_s"],
    )
    hypervisor.sh(f"cd /; {AS_ALICE} suspend desk")


def test_incus_has_its_size_and_disks_outside_its_command_line(hypervisor, incus, watch):
    frame = watch.until(
        lambda frame: frame.vm("app")["vcpus"] == 2 and frame.rows("vm_disks", vm="app")
    )
    vm = frame.row("vms", name="app", manager="incus", project="team")
    hypervisor.capture(
        "vm-incus",
        *(f"/proc/{vm['pid']}/{name}" for name in PROCESS_FILES),
        "/run/incus/*/qemu.conf",
        "/sys/class/block/*/dev",
        "/proc/1/mountinfo",
    )
    device = hypervisor.sh(f"basename $(readlink -f {spare_disk('c')})").strip()
    assert (vm["memory_bytes"], vm["memory_source"]) == (128 << 20, "start")
    assert says_why(frame, "app", "Incus holds")

    def writes(frame):
        places = {row["name"]: row["devices"] for row in frame.rows("vm_storage", vm="app")}
        assert places == {"root.img": "vda", device: device}
        ios_per_s = frame.row("vm_disks", vm="app", name=device)["ios_per_s"]
        return 1 < ios_per_s == pytest.approx(frame.disk(device)["ios_per_s"], rel=0.15)

    watch.until(writes)
    hypervisor.sh("incus --project team stop --force app")
