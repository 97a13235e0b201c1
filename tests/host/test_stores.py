"""Stores inside QEMU and on local disks, against virsh, ss, rbd and findmnt.

The guests are paused. QEMU's `qemu-io` command writes for them, which its counters include.
"""

import re
import subprocess

import pytest

from tests.support.core import run
from tests.support.hypervisor import domains, servers
from tests.support.hypervisor.host import spare_disk
from tests.support.needs import need

IQN = "iqn.2026-01.lab:san"
# The protocol, name, server and port of each disk, and the KiB of each of its writes.
DISKS = {
    "vda": ("rbd", "vms/root", "127.0.0.1", 3300, 4),
    "vdb": ("rbd", "vms/data", "127.0.0.1", 6789, 12),
    "vdc": ("nbd", "build", "localhost", 10810, 4),
    "vdd": ("iscsi", f"{IQN}/1", "127.0.0.1", 3260, 4),
}
_MONITOR = """<commandline xmlns='http://libvirt.org/schemas/domain/qemu/1.0'>
  <arg value='-monitor'/><arg value='tcp:127.0.0.1:4444,server=on,wait=off'/></commandline>"""
_WRITE = 'qemu-io -d virtio-disk{}/virtio-backend "aio_write -q 0 {}k"'
_WRITER = """
exec 3<>/dev/tcp/127.0.0.1/4444; cat <&3 >/dev/null &
while sleep 1; do [ -e /tmp/idle ] || printf '%s\\n' {} >&3; done
""".format(" ".join(f"'{_WRITE.format(n, each[-1])}'" for n, each in enumerate(DISKS.values())))


def network_disk(target, protocol, name, server, port):
    host = f"<host name='{server}' port='{port}'/>"
    return domains.disk(f"<source protocol='{protocol}' name='{name}'>{host}</source>", target)


def qemu(name, *files):
    drives = " ".join(f"-drive 'file={file},if=virtio,format=raw'" for file in files)
    return f"qemu-system-x86_64 -S -name {name} -m 16 -nodefaults -display none {drives}"


@pytest.fixture(scope="module")
def host(hypervisor):
    servers.nbd_server(hypervisor, 10810, "memory", "64M")
    servers.iscsi_target(hypervisor, IQN, spare_disk("b"))
    servers.ceph(hypervisor)
    hypervisor.sh("for name in root data; do rbd create --size 64 vms/$name; done")
    disks = "".join(network_disk(target, *each[:-1]) for target, each in DISKS.items())
    domains.domain(hypervisor, "db", disks, more=_MONITOR)
    hypervisor.write("/tmp/writer", _WRITER)
    hypervisor.sh("virsh -q suspend db; systemd-run -q bash /tmp/writer")
    return hypervisor


@pytest.fixture(scope="module")
def watch(host):
    with host.watch(interval_s=5, timeout_s=150) as watch:
        yield watch


def store(frame, kind):
    return frame.row("stores", kind=kind)


def healths(frame):
    return {store(frame, kind)["health"] for kind in ("rbd", "nbd", "iscsi")}


def healthy(frame):
    return healths(frame) == {"ok"}


def connections(host):
    """What `ss -ti` says of QEMU's connections other than its monitor's, by peer."""
    found = {}
    for line in host.sh("ss -HOtinp state established 'sport != 4444' | grep qemu").splitlines():
        found.setdefault(line.split()[3], []).append(line)
    return found


def test_each_has_the_name_that_its_own_tool_gives(host, watch):
    frame = watch.until(healthy)
    host.record("qemu-stores", "-d", 3, samples=8)
    assert {(row["kind"], row["name"], row["vms"]) for row in frame["stores"]} == {
        ("rbd", "vms", "db"),
        ("nbd", "localhost:10810", "db"),
        ("iscsi", IQN, "db"),
    }
    images = sorted(f"vms/{name}" for name in host.sh("rbd ls vms").split())
    assert store(frame, "rbd")["images"].split(",") == images
    assert frame.row("store_users", disk="vdd")["image"] == f"{IQN}/1"
    assert not frame.rows("unchecked", kinds="store health")


def test_the_peers_are_those_of_ss(host, watch):
    truth = {peer: len(lines) for peer, lines in connections(host).items()}
    frame = watch.until(
        lambda f: {m["name"]: m["connections"] for m in f["store_members"]} == truth
    )
    monitors = {row["name"] for row in frame.rows("store_members", role="monitor")}
    assert monitors <= {"127.0.0.1:3300", "127.0.0.1:6789"}
    assert {row["role"] for row in frame["store_members"]} == {"osd", "monitor", "server"}


