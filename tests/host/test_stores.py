"""Ceph, NBD and iSCSI disks of a libvirt domain, against ss and virsh.

The guest is paused. QEMU's `qemu-io` command writes for it, which its counters include.
"""

import re

import pytest

from tests.support import saved_hosts
from tests.support.hypervisor import domains, servers
from tests.support.hypervisor.host import spare_disk
from tests.support.hypervisor.processes import start_writer
from tests.support.watch import agree

RELAXED_LIMITS = True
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
while sleep 1; do
    if [ ! -e /tmp/idle ] || rm /tmp/once 2>/dev/null; then printf '%s\\n' {} >&3; fi
done
""".format(" ".join(f"'{_WRITE.format(n, each[-1])}'" for n, each in enumerate(DISKS.values())))


def network_disk(target, protocol, name, server, port):
    host = f"<host name='{server}' port='{port}'/>"
    return domains.disk(f"<source protocol='{protocol}' name='{name}'>{host}</source>", target)


@pytest.fixture(scope="module")
def host(hypervisor):
    servers.nbd_server(hypervisor, 10810, "memory", "64M")
    servers.iscsi_target(hypervisor, IQN, spare_disk("b"))
    servers.ceph(hypervisor)
    hypervisor.sh("for name in root data; do rbd create --size 64 vms/$name; done")
    disks = "".join(network_disk(target, *each[:-1]) for target, each in DISKS.items())
    domains.domain(hypervisor, "db", disks, more=_MONITOR, paused=True)
    hypervisor.write("/tmp/writer", _WRITER)
    hypervisor.sh("systemd-run -q bash /tmp/writer")
    return hypervisor


@pytest.fixture(scope="module")
def watch(host):
    with host.watch(interval_s=8) as watch:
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


def test_the_disks_have_their_stores(host):
    """It comes first, because an emulated host is too slow for two agents."""
    frames = saved_hosts.frames(host.record("qemu-stores", "-d", 8, samples=7))
    assert {row["images"] for row in frames[-1]["stores"]} == {
        "vms/data,vms/root",
        "localhost:10810/build",
        f"{IQN}/1",
    }


def test_the_peers_are_those_of_ss(host, watch):
    truth = {peer: len(lines) for peer, lines in connections(host).items()}
    frame = watch.until(
        lambda f: {m["name"]: m["connections"] for m in f["store_members"]} == truth
    )
    monitors = {row["name"] for row in frame.rows("store_members", role="monitor")}
    assert monitors <= {"127.0.0.1:3300", "127.0.0.1:6789"}
    assert {row["role"] for row in frame["store_members"]} == {"osd", "monitor", "server"}


def written(host, *disks):
    """The requests, bytes and nanoseconds of these disks' writes, by `virsh domblkstat`."""
    text = host.sh(f"virsh '{'; '.join(f'domblkstat db {disk}' for disk in disks)}'")
    names = "wr_req", "wr_bytes", "wr_total_times"
    return [sum(map(int, re.findall(rf"{name} (\d+)", text))) for name in names]


@pytest.fixture
def idle(host, watch):
    host.sh("touch /tmp/idle")
    yield
    host.sh("rm /tmp/idle")


def test_a_pools_sums_and_shares_are_those_of_domblkstat(host, watch, idle):
    """One write to each image, between two idle periods, gives both tools the same requests."""

    def agrees(_):
        watch.fresh(), watch.until(lambda frame: store(frame, "rbd")["ios_per_s"] == 0)
        before = written(host, "vda", "vdb")
        host.sh("touch /tmp/once")
        frame = watch.until(lambda frame: store(frame, "rbd")["ios_per_s"])
        after, pool = written(host, "vda", "vdb"), store(frame, "rbd")
        requests, size, time_ns = (b - a for a, b in zip(before, after, strict=True))
        assert (requests, size) == (2, 16 << 10)
        assert pool["bytes_per_s"] / pool["ios_per_s"] == pytest.approx(size / 2, rel=0.01)
        assert pool["bytes_per_s"] * frame["interval_s"] == pytest.approx(size, rel=0.15)
        assert pool["await_ms"] == pytest.approx(time_ns / 2e6, rel=0.001)
        shares = {row["disk"]: row["bytes_pct"] for row in frame.rows("store_users", store="vms")}
        return shares == pytest.approx({"vda": 25, "vdb": 75})

    watch.until(agrees)


