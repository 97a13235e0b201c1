"""Real bridges and VXLANs, against `bridge fdb show`."""

import signal

import psutil
import pytest

from tests.support import guests, overlay
from tests.support.watch import DumpAndDashboard, Watch

FLOOD = "00:00:00:00:00:00"


@pytest.fixture
def network(lab):
    return overlay.start_overlay(lab)


def equals_bridge(host):
    def check(frame):
        theirs = [
            (
                e["mac"],
                e["ifname"],
                e.get("master"),
                e.get("vlan"),
                e.get("dst"),
                e["state"] or "learned",
            )
            for e in host.fdb()
        ]
        names = ("mac", "device", "bridge", "vlan", "remote", "state")
        ours = [tuple(row[name] for name in names) for row in frame["fdb"]]
        assert sorted(ours, key=str) == sorted(theirs, key=str)
        return True

    return check


def test_an_overlay_with_real_guests(lab, network):
    local, remote = "52:54:00:00:00:01", "52:54:00:00:00:02"
    watch = Watch(lab, prefix=network.near.prefix)
    watch.next()
    network.near.talker("here", "tap0", local)
    network.far.talker("there", "tap0", remote)
    frame = watch.until(
        lambda f: (
            f.row("fdb", mac=remote, remote="10.0.0.2")
            and f.row("fdb", mac=local, vm="here")
            and equals_bridge(network.near)(f)
        )
    )
    assert {(row["vni"], row["vm"]) for row in frame.rows("fdb", mac=remote)} == {(100, None)}
    vxlan = frame.row("links", name="vxlan100")
    facts = [vxlan[name] for name in ("kind", "vni", "group", "port", "underlay", "bridge")]
    assert facts == ["vxlan", overlay.VNI, overlay.GROUP, overlay.PORT, "eth0", "br0"]
    assert frame.row("links", name="tap0")["vm"] == "here"


def test_a_mac_is_not_a_key(lab, network):
    host, mac = network.near, "52:54:00:00:00:09"
    watch = Watch(lab, "fdb", "links", prefix=host.prefix, interval_s=0.2)
    watch.next()
    host.ip(
        "link add six type vxlan id 6 local 2001:db8::1 dstport 4790",
        "link add many type vxlan external dstport 4791",
        "link add hops type vxlan id 8 dstport 4792",
        "nexthop add id 1 via 10.0.0.7 fdb",
        "nexthop add id 2 group 1 fdb",
    )
    steps = [
        [f"fdb append {FLOOD} dev vxlan100 dst 10.0.0.{n}" for n in (3, 4, 5)],
        [f"fdb append {FLOOD} dev vxlan100 dst 10.0.0.5 vni 7 port 99"],
        [f"fdb add {mac} dev vxlan100 dst 10.0.0.3", f"fdb add {mac} dev vxlan100 master static"],
        [f"fdb add {mac} dev six dst 2001:db8::2", f"fdb add {mac} dev hops nhid 2 self"],
        [f"fdb add {mac} dev many dst 10.0.0.{n} src_vni {n}" for n in (11, 12)],
        [f"fdb replace {mac} dev vxlan100 dst 10.0.0.4"],
        [f"fdb del {FLOOD} dev vxlan100 dst 10.0.0.4"],
    ]
    for commands in steps:
        host.bridge(*commands)
        frame = watch.until(equals_bridge(host))
    assert {row["vni"] for row in frame.rows("fdb", device="many")} == {11, 12}
    assert frame.row("fdb", device="hops")["nexthop"] == 2
    assert frame.row("fdb", mac=FLOOD, vni=7)["port"] == 99
    assert frame.row("links", name="many")["vni"] is None
    host.ip("link set vxlan100 nomaster", "link del six")
    frame = watch.until(lambda f: not f.rows("links", name="six") and equals_bridge(host)(f))
    assert frame.row("links", name="vxlan100")["kind"] == "vxlan"