def test_servers_that_stop_are_named(host, watch):
    def signal(name):
        host.sh(f"kill -{name} $(cat /run/ceph/osd.0.pid); systemctl kill -s {name} nbd-10810 tgt")

    signal("STOP")
    try:
        frame = watch.until(lambda frame: healths(frame) == {"stalled"})
        host.record("qemu-stores-stopped", "-d", 3, samples=7)
    finally:
        signal("CONT")
    silent = {(row["role"], row["state"]) for row in frame.rows("store_members", works=False)}
    assert silent == {("osd", "no reply"), ("server", "no reply")}
    watch.until(healthy)


def test_a_pools_sum_is_that_of_domblkstat_and_idle_disks_stay_healthy(host, watch):
    def written_until_idle():
        """The bytes by vmtop's rates since the last call, and by virsh since the start."""
        host.sh("touch /tmp/idle")
        total, idle_s = 0, 0
        while idle_s < 30:  # Longer than the period of every keepalive.
            frame = watch.next()
            rate = store(frame, "rbd")["bytes_per_s"] or 0
            total += rate * frame["interval_s"]
            idle_s = 0 if rate else idle_s + frame["interval_s"]
        assert healthy(frame)
        text = host.sh("virsh 'domblkstat db vda; domblkstat db vdb'; rm /tmp/idle")
        return total, sum(map(int, re.findall(r"wr_bytes (\d+)", text)))

    watch.fresh()
    _, before = written_until_idle()
    frames = [watch.until(lambda frame: store(frame, "rbd")["bytes_per_s"] > 0)]
    frames += [watch.next() for _ in range(8)]
    rest, after = written_until_idle()
    seen = sum((store(f, "rbd")["bytes_per_s"] or 0) * f["interval_s"] for f in frames) + rest
    assert seen == pytest.approx(after - before, rel=0.2)
    watch.until(
        lambda frame: frame.row("store_users", disk="vdb")["bytes_pct"] == pytest.approx(75)
    )


def test_round_trip_and_retransmits_are_those_of_ss(host, watch):
    def of_ss(pattern):
        (line,) = connections(host)["127.0.0.1:10810"]
        return float((re.search(pattern, line) or (0, 0))[1])

    host.sh("""tc -batch - <<END
        qdisc add dev lo root handle 1: prio bands 4
        qdisc add dev lo parent 1:4 netem delay 150ms
        filter add dev lo parent 1: protocol ip u32 match ip dport 10810 0xffff flowid 1:4\nEND""")
    try:
        watch.until(lambda frame: store(frame, "nbd")["rtt_ms"] > 130)
        host.sh("tc qdisc change dev lo parent 1:4 netem loss 100%")
        watch.until(lambda frame: store(frame, "nbd")["retransmits_per_s"] > 0)
        frame = watch.until(lambda frame: store(frame, "nbd")["health"] == "stalled")
        member = frame.row("store_members", name="127.0.0.1:10810")
        assert (member["state"], member["unacked"] > 0) == ("unreachable", True)
        assert member["rtt_ms"] == of_ss(r" rtt:([\d.]+)")  # It no longer changes.
        assert 0 < member["send_queue_bytes"] <= of_ss(r"^\d+ +(\d+)")
    finally:
        host.sh("tc qdisc del dev lo root")


def test_a_disk_that_is_plugged_in_later_has_its_peer(host, watch):
    servers.nbd_server(host, 10811, "memory", "64M")
    host.write("/tmp/disk.xml", network_disk("vde", "nbd", "data", "127.0.0.1", 10811))
    host.sh("virsh attach-device db /tmp/disk.xml")
    frame = watch.until(lambda f: f.row("stores", name="127.0.0.1:10811")["health"] == "ok")
    assert frame.row("store_members", store="127.0.0.1:10811")["connections"] == 1

    host.sh("systemctl kill -s KILL nbd-10811")
    watch.until(lambda frame: frame.row("stores", name="127.0.0.1:10811")["health"] == "stalled")


@pytest.fixture(scope="module")
def without_ceph(host):
    """The remaining tests run faster without its daemons."""
    host.sh(
        "kill -9 $(cat /run/libvirt/qemu/db.pid) $(cat /run/ceph/osd.0.pid /run/ceph/mon.a.pid)"
    )
    return host


def test_a_qemu_in_another_network_namespace_has_its_round_trip(without_ceph, watch):
    without_ceph.sh(f"""
        ip netns add pod; ip -n pod link set lo up
        ip netns exec pod nbdkit --ipaddr ::1 memory 64M >/dev/null 2>&1
        systemd-run -q ip netns exec pod {qemu("pod", "nbd://[::1]/pod")}
    """)
    watch.until(lambda frame: frame.row("store_members", name="[::1]:10809")["rtt_ms"] > 0)


