"""Real bridges and VXLANs, against `bridge fdb show`."""

import signal

import psutil
import pytest

from tests.lab import overlay
from tests.lab.watch import Watch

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