@pytest.mark.parametrize("privileged", [True, False], ids=["large buffer", "overflow"])
def test_a_burst_of_changes_loses_nothing(lab, network, privileged):
    """Without CAP_NET_ADMIN the socket's buffer is small, and the burst overflows it."""
    host = network.near
    drop = () if privileged else ("setpriv", "--bounding-set=-net_admin")
    watch = Watch(lab, "fdb", prefix=(*host.prefix, *drop), interval_s=1)
    macs = [f"52:54:00:01:{n >> 8:02x}:{n & 255:02x}" for n in range(12_000)]
    host.bridge(*(f"fdb add {mac} dev vxlan100 dst 10.0.0.3" for mac in macs[:2000]))
    watch.until(lambda frame: len(frame["fdb"]) > 2000)
    (agent,) = psutil.Process(watch.process.pid).children()
    agent.send_signal(signal.SIGSTOP)
    try:
        host.bridge(*(f"fdb add {mac} dev vxlan100 dst 10.0.0.3" for mac in macs[2000:]))
        host.bridge(*(f"fdb del {mac} dev vxlan100" for mac in macs[:1000]))
    finally:
        agent.send_signal(signal.SIGCONT)
    watch.until(equals_bridge(host))


def test_the_path_of_a_vm_has_every_hop_with_its_rate_and_mtu(lab, network):
    host, mac = network.near, "52:54:00:00:00:01"
    host.talker("db", "tap0", mac)
    host.ip(
        "link add firewall up type bridge",
        "link add inner up master firewall type veth peer outer",
        "link set outer master br0 up",
        "link set tap0 master firewall",
        "link add routed type vxlan id 7 dstport 4790",
        "link set routed master br0 mtu 1450 up",
    )
    host.bridge(f"fdb append {FLOOD} dev routed dst 10.0.0.9")
    host.talker("other", "tap1", "52:54:00:00:00:02")
    # Last: a new port may give the bridge its address, which flushes the neighbours.
    host.ip(f"neigh add 10.0.0.77 lladdr {mac} dev br0")
    both = DumpAndDashboard(lab, "paths", host.prefix)

    def whole(frame):
        hops = frame.rows("paths", vm="db")
        assert [(hop["name"], hop["depth"]) for hop in hops[:8]] == [
            *((mac, 0), ("tap0", 1), ("firewall", 2), ("inner", 3), ("outer", 4), ("br0", 5)),
            *(("vxlan100", 6), ("eth0", 7)),
        ]
        assert [(hop["name"], hop["mtu"]) for hop in hops[8:]] == [("routed", 1450), ("eth0", 1550)]
        assert hops[0]["tx_packets_per_s"] == hops[1]["rx_packets_per_s"] > 20
        return (
            hops[7]["tx_bytes_per_s"] > hops[0]["tx_bytes_per_s"]
            and hops[0]["detail"] == "10.0.0.77"
        )

    both.until(whole, r"└ vxlan100 +ok .*VNI 100 to 239.* vxlan +1500")
    both.terminal.type("/10.0.0.77\r")
    both.terminal.until(lambda text: "tap1" not in text and "└ firewall" in text)


def test_a_macvtap_leads_to_its_parent(lab, network):
    host, mac = network.near, "52:54:00:00:00:05"
    host.ip(f"link add link eth0 name mv0 address {mac} up type macvtap")
    index = host.run("ip", "-o", "link", "show", "mv0").partition(":")[0]
    script = f"""mount -t sysfs none /sys; mount -t tmpfs none /mnt; cp -a /dev/null /mnt
        [ ! -e /dev/kvm ] || cp -a /dev/kvm /mnt
        mknod /mnt/tap{index} c $(tr : ' ' < /sys/class/net/mv0/macvtap/tap{index}/dev)
        mount --move /mnt /dev; exec "$@" 9<>/dev/tap{index}"""
    inside = (*host.prefix, "unshare", "--mount", "sh", "-ec", script, "sh")
    nic = ("-netdev", "tap,id=n,fd=9", "-device", f"ne2k_isa,netdev=n,mac={mac}")
    guests.rom_guest(lab, "db", "idle", *nic, prefix=inside)
    viewer = (
        *host.prefix,
        "unshare",
        "--mount",
        "sh",
        "-ec",
        'mount -t sysfs none /sys; exec "$@"',
        "sh",
    )
    Watch(lab, prefix=viewer).until(
        lambda f: [hop["name"] for hop in f["paths"]] == [mac, "mv0", "eth0"]
    )


