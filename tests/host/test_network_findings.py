"""Network faults under libvirt guests on vhost-net. Each printed command is run, and must help."""

import time

import pytest

from benchmarks.blind.failures.clients import PEER, PEER_MAC, boot_disk, mac_of
from tests.support.core import wait_for
from tests.support.hypervisor import domains
from vmtop.diagnosis.net import floods

WEB, FLOODER, HZ = 101, 102, 20
NETWORK = f"""
modprobe bonding max_bonds=0
sysctl -qw net.ipv6.conf.default.disable_ipv6=1
ip -batch - <<END
netns add peer
link add bond0 type bond mode active-backup miimon 100
link add slave0 master bond0 type veth peer name port0 netns peer
link add slave1 master bond0 type veth peer name port1 netns peer
link add br0 up type bridge
link set bond0 master br0 up
END
ip -n peer -batch - <<END
link add switch address {PEER_MAC} up type bridge
link set port0 master switch up
link set port1 master switch up
address add {PEER}/24 dev switch
neighbour add 10.7.0.{WEB} lladdr {mac_of(WEB)} dev switch
END
"""


def start(host, name, number, **work):
    host.write(f"/tmp/{name}.img", boot_disk(host.lab, number, HZ, **work).read_bytes())
    nic = (
        f"<interface type='bridge'><source bridge='br0'/><target dev='{name}0'/>"
        f"<mac address='{mac_of(number)}'/><model type='virtio'/><rom enabled='no'/>"
        "<address type='pci' bus='0' slot='9' function='0'/></interface>"
    )
    domains.domain(host, name, domains.disk(f"/tmp/{name}.img", driver="type='raw'") + nic)
    host.until(f"(($(</sys/class/net/{name}0/statistics/rx_packets) > 5))", f"{name} to send")


@pytest.fixture(scope="module")
def host(hypervisor):
    hypervisor.sh(NETWORK)
    start(hypervisor, "web", WEB)
    return hypervisor


def speed(host):
    """The share of web's ticks in which its peer got a request."""
    count = "$(ip netns exec peer awk '/^Icmp: [0-9]/ { print $10 }' /proc/net/snmp)"
    began_s = time.monotonic()
    first, last = host.sh(f"echo {count}; sleep 4; echo {count}").split()
    print(f"Speed: {(share := (int(last) - int(first)) / (time.monotonic() - began_s) / HZ):.0%}")
    return share


def found(watch, kind, **wanted):
    def row(frame):
        return frame.row("findings", kind=kind, victim="web", **wanted)

    print(*((finding := row(watch.until(row)))[each] for each in ("summary", "command")), sep="\n")
    return finding


def assert_relieves(host, finding):
    slow = speed(host)
    host.sh(finding["command"])
    wait_for(lambda: speed(host) > max(1.5 * slow, 0.5), "web to recover")


def test_a_bond_loses_one_slave_and_then_both(host):
    with host.watch() as watch:
        host.sh("ip -n peer link set port0 down")
        assert found(watch, "net-bond-degraded")["severity"] == "warning"
        assert speed(host) > 0.5
        host.sh("ip link set slave1 down")
        finding = found(watch, "net-cut-off")
    assert "bond0 has no working slave" in finding["summary"]
    host.record("net-bond-down", samples=6)
    assert_relieves(host, finding)
    host.record("net-bond-degraded", samples=6)
    host.sh("ip -n peer link set port0 up")


def test_a_tap_that_left_its_bridge_before_vmtop_started_and_a_link_that_is_set_down(host):
    host.sh("ip link set web0 nomaster")
    with host.watch() as watch:
        finding = found(watch, "net-cut-off", command="ip link set dev web0 master br0")
        host.sh("virsh -q domif-setlink web web0 down")
        watch.until(lambda frame: frame["paths"][0]["state"] == "down")
        watch.until(lambda frame: not frame.rows("findings", kind="net-cut-off"))
    host.sh("virsh -q domif-setlink web web0 up")
    assert_relieves(host, finding)


