"""Disks that QEMU itself reaches: Ceph, NBD, iSCSI and Gluster, against virsh, ss and rbd."""

import json
import re

import pytest

from tests.support.hypervisor import domains, servers
from tests.support.watch import agree

IQN = "iqn.2026-01.lab:san"
# The source of each domain's disk, and qemu-img's name for it.
DISKS = {
    "db": ("rbd", "vms/db-disk", "127.0.0.1", 3300, "rbd:vms/db-disk"),
    "backup": ("rbd", "vms/backup-disk", "127.0.0.1", 6789, "rbd:vms/backup-disk"),
    "build": ("nbd", "build", "localhost", 10810, "nbd://127.0.0.1:10810/build"),
    "mail": ("iscsi", f"{IQN}/1", "127.0.0.1", 3260, f"iscsi://127.0.0.1/{IQN}/1"),
    "wiki": (
        "gluster",
        "images/wiki.img",
        "192.0.2.1",
        24007,
        "gluster://192.0.2.1/images/wiki.img",
    ),
}


def network_disk(protocol, name, server, port, target="vda"):
    host = f"<host name='{server}' port='{port}'/>"
    return domains.disk(f"<source protocol='{protocol}' name='{name}'>{host}</source>", target)


@pytest.fixture(scope="module")
def host(hypervisor):
    servers.ceph(hypervisor)
    servers.nbd_server(hypervisor, 10810, "memory", "64M")
    servers.iscsi_target(hypervisor, IQN, servers.DelayedDevice(hypervisor, "lun").path)
    hypervisor.sh("""
        exec >/dev/null
        for name in db backup; do rbd create --size 64 vms/$name-disk; done
        ip link add gl type dummy; ip address add 192.0.2.1/32 dev gl; ip link set gl up
        mkdir -m 777 /srv/brick; systemctl start glusterd
        gluster --mode=script volume create images 192.0.2.1:/srv/brick force
        gluster --mode=script volume start images
        qemu-img create -f raw gluster://192.0.2.1/images/wiki.img 64M 2>&1
        chmod 666 /srv/brick/wiki.img
    """)
    for name, (*source, url) in DISKS.items():
        sectors, hz = (32, 10) if name == "backup" else (8, 4)
        domains.boot_sector(hypervisor, url, "write", sectors, hz)
        display = "<graphics type='vnc' port='5900' listen='127.0.0.1'/>" * (name == "db")
        domains.domain(hypervisor, name, network_disk(*source) + display)
    hypervisor.sh("systemd-run -q bash -c 'exec 3<>/dev/tcp/127.0.0.1/5900; sleep infinity'")
    return hypervisor


@pytest.fixture(scope="module")
def watch(host):
    with host.watch(interval_s=2) as watch:
        watch.until(lambda f: all(f.vm(name)["ios_per_s"] > 0 for name in DISKS))
        yield watch


def store(frame, kind):
    return frame.row("stores", kind=kind)


def healthy(frame):
    return all(store(frame, kind)["health"] == "ok" for kind, *_ in DISKS.values())


def connections(host, *names):
    """What `ss -ti` says of each of these domains' outgoing connections, by peer."""
    pids = [host.sh(f"cat /run/libvirt/qemu/{name}.pid").strip() for name in names]
    found = {}
    for line in host.sh("ss -HOtinp state established '( not sport = 5900 )'").splitlines():
        if any(f"pid={pid}," in line for pid in pids):
            found.setdefault(line.split()[3], []).append(line)
    return found


def test_each_has_the_name_that_its_own_tool_gives(host, watch):
    frame = watch.until(healthy)
    assert {(row["kind"], row["name"], row["vms"]) for row in frame["stores"]} == {
        ("rbd", "vms", "backup,db"),
        ("nbd", "localhost:10810", "build"),
        ("iscsi", IQN, "mail"),
        ("gluster", "images", "wiki"),
    }
    images = sorted(f"vms/{name}" for name in host.sh("rbd ls vms").split())
    assert store(frame, "rbd")["images"].split(",") == images
    assert frame.row("store_users", vm="mail")["image"] == f"{IQN}/1"
    assert not frame.rows("unchecked", kinds="store health")
    host.record("qemu-stores", samples=6)


def test_a_pools_sum_is_that_of_domblkstat(host, watch):
    def written():
        text = host.sh("virsh 'domblkstat db vda; domblkstat backup vda'")
        return sum(map(int, re.findall(r"wr_bytes (\d+)", text)))

    agree(watch, written, lambda frame: store(frame, "rbd")["bytes_per_s"])
    watch.until(lambda f: 80 < f.row("store_users", vm="backup")["bytes_pct"] < 97)