def test_the_round_trip_is_that_of_ss(host, watch, idle):
    """An idle connection keeps its last estimate."""

    def agrees(frame):
        found = connections(host)
        for kind, peer in (("nbd", "127.0.0.1:10810"), ("iscsi", "127.0.0.1:3260")):
            rtt_ms = float(re.search(r" rtt:([\d.]+)", found[peer][0])[1])
            assert store(frame, kind)["rtt_ms"] == pytest.approx(rtt_ms, abs=0.002)
        return True

    watch.until(lambda _: agrees(watch.fresh()))


def test_retransmits_are_those_of_ss(host, watch):
    def retransmits():
        (line,) = connections(host)["127.0.0.1:10810"]
        return sum(map(int, re.findall(r" retrans:\d+/(\d+)", line)))

    host.sh("""
        nft 'add table ip lab; add chain ip lab in { type filter hook input priority 0; }
            add rule ip lab in tcp dport 10810 meta length > 1000 numgen inc mod 2 == 0 drop'
    """)
    try:
        agree(watch, retransmits, lambda frame: store(frame, "nbd")["retransmits_per_s"])
    finally:
        host.sh("nft delete table ip lab")
    watch.until(lambda frame: store(frame, "nbd")["retransmits_per_s"] == 0)


def test_a_disk_that_is_plugged_in_has_its_peer(host, watch):
    """It gets a domain of its own: adding a node can hang while `qemu-io` is in use."""
    domains.domain(host, "late", paused=True)
    watch.until(lambda frame: frame.vm("late")["monitor_status"] == "ok")
    servers.nbd_server(host, 10811, "memory", "64M")
    host.write("/tmp/disk.xml", network_disk("vde", "nbd", "late", "127.0.0.1", 10811))
    host.sh("virsh -q attach-device late /tmp/disk.xml")
    peer = "127.0.0.1:10811"
    frame = watch.until(lambda frame: frame.row("store_members", store=peer)["rtt_ms"] > 0)
    assert frame.row("store_members", name=peer)["connections"] == len(connections(host)[peer])
    assert frame.row("store_users", store=peer, vm="late", disk="vde")["image"] == f"{peer}/late"
    host.sh("virsh -q destroy late")
    watch.until(lambda frame: not frame.rows("stores", name=peer))


def test_servers_that_stop_are_named(host, watch):
    def signal(name):
        host.sh(f"kill -{name} $(cat /run/ceph/osd.0.pid); systemctl kill -s {name} nbd-10810 tgt")

    signal("STOP")
    try:
        frame = watch.until(lambda frame: healths(frame) == {"stalled"})
        host.record("qemu-stores-stopped", "-d", 6, samples=4)
    finally:
        signal("CONT")
    silent = {(row["role"], row["state"]) for row in frame.rows("store_members", works=False)}
    assert silent == {("osd", "no reply"), ("server", "no reply")}
    watch.until(healthy)


def test_krbd_shares_the_pool_with_librbd_and_stalls_with_its_osd(host, watch):
    host.sh("touch /tmp/idle; rbd create --size 64 vms/mapped; rbd map vms/mapped")
    start_writer(host, "web", "/dev/rbd0")
    watch.until(lambda frame: store(frame, "rbd")["vms"] == "db,web")
    host.sh("virsh -q destroy db")
    watch.until(
        lambda f: (
            (pool := store(f, "rbd"))["health"] == "ok"
            and 0 < pool["bytes_per_s"] == pytest.approx(pool["own_bytes_per_s"], rel=0.2)
        )
    )
    host.sh("kill -STOP $(cat /run/ceph/osd.0.pid)")
    frame = watch.until(lambda frame: store(frame, "rbd")["health"] == "stalled")
    assert store(frame, "rbd")["detail"].startswith("rbd0 has")
