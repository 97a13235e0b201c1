"""Open vSwitch and its kernel datapath, against ovs-vsctl and ovs-appctl."""

import contextlib
import json
import re

import pytest

from tests.support import guests, saved_hosts

MAC, PEER_MAC = "52:54:00:00:02:00", "02:00:00:00:42:01"

# The guest is on VLAN 42, which Geneve joins to the namespace `far`. VLAN 43 has a VXLAN.
NETWORK = f"""
sysctl -qw net.ipv6.conf.default.disable_ipv6=1
ip -batch - <<END
netns add far
link add under0 mtu 1600 up type veth peer name under1 mtu 1600 netns far
address add 10.9.0.1/24 dev under0
link set eth1 up
link set eth2 up
tuntap add vnet0 mode tap
link set vnet0 up
END
ip -n far -batch - <<END
address add 10.9.0.2/24 dev under1
link set under1 up
link add gnv0 address {PEER_MAC} mtu 1500 up type geneve id 42 remote 10.9.0.1
address add 10.0.42.1/24 dev gnv0
END
systemd-run -q ip netns exec far ping -q 10.0.42.5
systemctl start openvswitch-switch
ovs-vsctl add-br br-int -- add-br br-ex -- add-port br-int vnet0 tag=42 \\
  -- add-port br-int gnv0 tag=42 \\
  -- set interface gnv0 type=geneve options:remote_ip=10.9.0.2 options:key=42 \\
  -- add-port br-int vx0 tag=43 \\
  -- set interface vx0 type=vxlan options:remote_ip=10.9.0.3 options:key=43 options:psk=hunter2 \\
  -- add-port br-int to-ex -- set interface to-ex type=patch options:peer=to-int \\
  -- add-port br-ex to-int -- set interface to-int type=patch options:peer=to-ex \\
  -- add-bond br-ex uplink eth1 eth2 trunks=42,50 other_config:bond-primary=eth1
"""
ASK = """
import json, time
from vmtop.collectors.net import ovs_rpc, ovsdb
from vmtop.collectors.system.hostfs import HostFs
connection = ovs_rpc.Connection(HostFs(), "ovsdb-server", "/run/openvswitch/db.sock")
connection.ask(*ovsdb.MONITOR)
print(json.dumps(connection.receive(time.monotonic() + 60)[0].result))
"""


@pytest.fixture(scope="module")
def host(hypervisor):
    hypervisor.sh(NETWORK)
    hypervisor.write("/tmp/web.img", guests.worker(hypervisor.lab, hz=19, mac=MAC))
    hypervisor.sh(f"""
        truncate -s 1M /tmp/web.img
        qemu-system-x86_64 -name web,debug-threads=on -accel kvm -m 32 -nodefaults -display none \\
            -drive file=/tmp/web.img,format=raw {" ".join(guests.nic("vnet0", MAC))} -daemonize
    """)
    return hypervisor


@pytest.fixture(scope="module")
def watch(host):
    with host.watch(interval_s=2, timeout_s=120) as watch:
        yield watch


def hops(frame):
    return [(hop["name"], hop["depth"], hop["detail"]) for hop in frame["paths"][1:]]


def test_the_path_follows_the_vlan_through_a_patch_port_a_bond_and_a_tunnel(host, watch):
    frame = watch.until(lambda f: f.row("paths", name="eth1")["role"] == "active")
    assert hops(frame) == [
        *(("vnet0", 1, "VLAN 42"), ("br-int", 2, "VLAN 42"), ("to-ex", 3, "to to-int")),
        *(("br-ex", 4, "VLAN 42"), ("uplink", 5, "active-backup")),
        *(("eth1", 6, "active"), ("eth2", 6, "backup"), ("gnv0", 3, "VNI 42 to 10.9.0.2")),
        *(("genev_sys_6081", 4, "all tunnels on port 6081"), ("under0", 5, "10.9.0.1/24")),
    ]
    for name in ("vnet0", "gnv0", "vx0", "to-int", "uplink"):
        assert (
            frame.row("links", name=name)["bridge"]
            == host.sh(f"ovs-vsctl port-to-br {name}").strip()
        )
    watch.until(lambda f: f.row("paths", name="genev_sys_6081")["tx_packets_per_s"] > 0)


def test_the_mac_table_equals_ovs_appctl(host, watch):
    host.sh("ovs-appctl fdb/add br-int vx0 43 02:00:00:00:43:01")

    def equal(frame):
        for bridge in ("br-int", "br-ex"):
            lines = host.sh(f"ovs-appctl fdb/show {bridge}").splitlines()[1:]
            theirs = {(line.split()[2], int(line.split()[1]) or None) for line in lines}
            assert {(r["mac"], r["vlan"]) for r in frame.rows("fdb", bridge=bridge)} == theirs
            assert frame.row("links", name=bridge)["fdb_entries"] == len(theirs)
        return frame.row("fdb", mac=PEER_MAC)

    frame = watch.until(lambda f: f.row("fdb", device="vx0", state="static") and equal(f))
    peer = frame.row("fdb", mac=PEER_MAC, bridge="br-int")
    assert (peer["device"], peer["remote"], peer["vni"]) == ("gnv0", "10.9.0.2", 42)
    assert frame.row("fdb", mac=MAC, device="vnet0")["vm"] == "web"
    assert frame.row("endpoints", remote="10.9.0.3")["vnis"] == "43"


