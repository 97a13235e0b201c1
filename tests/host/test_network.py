"""Qdiscs, bonds, conntrack, softnet and vhost threads, against each one's own tool."""

import contextlib
import json
import re
import statistics

import pytest

from tests.support import saved_hosts
from tests.support.hypervisor import domains

GUEST, GUEST_MAC, TAP = "10.0.20.5", "52:54:00:00:01:00", "tap100i0"
TC_DROPS = f"tc -s qdisc show dev {TAP} | grep -A1 -E 'root|ingress' | grep -oP 'dropped \\K\\d+'"
CONNTRACK_DROPS = r"conntrack -S | grep -oP '\bdrop=\K\d+'"
SOFTNET_DROPS = "while read _ drops _; do echo $((0x$drops)); done </proc/net/softnet_stat"

# Proxmox's firewall chain, on a VLAN over a bond. bond1's third slave has no LACP partner.
NETWORK = f"""
link add bond0 type bond mode active-backup miimon 100
link set eth1 master bond0
link set eth2 master bond0
link set bond0 up
link add link bond0 name bond0.20 up type vlan id 20
link add vmbr20 address 02:00:00:00:20:01 up type bridge
link set bond0.20 master vmbr20
address add 10.0.20.1/24 dev vmbr20
link add fwbr100i0 up type bridge
link add fwln100i0 up master fwbr100i0 type veth peer name fwpr100p0
link set fwpr100p0 master vmbr20 up
neighbour add {GUEST} lladdr {GUEST_MAC} dev vmbr20
netns add switch
link add bond1 up type bond mode 802.3ad miimon 100 lacp_rate fast
link add lacp0 master bond1 type veth peer name port0 netns switch
link add lacp1 master bond1 type veth peer name port1 netns switch
link add lacp2 master bond1 type veth peer name port2 netns switch
"""
SWITCH = """
link add lag up type bond mode 802.3ad miimon 100 lacp_rate fast
link set port0 master lag
link set port1 master lag
link set port2 up
"""
# Sends COUNT datagrams at HZ a second, each to another port.
SEND = """
import contextlib, socket, sys, time
address, hz, count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
sender, began = socket.socket(socket.AF_INET, socket.SOCK_DGRAM), time.monotonic()
sender.setsockopt(socket.SOL_SOCKET, 32, 1 << 26)  # SO_SNDBUFFORCE
for number in range(count):
    time.sleep(max(began + number / hz - time.monotonic(), 0))
    with contextlib.suppress(OSError):
        sender.sendto(bytes(1000), (address, 1024 + number % 60000))
"""
READ_QDISCS = """
import msgspec
from vmtop.collectors.net.qdiscs import QdiscsCollector
from vmtop.collectors.system.hostfs import HostFs
print(msgspec.json.encode(QdiscsCollector(HostFs()).read().data).decode())
"""


@pytest.fixture(scope="module")
def host(hypervisor):
    for name, text in (("network", NETWORK), ("switch", SWITCH), ("send", SEND)):
        hypervisor.write(f"/tmp/{name}", text)
    hypervisor.sh("""
        sysctl -qw net.ipv6.conf.default.disable_ipv6=1
        modprobe bonding max_bonds=0; ip -batch /tmp/network; ip -n switch -batch /tmp/switch
    """)
    nic = f"<target dev='{TAP}'/><mac address='{GUEST_MAC}'/>"
    domains.linux_domain(hypervisor, "web", "fwbr100i0", GUEST, "10.0.20.1", 0.25, nic)
    return hypervisor


@pytest.fixture(scope="module")
def watch(host):
    with host.watch(interval_s=2, timeout_s=120) as watch:
        yield watch


def record(host, name, samples=4):
    return saved_hosts.frames(host.record(name, samples=samples))


