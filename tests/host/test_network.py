"""Qdiscs, bonds, Geneve, conntrack and softnet, against each one's own tool."""

import json
import re

import pytest

from tests.support.hypervisor import domains

GUEST, GUEST_MAC, TAP = "10.0.20.5", "52:54:00:00:01:00", "tap100i0"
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
READ_STACK = """
from vmtop.collectors.net import conntrack, softnet
from vmtop.collectors.system.hostfs import HostFs
kinds = softnet.SoftnetCollector, conntrack.ConntrackCollector
for cpus in *(kind(HostFs()).read().data.cpus for kind in kinds), conntrack._dump_counters():
    print(sum(each.drops for each in cpus.values()))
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


@pytest.fixture
def watch(host):
    with host.watch(interval_s=3) as watch:
        yield watch


def totals(host, *commands):
    """The sum of the numbers that each command prints."""
    lines = host.sh("; ".join(f"echo $({each})" for each in commands)).splitlines()
    return [sum(map(int, line.split())) for line in lines]


def tc(host, link, parent="root"):
    rows = json.loads(host.sh(f"tc -json -s qdisc show dev {link}"))
    return next(row for row in rows if row.get("parent", "root") == parent)


def test_a_guests_traffic_follows_the_failover_of_its_bond(host, watch):
    host.sh(f"""
        ip -batch - <<END
link add bond2 up master vmbr20 type bond mode active-backup miimon 100
link add slave0 master bond2 type veth peer name down0 netns switch
link add slave1 master bond2 type veth peer name down1 netns switch
END
        ip -n switch -batch - <<END
link add lan address 02:00:00:00:20:08 up type bridge
link set down0 master lan up
link set down1 master lan up
address add 10.0.20.8/24 dev lan
END
        systemd-run -q --unit ping ip netns exec switch ping -q -i 0.25 -s 1000 {GUEST}
    """)

    def sends_through(active, other, role):
        def agrees(frame):
            assert frame.row("paths", vm="web", name=other, role=role)["tx_bytes_per_s"] == 0
            return frame.row("paths", vm="web", name=active, role="active")["tx_bytes_per_s"] > 2000

        frame = watch.until(agrees)
        assert host.sh("cat /sys/class/net/bond2/bonding/active_slave").strip() == active
        return frame

    sends_through("slave0", "slave1", "backup")
    host.sh("ip -n switch link set down0 down")
    watch.until(lambda frame: any("slave0" in event["text"] for event in frame["events"]))
    frame = sends_through("slave1", "slave0", "failed")
    assert frame.row("links", name="bond2", active_slaves="slave1", failed_slaves="slave0")
    failures = re.search(r"Failure Count: (\d+)", host.sh("cat /proc/net/bonding/bond2"))[1]
    assert frame.row("links", name="slave0")["link_failures"] == int(failures) > 0
    host.sh("""
        systemctl stop ping; ip -n switch link delete lan
        for link in bond2 slave0 slave1; do ip link delete $link; done
    """)


def test_a_geneve_device_is_on_the_path_with_the_macs_behind_it(host, watch):
    mac, remote = "02:00:00:00:20:09", "10.9.0.2"
    host.sh(f"""
        ip -batch - <<END
link add under mtu 1600 up type veth peer name under mtu 1600 netns switch
address add 10.9.0.1/24 dev under
link add gnv0 up master vmbr20 type geneve id 4711 remote {remote} dstport 6082
END
        ip -n switch -batch - <<END