def test_the_peers_are_those_of_ss_and_of_the_osd_map(host, watch):
    def same_peers(frame):
        for kind in ("rbd", "nbd", "iscsi", "gluster"):
            row = store(frame, kind)
            members = frame.rows("store_members", store_key=row["key"])
            truth = connections(host, *row["vms"].split(","))
            assert {m["name"]: m["connections"] for m in members} == {
                peer: len(lines) for peer, lines in truth.items()
            }
        return True

    frame = watch.until(same_peers)
    (osd,) = json.loads(host.sh("ceph osd dump -f json"))["osds"]
    addresses = {each["addr"] for each in osd["public_addrs"]["addrvec"]}
    assert {row["name"] for row in frame.rows("store_members", role="osd")} <= addresses
    assert {row["role"] for row in frame["store_members"]} == {"osd", "monitor", "server", "brick"}


def test_round_trip_and_retransmits_are_those_of_ss(host, watch):
    def of_ss(pattern):
        ((line,),) = connections(host, "build").values()
        return float((re.search(pattern, line) or (0, 0))[1])

    host.sh("""
        tc qdisc add dev lo root handle 1: prio bands 4
        tc qdisc add dev lo parent 1:4 netem delay 60ms
        tc filter add dev lo parent 1: protocol ip u32 match ip dport 10810 0xffff flowid 1:4
    """)
    try:
        watch.until(
            lambda f: (
                60 < store(f, "nbd")["rtt_ms"] == pytest.approx(of_ss(r" rtt:([\d.]+)"), rel=0.1)
            )
        )
        before, total = of_ss(r"retrans:\d+/(\d+)"), 0
        watch.fresh()
        host.sh("tc qdisc change dev lo parent 1:4 netem loss 100%")
        while store(frame := watch.next(), "nbd")["health"] != "stalled":
            total += store(frame, "nbd")["retransmits_per_s"] * frame["interval_s"]
        assert total == pytest.approx(of_ss(r"retrans:\d+/(\d+)") - before, abs=2.5)
        assert total > 2.5
        member = frame.row("store_members", store="localhost:10810")
        assert (member["state"], member["unacked"] > 0) == ("unreachable", True)
        ((line,),) = connections(host, "build").values()
        assert member["send_queue_bytes"] == int(line.split()[1])
    finally:
        host.sh("tc qdisc del dev lo root")
    watch.until(healthy)


def test_servers_that_stop_are_named(host, watch):
    def signal(name):
        host.sh(f"""
            kill -{name} $(cat /run/ceph/osd.0.pid /run/gluster/vols/images/*.pid)
            systemctl kill -s {name} nbd-10810 tgt
        """)

    signal("STOP")
    try:
        frame = watch.until(lambda f: {row["health"] for row in f["stores"]} == {"stalled"})
        silent = {(row["role"], row["state"]) for row in frame.rows("store_members", works=False)}
        assert silent == {("osd", "no reply"), ("server", "no reply"), ("brick", "no reply")}
        with host.watch() as started_later:
            started_later.until(lambda f: store(f, "nbd")["health"] == "stalled")
        host.record("qemu-stores-stopped", samples=12)
    finally:
        signal("CONT")
    watch.until(healthy)


def test_idle_disks_stay_healthy(host, watch):
    host.sh(f"virsh '{'; '.join(f'suspend {name}' for name in DISKS)}'")
    try:
        watch.until(lambda frame: not any(row["ios_per_s"] for row in frame["stores"]))
        assert all(
            healthy(watch.next()) for _ in range(20)
        )  # Longer than every keepalive's period.
    finally:
        host.sh(f"virsh '{'; '.join(f'resume {name}' for name in DISKS)}'")


def test_a_disk_that_is_plugged_in_later_has_its_peer(host, watch):
    servers.nbd_server(host, 10811, "memory", "64M")
    domains.disk_domain(host, "web", "/srv/web.img", hz=4)
    watch.until(lambda frame: frame.vm("web")["ios_per_s"] > 0)
    host.write("/tmp/disk.xml", network_disk("nbd", "data", "127.0.0.1", 10811, "vdb"))
    host.sh("virsh attach-device web /tmp/disk.xml")
    frame = watch.until(lambda f: f.row("stores", name="127.0.0.1:10811")["health"] == "ok")
    assert frame.row("store_members", store="127.0.0.1:10811")["connections"] == 1

    host.sh("systemctl kill -s KILL nbd-10811")
    watch.until(lambda frame: frame.row("stores", name="127.0.0.1:10811")["health"] == "stalled")


def test_a_qemu_in_another_network_namespace_has_its_round_trip(host, watch):
    host.sh("""
        ip netns add pod; ip -n pod link set lo up
        systemd-run -q ip netns exec pod nbdkit --foreground --ipaddr ::1 memory 64M
    """)
    host.until("ip netns exec pod ss -Hltn | grep 10809", "nbdkit")
    host.sh("""
        systemd-run -q ip netns exec pod qemu-system-x86_64 -S -name pod -m 16 -nodefaults \\
            -display none -drive 'file=nbd://[::1]/pod,if=virtio,format=raw'
    """)
    watch.until(lambda frame: frame.row("store_members", name="[::1]:10809")["rtt_ms"] > 0)