def agree(host, watch, counters, figure):
    """Wait until a figure's mean is the rate at which the numbers that a command prints grow."""
    read = f"echo $(cut -d' ' -f1 /proc/uptime) $({counters})"

    def close_enough(_):
        watch.fresh()
        lines = host.sh(f"{read}; sleep 10; {read}").splitlines()
        (began_s, *before), (ended_s, *after) = (map(float, line.split()) for line in lines)
        frames = [watch.next() for _ in range(5)]
        mean = statistics.fmean(map(figure, frames), [frame["interval_s"] for frame in frames])
        truth = (sum(after) - sum(before)) / (ended_s - began_s)
        print(f"{counters}: {truth:.1f} a second; vmtop: {mean:.1f}")
        assert mean == pytest.approx(truth, rel=0.1)
        return truth > 0

    watch.until(close_enough)


@contextlib.contextmanager
def flood(host, address, hz=50):
    host.sh(f"systemd-run -q --unit flood python3 /tmp/send {address} {hz} 1000000")
    try:
        yield
    finally:
        host.sh("systemctl stop flood")


def tc(host, link, parent="root"):
    rows = json.loads(host.sh(f"tc -json -s qdisc show dev {link}"))
    return next(row for row in rows if row.get("parent", "root") == parent)


def test_a_path_crosses_the_firewall_chain_a_vlan_and_a_bond_with_a_failed_slave(host, watch):
    frame = watch.until(lambda f: f.row("links", name="bond0")["active_slaves"] == "eth1")
    assert frame.row("links", name="eth2")["role"] == "backup"
    host.sh("ip link set eth1 down")
    frame = watch.until(lambda f: f.row("links", name="bond0")["active_slaves"] == "eth2")
    assert "Currently Active Slave: eth2" in host.sh("cat /proc/net/bonding/bond0")
    assert [(hop["name"], hop["depth"], hop["detail"]) for hop in frame["paths"][1:]] == [
        *((TAP, 1, None), ("fwbr100i0", 2, None), ("fwln100i0", 3, None), ("fwpr100p0", 4, None)),
        *(("vmbr20", 5, "10.0.20.1/24"), ("bond0.20", 6, "VLAN 20")),
        *(("bond0", 7, "active-backup, eth1 failed"), ("eth1", 8, "failed"), ("eth2", 8, "active")),
    ]


def test_a_slave_outside_the_active_aggregator(host, watch):
    frame = watch.until(lambda f: f.row("links", name="bond1")["active_slaves"] == "lacp0, lacp1")
    text = host.sh("cat /proc/net/bonding/bond1")
    rows = [frame.row("links", name=name) for name in ("bond1", "lacp0", "lacp1", "lacp2")]
    assert [row["aggregator"] for row in rows] == list(map(int, re.findall(r"tor ID: (\d+)", text)))
    assert (rows[0]["lacp_partner"], rows[3]["role"]) == (True, "unaggregated")
    files = "ifindex", "mtu", "operstate", "flags", "uevent", "master", "tun_flags", "lower_*"
    links = (f"/sys/class/net/*/{name}" for name in (*files, "iflink"))
    host.capture("bonds", "/proc/net/bonding/*", "/proc/net/vlan/config", *links)


def test_a_lossy_qdisc_shows_in_the_nic_and_is_a_finding(host, watch):
    host.sh(f"tc qdisc replace dev {TAP} root netem loss 90%")
    with flood(host, GUEST):
        frame = record(host, "qdisc-loss", samples=7)[-1]
        agree(host, watch, TC_DROPS, lambda f: f["vm_nics"][0]["drops_per_s"])
    host.sh(f"tc qdisc del dev {TAP} root")
    assert "netem" in frame.row("findings", kind="net-drops")["summary"]
    link = frame.row("links", name=TAP)
    assert link["drops_per_s"] == link["qdisc_drops_per_s"] > link["limit_drops_per_s"] == 0