def test_volumes_and_filesystems_of_one_disk_are_neighbours(without_ceph, watch):
    files = ("/mnt/xfs/a.img", "/mnt/merged/b.img", "/mnt/memory/c.img")
    disk, size, free = without_ceph.sh(f"""
        exec 3>&1 >/dev/null; vgcreate vg {spare_disk("a")}
        lvcreate -y -L 64M -n mail vg; lvcreate -y -L 320M -n files vg; mkfs.xfs -q /dev/vg/files
        mount --mkdir /dev/vg/files /mnt/xfs; mkdir /mnt/xfs/{{lower,upper,work}}
        mount --mkdir -t overlay overlay /mnt/merged \\
            -o lowerdir=/mnt/xfs/lower,upperdir=/mnt/xfs/upper,workdir=/mnt/xfs/work
        mount --mkdir -t tmpfs -o size=80M tmpfs /mnt/memory; truncate -s 1M {" ".join(files)}
        systemd-run -q {qemu("mail", "/dev/vg/mail")}; systemd-run -q {qemu("web", *files)}
        lsblk -dno KNAME {spare_disk("a")} >&3; findmnt -bno SIZE,AVAIL /mnt/xfs >&3
    """).split()
    expected = {
        ("disk", disk, "mail,web", "ok"),
        ("xfs", "/mnt/xfs (vg-files)", "web", "ok"),
        ("overlay", "/mnt/merged (vg-files)", "web", "ok"),
        ("tmpfs", "/mnt/memory", "web", "ok"),
    }
    watch.until(
        lambda f: {(s["kind"], s["name"], s["vms"], s["health"]) for s in f["stores"]} >= expected
    )
    used_pct = pytest.approx(100 - 100 * int(free) / int(size), abs=0.1)
    watch.until(lambda frame: store(frame, "xfs")["used_pct"] == used_pct)


def test_btrfs_lies_on_all_its_devices_and_is_degraded_without_one(without_ceph, watch):
    need("mkfs.btrfs")
    host = without_ceph
    (directory := host.lab.path("-btrfs")).mkdir()
    files = [directory / name for name in ("one", "two")]
    run("truncate", "-s", "200M", *files)
    run("mkfs.btrfs", "-q", "--mixed", "-d", "raid1", "-m", "raid1", *files)
    host.write("/tmp/btrfs.tgz", subprocess.check_output(["tar", "-czSC", directory, "one", "two"]))
    host.sh(f"""
        cd /srv; tar -xf /tmp/btrfs.tgz; losetup /dev/loop1 one; losetup /dev/loop2 two
        mount --mkdir -o device=/dev/loop2 /dev/loop1 /mnt/btrfs; truncate -s 1M /mnt/btrfs/a.img
        systemd-run -q --unit wiki {qemu("wiki", "/mnt/btrfs/a.img")}
    """)
    found = store(watch.until(lambda frame: store(frame, "btrfs")["vms"] == "wiki"), "btrfs")
    assert (found["name"], found["health"]) == ("/mnt/btrfs (loop1+loop2)", "ok")
    host.sh("""
        systemctl stop wiki; umount /mnt/btrfs; losetup -d /dev/loop2
        mount -o degraded /dev/loop1 /mnt/btrfs
    """)
    host.capture("btrfs-degraded", "/sys/fs/btrfs/*/devices/*", "/sys/fs/btrfs/*/devinfo/*/missing")
    frame = watch.until(lambda frame: store(frame, "btrfs")["health"] == "degraded")
    assert frame.row("store_members", name="devid 2")["works"] is False


def test_a_gluster_volume_has_its_brick(without_ceph, watch):
    image = "gluster://192.0.2.1/images/a.img"
    status = without_ceph.sh(f"""
        ip address add 192.0.2.1/32 dev lo; mkdir /srv/brick; systemctl start glusterd
        gluster --mode=script volume create images 192.0.2.1:/srv/brick force
        gluster --mode=script volume start images; truncate -s 1M /srv/brick/a.img
        systemd-run -q {qemu("files", image)}; gluster volume status images
    """)
    frame = watch.until(lambda frame: store(frame, "gluster")["health"] == "ok")
    port = re.search(r"/srv/brick +(\d+)", status)[1]
    members = {(row["role"], row["name"]) for row in frame.rows("store_members", store="images")}
    assert members == {("server", "192.0.2.1:24007"), ("brick", f"192.0.2.1:{port}")}
    assert store(frame, "gluster")["images"] == "images/a.img"