def test_a_failed_slave_and_a_small_underlay(host, watch):
    assert not watch.fresh().rows("findings", kind="mtu")
    host.sh("ip link set eth1 down; ip link set under0 mtu 1500")
    frame = watch.until(
        lambda f: f.row("findings", kind="mtu") and f.row("links", active_slaves="eth2")
    )
    assert re.search(r"member eth1: disabled", host.sh("ovs-appctl bond/show uplink"))
    assert frame.row("links", name="uplink")["failed_slaves"] == "eth1"
    recording = host.record("open-vswitch", samples=8)
    assert saved_hosts.frames(recording)[-1].row("findings", kind="mtu")["victim"] == "web"
    commands = ("ofproto/list", "memory/show", "bond/show", "fdb/show br-int", "fdb/show br-ex")
    commands += ("bridge/dump-flows br-int", "bridge/dump-flows br-ex")
    host.write("/tmp/ask", ASK)
    replies = {command: host.sh(f"ovs-appctl {command}") for command in commands}
    replies["monitor"] = json.loads(host.sh("python3 /tmp/ask"))
    host.save("open-vswitch-replies.json", json.dumps(replies, indent=0) + "\n")
    host.sh(frame.row("findings", kind="mtu")["command"])
    watch.until(lambda f: not f.rows("findings", kind="mtu"))


@contextlib.contextmanager
def stopped(host, daemon):
    pid = host.sh(f"cat /run/openvswitch/{daemon}.pid").strip()
    host.sh(f"kill -STOP {pid}")
    try:
        yield
    finally:
        host.sh(f"kill -CONT {pid}")


def waiting_connections(host):
    lines = host.sh("ss -Hxl | grep -E 'openvswitch/(db.sock|ovs-vswitchd)'").splitlines()
    return [int(line.split()[2]) for line in lines]


@pytest.mark.parametrize("daemon", ["ovs-vswitchd", "ovsdb-server"])
def test_a_stopped_daemon_costs_only_its_own_figures(host, watch, daemon):
    source, other = ("vswitchd", "ovsdb") if "switch" in daemon else ("ovsdb", "vswitchd")
    with stopped(host, daemon):
        watch.until(lambda f: "does not answer" in f.source(source)["detail"])
        frame = [watch.next() for _ in range(5)][-1]
        assert waiting_connections(host) == [0, 0]
    assert frame.source(other)["status"] == "ok"
    assert frame["vm_nics"][0]["bridge"] == "br-int"
    assert (frame.row("links", name="br-int")["fdb_entries"] is None) == (source == "vswitchd")
    watch.until(lambda f: f.source(source)["status"] == "ok")


def test_the_daemons_restart(host, watch):
    host.sh("systemctl restart openvswitch-switch; ovs-vsctl set port vnet0 tag=43")
    frame = watch.until(lambda f: f.row("paths", name="vx0") and f.row("fdb", mac=MAC, vlan=43))
    assert not {"gnv0", "uplink"} & {hop["name"] for hop in frame["paths"]}


def test_proxmoxs_firewall_bridge_on_an_internal_port(host, watch):
    host.sh("""
        ovs-vsctl del-port vnet0 -- add-port br-ex fwln100o0 tag=50 \\
            -- set interface fwln100o0 type=internal
        ip link add fwbr100i0 up type bridge
        ip link set fwln100o0 master fwbr100i0 up; ip link set vnet0 master fwbr100i0
    """)
    frame = watch.until(lambda f: f.row("paths", name="fwln100o0") and f.row("paths", name="eth2"))
    assert [(name, depth) for name, depth, _ in hops(frame)[:4]] == [
        *(("vnet0", 1), ("fwbr100i0", 2), ("fwln100o0", 3), ("br-ex", 4))
    ]
    assert frame.row("paths", name="br-ex")["detail"] == "VLAN 50"


def test_an_uplink_that_leaves_the_bridge_behind_a_patch_port(host, watch):
    host.sh("""
        ovs-vsctl del-port gnv0 -- --if-exists del-port vnet0 -- del-port uplink
        ip link set vnet0 nomaster
        ovs-vsctl add-port br-int vnet0 tag=42 -- add-port br-ex eth2
    """)
    watch.until(lambda f: f.row("paths", name="to-ex") and f.row("paths", name="eth2", depth=5))
    watch.until(lambda f: not f.rows("findings", kind="net-cut-off"))
    host.sh("ovs-vsctl del-port eth2")

    def cut(frame):
        row = frame.row("findings", kind="net-cut-off", victim="web")
        return row if "has left br-ex" in row["summary"] else None

    row = cut(watch.until(cut))
    assert row["command"] == "ovs-vsctl add-port br-ex eth2"
    host.sh(row["command"])
    watch.until(lambda f: not f.rows("findings", kind="net-cut-off"))