def test_libvirts_rate_limits_drop_by_design(host, watch):
    host.sh(f"virsh -q domiftune web {TAP} --inbound 2 --outbound 1,1,2")
    with flood(host, GUEST):
        watch.until(lambda f: f["vm_nics"][0]["limit_drops_per_s"] > 10)
        frames = record(host, "qdisc-limit", samples=7)
        agree(host, watch, TC_DROPS, lambda f: f["vm_nics"][0]["limit_drops_per_s"])
        assert tc(host, TAP, "ffff:fff1")["drops"] > 0
    host.sh(f"virsh -q domiftune web {TAP} --inbound 0 --outbound 0")
    nic = frames[-1]["vm_nics"][0]
    assert (nic["qdisc"], nic["backlog_packets"] > 100) == ("htb+sfq, ingress", True)
    assert not any(frame.rows("findings", kind="net-drops") for frame in frames)


TREES = {
    "mq+netem": "root handle 1: mq; parent 1:1 netem loss 50%; parent 1:2 netem loss 50%",
    "prio+netem": "root handle 1: prio; parent 1:2 netem loss 50%",
    "prio+fq_codel+tbf": "root handle 1: prio;"
    "parent 1:2 handle 2: tbf rate 8bit burst 9k limit 9k; parent 2:1 fq_codel limit 20",
}


def test_each_drop_in_a_tree_is_counted_once(host):
    """Every packet that was sent is either transmitted, queued or dropped."""
    for number, tree in enumerate(TREES.values()):
        adds = (f"tc qdisc add dev tree{number} {each}" for each in tree.split(";"))
        host.sh(f"""
            ip link add tree{number} index {900 + number} numtxqueues 2 up type dummy
            ip address add 10.7.{number}.1/24 dev tree{number}
            {"; ".join(adds)}
            python3 /tmp/send 10.7.{number}.2 5000 500
        """)
    host.write("/tmp/read", READ_QDISCS)
    found = json.loads(host.sh("python3 /tmp/read"))["root"]
    for number, kinds in enumerate(TREES):
        root, theirs = found[str(900 + number)], tc(host, f"tree{number}")
        passed = int(host.sh(f"cat /sys/class/net/tree{number}/statistics/tx_packets"))
        assert "+".join((root["kind"], *root["below"])) == kinds
        assert root["drops"] + root.get("backlog_packets", 0) + passed == 500
        assert (root["drops"], root.get("backlog_bytes", 0)) == (theirs["drops"], theirs["backlog"])
        assert root.get("shapes", False) == ("tbf" in kinds)


def test_the_wait_of_a_starved_vhost_thread(host, watch):
    pid = host.sh("cat /run/libvirt/qemu/web.pid").strip()
    task = host.sh(f"dirname $(grep -l ^vhost- /proc/{pid}/task/*/comm)").strip()
    host.sh(f"""
        taskset -pc 0 {task.rpartition("/")[2]}
        systemd-run -q --unit hog taskset -c 0 chrt -f 1 sh -c 'while :; do :; done'
    """)
    try:
        watch.until(lambda f: f["paths"][0]["vhost_wait_pct"] > 50)
        before_ns = int(host.sh(f"cat {task}/schedstat").split()[1])
        frames = record(host, "vhost-wait", samples=6)
        waited_s = (int(host.sh(f"cat {task}/schedstat").split()[1]) - before_ns) / 1e9
    finally:
        host.sh("systemctl stop hog")
    waits = [f["paths"][0]["vhost_wait_pct"] or 0 for f in frames]
    assert max(waits) > 50
    assert sum(waits) / 100 <= waited_s