def test_a_port_that_is_removed_from_open_vswitch(host):
    host.sh("""
        systemctl start openvswitch-switch
        ip link set web0 nomaster; ip link set bond0 nomaster
        ovs-vsctl add-br ovs0 -- add-port ovs0 bond0 tag=42 -- add-port ovs0 web0 tag=42
    """)
    with host.watch() as watch:
        watch.until(lambda frame: frame.row("vm_nics", vm="web")["bridge"] == "ovs0")
        host.sh("ovs-vsctl del-port web0")
        finding = found(watch, "net-cut-off", command="ovs-vsctl add-port ovs0 web0 tag=42")
    assert_relieves(host, finding)
    host.sh("ovs-vsctl del-br ovs0; ip link set web0 master br0; ip link set bond0 master br0")


def test_a_flood_on_the_uplink(host):
    host.sh("""
        tc qdisc add dev bond0 root handle 1: htb default 1
        tc class add dev bond0 parent 1: classid 1:1 htb rate 50kbps
        tc qdisc add dev bond0 parent 1:1 pfifo limit 20
    """)
    start(host, "flooder", FLOODER, works=False, load=8)
    with host.watch() as watch:
        by_libvirt = found(watch, "net-congested", culprit="flooder", severity="critical")
    host.record("net-flood", samples=6)
    assert_relieves(host, by_libvirt)
    host.sh(by_libvirt["undo"])
    wait_for(lambda: speed(host) < 0.5, "the flood to return")
    command, undo = floods.police("flooder0", 25_000)
    assert_relieves(host, {"command": command})
    host.sh(f"{undo}; virsh -q destroy flooder; tc qdisc del dev bond0 root")


def test_a_clone_with_the_same_address(host):
    with host.watch() as watch:
        first_s = watch.until(lambda frame: frame.vm("web")).vm("web")["uptime_s"]
        watch.until(lambda frame: frame.vm("web")["uptime_s"] > first_s + 10)
        start(host, "clone", FLOODER, works=False, other_address=f"10.7.0.{WEB}", load=0x80)
        finding = found(watch, "net-duplicate-ip", culprit="clone")
        host.record("net-duplicate-ip", samples=9)
        host.sh(finding["command"])
        watch.until(lambda frame: not frame.rows("findings", kind="net-duplicate-ip"))
    host.sh("virsh -q destroy clone")


def test_a_vhost_thread_that_a_program_starves(host):
    host.sh("""
        for task in /proc/$(</run/libvirt/qemu/web.pid)/task/*; do
            [[ $(<$task/comm) == vhost-* ]] && cpu=1 || cpu=0
            taskset -pc $cpu ${task##*/}
        done
        systemd-run --unit hog --slice hog -p RuntimeMaxSec=300 taskset -c 1 sha256sum /dev/zero
        systemctl set-property --runtime hog.slice CPUWeight=10000
    """)
    with host.watch("--no-bpf", tracing=True) as watch:

        def advised(frame):
            row = frame.row("findings", kind="net-vhost-starved", culprit="sha256sum")
            return row if row["undo"] else None

        finding = advised(watch.until(advised))
    print(finding["summary"], finding["command"], sep="\n")
    host.record("net-vhost-starved", samples=10)
    assert_relieves(host, finding)
    host.sh("systemctl stop hog")


def test_a_full_conntrack_table(host):
    """ssh is not tracked."""
    host.sh("""
        modprobe br_netfilter
        nft 'add table ip t; add chain ip t in { type filter hook prerouting priority raw; }
            add chain ip t out { type filter hook output priority raw; }
            add rule ip t in iifname != br0 notrack; add rule ip t out notrack
            add rule ip t in ct state new'
        sysctl -qw net.netfilter.nf_conntrack_icmp_timeout=1
        add='-I -p udp -s 10.8.0.1 -d 10.8.0.3 --sport 1 -t 3000 -u ASSURED,SEEN_REPLY'
        seq -f "$add --dport %g" 1024 | conntrack --load-file - 2>/dev/null
        sysctl -qw net.netfilter.nf_conntrack_max=1024
        conntrack -D -p icmp >/dev/null 2>&1 || true
    """)
    with host.watch() as watch:
        finding = found(watch, "net-conntrack-full", severity="critical")
    host.record("net-conntrack-full", samples=6)
    assert_relieves(host, finding)