link set under up
address add {remote}/24 dev under
link add gnv0 address {mac} up type geneve id 4711 remote 10.9.0.1 dstport 6082
address add 10.0.20.9/24 dev gnv0
END
    """)
    host.until(f"ip netns exec switch ping -c1 {GUEST}", "the guest to answer through the tunnel")
    frame = watch.until(lambda f: f.row("fdb", mac=mac) and f.row("paths", vm="web", name="under"))
    (truth,) = json.loads(host.sh("ip -json -d link show gnv0"))
    link, tunnel = frame.row("links", name="gnv0"), truth["linkinfo"]["info_data"]
    assert (link["kind"], link["mtu"], link["bridge"]) == ("geneve", truth["mtu"], "vmbr20")
    assert (link["vni"], link["group"], link["port"]) == (tunnel["id"], remote, tunnel["port"])
    assert mac in host.sh("bridge fdb show dev gnv0")
    assert frame.row("fdb", mac=mac, device="gnv0", remote=remote, vni=4711)
    assert frame.row("endpoints", remote=remote, devices="gnv0", macs=1, floods=True)
    assert (
        frame.row("paths", vm="web", name="gnv0")["depth"] + 1
        == (frame.row("paths", vm="web", name="under")["depth"])
    )
    host.sh("ip link delete gnv0; ip link delete under")


def test_a_slave_outside_the_active_aggregator(host, watch):
    host.sh("ip link set eth1 down")
    frame = watch.until(lambda f: f.row("links", name="bond1")["active_slaves"] == "lacp0, lacp1")
    text = host.sh("cat /proc/net/bonding/bond1")
    rows = [frame.row("links", name=name) for name in ("bond1", "lacp0", "lacp1", "lacp2")]
    assert [row["aggregator"] for row in rows] == list(map(int, re.findall(r"tor ID: (\d+)", text)))
    assert (rows[0]["lacp_partner"], rows[3]["role"]) == (True, "unaggregated")
    files = "ifindex", "mtu", "operstate", "flags", "uevent", "master", "tun_flags", "lower_*"
    links = (f"/sys/class/net/*/{name}" for name in (*files, "iflink"))
    host.capture("bonds", "/proc/net/bonding/*", "/proc/net/vlan/config", *links)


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


def fill_conntrack(host):
    """Assured connections cannot be evicted, so new ones are dropped. ssh is not tracked."""
    host.sh("""
        [ ! -e /sys/class/net/full ] || exit 0
        ip link add full up type dummy; ip address add 10.8.0.1/24 dev full
        nft 'add table ip t; add chain ip t in { type filter hook prerouting priority raw; }
            add chain ip t out { type filter hook output priority raw; }
            add rule ip t in notrack; add rule ip t out oifname != full notrack
            add rule ip t out ct state new'
        add='-I -p udp -s 10.8.0.1 -d 10.8.0.3 --sport 1 -t 3000 -u ASSURED,SEEN_REPLY'
        seq -f "$add --dport %g" 64 | conntrack --load-file - 2>/dev/null
        sysctl -qw net.netfilter.nf_conntrack_max=64
    """)


def test_softnet_drops_and_conntrack_drops_from_proc_and_from_netlink(host):
    """netem releases its packets in a burst, which overflows a short backlog."""
    fill_conntrack(host)
    host.write("/tmp/read", READ_STACK)
    ours = host.sh("""
        ip -batch - <<END
link add burst up type veth peer name burst netns switch
address add 10.5.0.1/24 dev burst
neighbour add 10.5.0.2 lladdr 2:0:0:0:0:1 dev burst
END
        ip -n switch link set burst up; tc qdisc add dev burst root netem slot 900ms
        sysctl -qw net.core.netdev_max_backlog=2
        python3 -S /tmp/send 10.8.0.2 5000 50
        until awk '$2 !~ /^0+$/' /proc/net/softnet_stat | grep -q .; do
            python3 -S /tmp/send 10.5.0.2 5000 50
            until tc -s qdisc show dev burst | grep -q 'backlog 0b'; do sleep 0.2; done
        done
        sysctl -qw net.core.netdev_max_backlog=1000; python3 /tmp/read
    """).split()
    theirs = totals(host, SOFTNET_DROPS, CONNTRACK_DROPS, CONNTRACK_DROPS)
    sizes = (f"/proc/sys/net/netfilter/nf_conntrack_{name}" for name in ("count", "max"))
    host.capture("conntrack", *sizes, "/proc/net/stat/nf_conntrack", "/proc/net/softnet_stat")
    print(ours, theirs)
    assert list(map(int, ours)) == theirs
    assert min(theirs) > 0