def test_a_mac_moves_between_endpoints_and_a_route_is_removed(lab, network):
    host, mac = network.near, "52:54:00:00:00:09"
    host.bridge(f"fdb add {mac} dev vxlan100 dst 10.0.0.3 extern_learn")
    host.bridge(*(f"fdb append {FLOOD} dev vxlan100 dst 10.0.0.{n}" for n in (3, 4)))
    host.ip("route add 192.0.2.0/24 via 10.0.0.2", "address add 2001:db8::1/64 dev eth0")
    both = DumpAndDashboard(lab, "endpoints", host.prefix)
    frame = both.until(
        lambda f: f.row("endpoints", remote="10.0.0.3", macs=1, floods=True, external=1),
        r"10.0.0.3 +host +1 +yes",
    )
    assert frame.row("endpoints", remote=overlay.GROUP)["kind"] == "group"
    assert frame.row("routes", destination="192.0.2.0/24", gateway="10.0.0.2", device="eth0")
    assert "2001:db8::1/64" in frame.row("links", name="eth0")["addresses"]
    host.bridge(f"fdb replace {mac} dev vxlan100 dst 10.0.0.4")
    # The dashboard must show this move before the next: two moves in one interval are one event.
    both.until(
        lambda f: f.row("fdb", mac=mac, remote="10.0.0.4", moves=1, moved_from="10.0.0.3"),
        r"10.0.0.4 +host +1 +yes +\d +1",
    )
    host.bridge(f"fdb del {mac} dev vxlan100", f"fdb add {mac} dev vxlan100 dst 10.0.0.5")
    both.terminal.type(f"/{mac}\r")
    both.until(
        lambda f: f.row("endpoints", remote="10.0.0.5", moves=2), r"▸ +10.0.0.5 +host +1 +no +0 +2"
    )
    both.terminal.type("\x1b")
    both.terminal.until("10.0.0.3")
    host.ip("route del 192.0.2.0/24", "address del 2001:db8::1/64 dev eth0")
    host.bridge(
        f"fdb del {FLOOD} dev vxlan100 dst 10.0.0.4",
        "fdb add 52:54:00:00:00:0a dev vxlan100 dst 10.0.0.3",
    )
    both.logs(
        f"{mac} moved from 10.0.0.3 on vxlan100 to 10.0.0.4",
        "Route 192.0.2.0/24 via 10.0.0.2 on eth0 was removed",
        "Address 2001:db8::1/64 on eth0 was removed",
        f"{FLOOD} was removed from 10.0.0.4",
        "52:54:00:00:00:0a was added at 10.0.0.3",
    )


def test_routes_and_neighbours_of_both_families(lab, network):
    host, mac = network.near, "52:54:00:00:00:09"
    host.bridge(f"fdb add {mac} dev vxlan100 dst 10.0.0.3")
    host.ip(
        "address add 2001:db8::1/64 dev eth0 nodad",
        "route add 2001:db8:1::/48 via 2001:db8::2",
        "route add 192.0.2.0/24 nexthop via 10.0.0.2 nexthop via 10.0.0.3",
        "route add blackhole 198.51.100.0/24",
        f"neigh add 10.0.0.77 lladdr {mac} dev eth0",
        f"neigh add 2001:db8::77 lladdr {mac} dev eth0",
    )
    frame = Watch(lab, prefix=host.prefix).until(
        lambda f: f.row("routes", destination="2001:db8:1::/48", gateway="2001:db8::2")
    )
    multipath = frame.row("routes", destination="192.0.2.0/24", device="eth0")
    assert all(gateway in multipath["gateway"] for gateway in ("10.0.0.2", "10.0.0.3"))
    assert frame.row("routes", destination="198.51.100.0/24")["kind"] == "blackhole"
    known = str(frame.row("fdb", mac=mac))
    assert all(address in known for address in ("10.0.0.77", "2001:db8::77"))
