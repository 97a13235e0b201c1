"""Runs the commands that findings print for bonds, libvirt's NICs, tc, conntrack, vhost threads
and Open vSwitch in a nested host, and sees the victim recover."""

import time

import pytest

from benchmarks.blind.failures.clients import FLOOD_BYTES, boot_disk, mac_of
from benchmarks.blind.hosts.network import BOND, BRIDGE, HZ, PINNED, PORTS, SLAVES, Network
from tests.support.core import Lab, wait_for
from tests.support.hypervisor.processes import start_qemu

WELL = 0.7  # Of the speed of a healthy guest.
FLOOD = 16  # Frames in each tick.
UPLINK_BYTES_PER_S = FLOOD * HZ * FLOOD_BYTES // 4


class Host(Network):
    def __init__(self, lab):
        super().__init__(lab)
        self.web = self.client("web", 101, PINNED)
        self.watch = self.hypervisor.watch("--no-bpf", tracing=True, interval_s=2, timeout_s=60)
        self.watch.until(lambda frame: frame.vm("web")["net_bytes_per_s"])
        self.healthy = max(self.speed(), self.speed())

    def speed(self):
        began_s, first = time.monotonic(), self.web.rounds()
        wait_for(lambda: time.monotonic() > began_s + 2, "a measurement")
        return (self.web.rounds() - first) / (time.monotonic() - began_s)

    def is_well(self):
        print(f"Speed: {(share := self.speed() / self.healthy):.0%}")
        return share > WELL

    def finding(self, kind, command):
        def row(frame):
            rows = frame.rows("findings", kind=kind, victim="web")
            return next((row for row in rows if command in row["command"]), None)

        found = row(self.watch.until(row))
        print(*(found[each] for each in ("summary", "evidence", "command", "undo")), sep="\n")
        return found

    def assert_relieves(self, kind, command):
        """Leaves the trouble in place."""
        row = self.finding(kind, command)
        wait_for(lambda: not self.is_well(), "the trouble")
        self.sh(row["command"])
        wait_for(self.is_well, "the victim to recover")
        self.sh(row["undo"])
        wait_for(lambda: not self.is_well(), "the trouble to return")
        return row

    def plain_flooder(self, name, number):
        """A QEMU without a manager, whose tap is in no bridge yet. Returns its pid."""
        code = boot_disk(self._lab, number, HZ, works=False, load=FLOOD).read_bytes()
        self.hypervisor.write(boot := f"/srv/{name}.boot", code)
        return start_qemu(
            self.hypervisor,
            name,
            *("-m", "32", "-drive", f"file={boot},format=raw", "-serial", "null"),
            *("-netdev", f"tap,id=n,ifname=tap{number},vhost=on,script=no,downscript=no"),
            *("-device", f"virtio-net-pci,netdev=n,mac={mac_of(number)},addr=9,romfile="),
        )

    def assert_relieves_a_flood(self, command, end):
        self.sh(f"""
            tc qdisc add dev {BOND} root handle 1: htb default 1
            tc class add dev {BOND} parent 1: classid 1:1 htb rate {UPLINK_BYTES_PER_S}bps
            tc qdisc add dev {BOND} parent 1:1 pfifo limit 20
        """)
        try:
            self.assert_relieves("net-congested", command)
        finally:
            self.sh(f"{end}; tc qdisc del dev {BOND} root")


@pytest.fixture(scope="module")
def host():
    with Lab() as lab:
        yield Host(lab)


def test_a_program_that_starves_a_vhost_thread(host):
    host.start_hog(10_000)
    try:
        host.assert_relieves("net-vhost-starved", "sums.service")
    finally:
        host.sh("systemctl stop sums")


def test_a_bond_without_a_working_slave(host):
    host.sh(f"ip -n peer link set {PORTS[0]} down")
    assert host.finding("net-bond-degraded", f"dev {SLAVES[0]}")["severity"] == "warning"
    host.sh(f"ip link set {SLAVES[1]} down")
    host.assert_relieves("net-cut-off", f"{SLAVES[1]} up")
    host.sh(f"ip link set {SLAVES[1]} up; ip -n peer link set {PORTS[0]} up")


def test_a_flood_from_a_domain(host):
    host.client("crawler", 102, works=False, load=FLOOD)
    host.assert_relieves_a_flood("virsh domiftune --domain crawler", "virsh -q destroy crawler")


def test_a_flood_from_a_plain_qemu(host):
    pid = host.plain_flooder("scanner", 104)
    host.sh(f"ip link set tap104 master {BRIDGE} up")
    host.assert_relieves_a_flood("tc filter add dev tap104", f"kill {pid}")


def test_a_clone_that_takes_an_address(host):
    host.client("clone", 103, other_address="10.7.0.101", load=0x80, arps=HZ)
    try:
        host.assert_relieves("net-duplicate-ip", "virsh domif-setlink --domain clone")
    finally:
        host.sh("virsh -q destroy clone")


def test_a_full_conntrack_table(host):
    """Assured connections cannot be evicted. ssh is not tracked."""
    host.sh(f"""
        modprobe br_netfilter
        nft 'add table ip t; add chain ip t in {{ type filter hook prerouting priority raw; }}
            add chain ip t out {{ type filter hook output priority raw; }}
            add rule ip t in iifname != {BRIDGE} notrack; add rule ip t out notrack
            add rule ip t in ct state new'
        sysctl -qw net.netfilter.nf_conntrack_icmp_timeout=1
        add='-I -p udp -s 10.8.0.1 -d 10.8.0.3 --sport 1 -t 3000 -u ASSURED,SEEN_REPLY'
        seq -f "$add --dport %g" 1024 | conntrack --load-file - 2>/dev/null
        sysctl -qw net.netfilter.nf_conntrack_max=1024
    """)
    try:
        host.assert_relieves("net-conntrack-full", "nf_conntrack_max=2048")
    finally:
        host.sh("nft delete table ip t; conntrack -F")


@pytest.fixture(scope="module")
def open_vswitch(host):
    """The tests that use it come last."""
    host.sh(f"""
        systemctl start openvswitch-switch; ip link delete {BRIDGE}
        ovs-vsctl add-br ovs0 -- add-port ovs0 {BOND} tag=42 -- add-port ovs0 tap101 tag=42
    """)
    host.watch.until(lambda frame: frame.row("vm_nics", vm="web")["bridge"] == "ovs0")


def test_a_flood_through_open_vswitch(host, open_vswitch):
    pid = host.plain_flooder("seeder", 105)
    host.sh("ovs-vsctl add-port ovs0 tap105 tag=42; ip link set tap105 up")
    host.assert_relieves_a_flood("ovs-vsctl set interface tap105", f"kill {pid}")


def test_a_port_that_is_removed_from_open_vswitch(host, open_vswitch):
    host.sh("ovs-vsctl del-port tap101")
    host.assert_relieves("net-cut-off", "ovs-vsctl add-port ovs0 tap101 tag=42")
