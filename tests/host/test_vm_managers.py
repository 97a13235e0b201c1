"""VMs whose monitor belongs to a pod's libvirt, as under KubeVirt, to a user's, or to Incus."""

import re

import pytest

from tests.support.hypervisor import domains, incus
from tests.support.hypervisor.host import spare_disk

RELAXED_LIMITS = True
HOT_PLUGGED = "/var/run/kubevirt/hotplug-disks/data"
IN_POD = "nsenter -a -t $(systemctl show -P MainPID compute) virsh -q"
AS_ALICE = "runuser -u alice -- virsh -q -c qemu:///session"
PROCESS_FILES = ("cgroup", "cmdline", "fd/*", "fdinfo/*", "mountinfo", "stat", "status")


@pytest.fixture
def watch(hypervisor):
    with hypervisor.watch(interval_s=6) as watch:
        yield watch


@pytest.fixture
def traced(hypervisor):
    with hypervisor.watch("--no-bpf", "--trace-budget", "100", tracing=True, interval_s=6) as watch:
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
def app(hypervisor):
    domains.boot_sector(hypervisor, spare_disk("c"), "write", hz=2)
    incus.start(hypervisor)
    hypervisor.sh(f"""
        ip link add br0 type bridge; ip link set br0 up
        incus profile device add default eth0 nic nictype=bridged parent=br0
        incus profile device add default data disk source={spare_disk("c")} \\
            boot.priority=9 io.cache=none
    """)
    incus.create(hypervisor, "app", cpus=2)
    hypervisor.sh(f"{incus.IN_PROJECT} start app")


def assert_counts_as_virsh(host, watch, virsh, domain, vm):
    """Compares the requests between two pauses, and leaves the guest paused."""

    def pause():
        stats = host.sh(f"cd /; {virsh} 'suspend {domain}; domblkstat {domain} vda'")
        return sum(map(int, re.findall(r"(?:rd|wr)_req (\d+)", stats)))

    def add(frame):
        amounts.append((frame.vm(vm)["ios_per_s"] or 0) * frame["interval_s"])
        return amounts[-1]

    before, amounts = pause(), []
    watch.until(lambda frame: frame.vm(vm)["ios_per_s"] == 0)
    host.sh(f"cd /; {virsh} resume {domain}")
    watch.until(lambda frame: add(frame) and sum(amounts) > 20)
    theirs = pause() - before
    watch.until(lambda frame: add(frame) == 0 == frame.vm(vm)["ios_per_s"])
    assert sum(amounts) == pytest.approx(theirs, rel=0.15)


def says_why(frame, name, why):
    vm = frame.row("vms", name=name, monitor=None, monitor_status="missing")
    assert why in vm["monitor_detail"]
    return any(vm["monitor_detail"] in row["lacks"] for row in frame["unchecked"])


def test_a_pods_vm_has_the_figures_of_its_cgroup(hypervisor, pod, watch):
    frame = watch.until(lambda frame: frame.vm("cache")["ios_per_s"] > 0)
    assert frame.row("vms", name="cache", manager="kubevirt", project="team", io_source="cgroup")
    assert says_why(frame, "cache", "KubeVirt pod")
    assert_counts_as_virsh(hypervisor, watch, IN_POD, "team_cache", "cache")


def test_a_device_node_that_a_pod_plugs_in_is_a_disk(hypervisor, pod, watch):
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


def test_a_users_vm_has_the_figures_of_its_traced_requests(hypervisor, session, traced):
    frame = traced.until(lambda frame: frame.vm("desk")["await_ms"] > 0)
    assert frame.vm("desk")["io_source"].startswith("ftrace")
    assert says_why(frame, "desk", "qemu:///session")
    assert_counts_as_virsh(hypervisor, traced, AS_ALICE, "desk", "desk")


def test_incus_has_its_size_and_disks_outside_its_command_line(hypervisor, app, traced):
    frame = traced.until(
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

    traced.until(writes)
    hypervisor.sh(f"{incus.IN_PROJECT} stop --force app")