def test_a_full_conntrack_table(host, watch):
    """Assured connections cannot be evicted, so new ones are dropped. ssh is not tracked."""
    host.sh("""
        ip link add full up type dummy; ip address add 10.8.0.1/24 dev full
        nft 'add table ip t; add chain ip t in { type filter hook prerouting priority raw; }
            add chain ip t out { type filter hook output priority raw; }
            add rule ip t in notrack; add rule ip t out oifname != full notrack
            add rule ip t out ct state new'
        add='-I -p udp -s 10.8.0.1 -d 10.8.0.3 --sport 1 -t 3000 -u ASSURED,SEEN_REPLY'
        seq -f "$add --dport %g" 64 | conntrack --load-file - 2>/dev/null
        sysctl -qw net.netfilter.nf_conntrack_max=64
    """)
    with flood(host, "10.8.0.2"):
        stack = record(host, "conntrack-full")[-1]["net_stack"][0]
        sizes = (f"/proc/sys/net/netfilter/nf_conntrack_{name}" for name in ("count", "max"))
        host.capture("conntrack", *sizes, "/proc/net/stat/nf_conntrack", "/proc/net/softnet_stat")
        agree(host, watch, CONNTRACK_DROPS, lambda f: f["net_stack"][0]["conntrack_drops_per_s"])
    assert stack["conntrack_entries"] == int(host.sh("conntrack -C")) == stack["conntrack_max"]


def test_conntrack_counters_come_from_netlink_without_the_proc_file(host):
    script = """
from vmtop.collectors.net import conntrack
from vmtop.collectors.system.hostfs import HostFs
print(sum(each.drops for each in conntrack.ConntrackCollector(HostFs()).read().data.cpus.values()))
"""
    host.write("/tmp/read", script)
    hidden = "mount --bind /dev/null /proc/$$/net/stat/nf_conntrack; exec python3 /tmp/read"
    theirs = sum(map(int, host.sh(CONNTRACK_DROPS).split()))
    assert int(host.sh(f"unshare --mount sh -ec '{hidden}'")) == theirs > 0


def test_softnet_drops(host, watch):
    """netem releases its packets in bursts, which overflow a short backlog."""
    host.sh("""
        ip link add soft up type veth peer name soft netns switch; ip -n switch link set soft up
        ip address add 10.6.0.1/24 dev soft; ip neighbour add 10.6.0.2 lladdr 2:0:0:0:0:1 dev soft
        tc qdisc add dev soft root netem slot 200ms
        sysctl -qw net.core.netdev_max_backlog=2
    """)
    try:
        with flood(host, "10.6.0.2"):
            agree(host, watch, SOFTNET_DROPS, lambda f: f["net_stack"][0]["softnet_drops_per_s"])
    finally:
        host.sh("sysctl -qw net.core.netdev_max_backlog=1000")


def test_a_geneve_device_leads_to_its_route_and_has_its_macs(host, watch):
    peer = "02:00:00:00:42:01"
    host.sh(f"""
        ip -batch - <<END
link add under0 up type veth peer name under1 netns switch
address add 10.9.0.1/24 dev under0
link add gnv0 mtu 1500 up master vmbr20 type geneve id 7 remote 10.9.0.2 dstport 6082
END
        ip -n switch -batch - <<END
link set under1 up
address add 10.9.0.2/24 dev under1
link add gnv0 address {peer} up type geneve id 7 remote 10.9.0.1 dstport 6082
address add 10.0.20.2/24 dev gnv0
END
        ip netns exec switch ping -c 1 -w 60 10.0.20.1
    """)
    frame = watch.until(lambda f: f.row("fdb", mac=peer) and f.row("findings", kind="mtu"))
    host.sh("ip link del gnv0")
    assert [(hop["name"], hop["detail"]) for hop in frame["paths"][-2:]] == [
        *(("gnv0", "VNI 7 to 10.9.0.2"), ("under0", "10.9.0.1/24"))
    ]
    assert (frame.row("fdb", mac=peer)["remote"], frame.row("fdb", mac=peer)["port"]) == (
        "10.9.0.2",
        6082,
    )
    assert "under0 has MTU 1500, and needs 1550" in frame.row("findings", kind="mtu")["summary"]
