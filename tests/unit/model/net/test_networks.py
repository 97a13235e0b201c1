"""Qdiscs, bonds and Open vSwitch in states that the lab does not reach."""

import pytest
from msgspec.structs import replace

from tests.support.samples import last_frame, process, sample, steady_host
from vmtop.diagnosis.net import links as rules
from vmtop.diagnosis.net import loss
from vmtop.model.frame import Model
from vmtop.sample.net import (
    Bond,
    Bonds,
    Conntrack,
    Link,
    Links,
    OvsBridge,
    Ovsdb,
    OvsInterface,
    OvsPort,
    Qdisc,
    Qdiscs,
    Route,
    Routes,
    Slave,
    Softnet,
    SoftnetCounters,
    Vswitchd,
    Vxlan,
)
from vmtop.sample.vms import Processes, ThreadTimes

TAP = 10  # The index of tap0, which passes 4 packets a second to its guest.


def frame_with(without=(), **sources):
    """Each source is its data, or a function of the tick."""

    def at(tick):
        base = steady_host(tick, ["db"])
        data = {name: each(tick) if callable(each) else each for name, each in sources.items()}
        kept = {name: each for name, each in base.sources.items() if name not in without}
        return replace(base, sources=kept | sample(tick, **data).sources)

    return last_frame(at(1), at(2))


def link(frame, name):
    return next(row for row in frame.links if row.name == name)


@pytest.mark.parametrize(
    ("root", "by_design"),
    [
        (Qdisc("fq_codel"), False),
        (Qdisc("htb", below=("sfq",), shapes=True), True),
        (Qdisc("htb", below=("netem",), shapes=True), False),
        (Qdisc("cake"), False),  # Without a bandwidth it shapes nothing.
    ],
)
def test_only_a_rate_limit_drops_by_design(root, by_design):
    frame = frame_with(qdiscs=lambda tick: Qdiscs({TAP: replace(root, drops=96 * tick)}, {}))
    for row in (frame.vms[0], frame.vm_nics[0], link(frame, "tap0"), *frame.paths[:2]):
        assert row.drops_per_s == 96
    assert frame.vm_nics[0].limit_drops_per_s == 96 * by_design
    found = [(s.harm, s.command, "queues" in s.advice) for s in loss.drops(frame)]
    assert found == ([] if by_design else [(1, "tc -s qdisc show dev tap0", False)])


def test_a_policer_does_not_add_to_the_loss_of_another_qdisc():
    frame = frame_with(
        qdiscs=lambda tick: Qdiscs(
            {TAP: Qdisc("netem", drops=12 * tick)}, {TAP: Qdisc("clsact", drops=5000 * tick)}
        )
    )
    assert (frame.vm_nics[0].drops_per_s, frame.vm_nics[0].qdisc) == (5012, "netem, clsact")
    assert ["loses 75%" in symptom.summary for symptom in loss.drops(frame)] == [True]


@pytest.mark.parametrize(
    "qdiscs",
    [
        lambda tick: Qdiscs({TAP: Qdisc("netem", handle=tick, drops=50 * tick)}, {}),
        lambda tick: Qdiscs({TAP: Qdisc("netem", drops=50 // tick)}, {}),
        lambda tick: Qdiscs({TAP: Qdisc("netem", drops=50)} if tick > 1 else {}, {}),
    ],
    ids=["replaced", "reset", "new"],
)
def test_a_qdisc_without_a_baseline_makes_drops_unknown(qdiscs):
    assert frame_with(qdiscs=qdiscs).vm_nics[0].drops_per_s is None


def test_without_the_source_only_the_qdisc_figures_are_unknown():
    nic = frame_with().vm_nics[0]
    assert (nic.drops_per_s, nic.qdisc_drops_per_s, nic.backlog_packets) == (0, None, None)


def test_a_link_that_passes_nothing_still_shows_its_qdiscs_drops():
    idle = steady_host(1, ["db"]).sources["netdev"].data
    ticks = [(1, 0), (2, 0), (3, 7)]
    links = Links({2: Link("eth0")})
    samples = (
        sample(tick, netdev=idle, links=links, qdiscs=Qdiscs({2: Qdisc("fq", drops=drops)}, {}))
        for tick, drops in ticks
    )
    model = Model()
    assert [link(model.advance(each), "eth0").drops_per_s for each in samples] == [None, 0, 7]


@pytest.mark.parametrize(
    ("bond", "roles"),
    [
        (Bond("balance-alb", {"eth0": Slave(True)}, active=None), ["active"]),
        (Bond("802.3ad", {"eth0": Slave(True, 0, 2)}), [None]),
        (Bond("802.3ad", {"eth0": Slave(False, 1, 2)}, aggregator=2), ["failed"]),
        (Bond("balance-tcp", {"eth0": Slave(True)}, has_partner=False), ["backup"]),
    ],
)
def test_the_role_of_a_slave(bond, roles):
    assert [link(frame_with(bonds=Bonds({"br0": bond})), "eth0").role] == roles


def test_a_slave_without_carrier_has_failed_although_its_bond_does_not_monitor_it():
    links = Links({1: Link("br0", "bond"), 2: Link("eth0", state="no-carrier", master=1)})
    frame = frame_with(links=links, bonds=Bonds({"br0": Bond("balance-rr", {"eth0": Slave(True)})}))
    assert (link(frame, "br0").active_slaves, link(frame, "br0").failed_slaves) == ("", "eth0")


def test_a_failover_is_an_event():
    def bonds(tick):
        slaves = {"eth0": Slave(tick == 1), "eth1": Slave(True)}
        return Bonds({"bond0": Bond("active-backup", slaves, f"eth{tick - 1}")})

    assert [event.text for event in frame_with(bonds=bonds).events] == [
        *("Slave eth0 of bond bond0 failed", "Bond bond0 switched to eth1")
    ]


def test_the_vhost_thread_that_waits_longest_is_shown_in_either_form():
    def threads(tick):
        waits = [{tid: ThreadTimes(tid, 0, tick * tid * 10**7)} for tid in (20, 35)]
        return Processes({"db": process(vhosts=waits[0], kernel_vhosts=waits[1])})

    assert frame_with(threads=threads).paths[0].vhost_wait_pct == pytest.approx(35)
    assert frame_with().paths[0].vhost_wait_pct is None


def test_stack_counters_wrap_and_cpus_come_and_go():
    stack = frame_with(
        softnet=lambda tick: Softnet(
            {
                0: SoftnetCounters((2**32 - 15 + 10 * tick) % 2**32, tick),
                tick: SoftnetCounters(9, 9),
            }
        ),
        conntrack=Conntrack(30, 0, {}),
    ).net_stack[0]
    assert (stack.softnet_drops_per_s, stack.softnet_squeezes_per_s) == (10, 1)
    assert (stack.conntrack_entries, stack.conntrack_pct) == (30, None)
    assert stack.conntrack_drops_per_s is None


def port(name, bridge="br0", tag=None, trunks=(), **interface):
    trunks = None if tag and not trunks else trunks
    return {name: OvsPort(bridge, {name: OvsInterface(ofport=1, **interface)}, tag, trunks)}


def tunnel(name="vx0", remote="10.0.0.2", **options):
    return port(name, kind="vxlan", state="up", tunnel=Vxlan(1, remote, None, 4789), **options)


def on_ovs(ports, controlled=False, normal=None, links=()):
    kernel = {1: Link("ovs-system", "openvswitch"), 2: Link("eth0", None, "up", 1500)}
    kernel |= {TAP: Link("tap0", "tun", "up", 1500, 1)} | dict(links)
    bridges = {each.bridge: OvsBridge(controlled) for each in ports.values()}
    return frame_with(
        without=("netdev", "fdb"),
        links=Links(kernel),
        routes=Routes((), (Route(254, 0, link=2), Route(254, 0, prefix="::", link=2))),
        ovsdb=Ovsdb(bridges, ports),
        vswitchd=Vswitchd({}, dict.fromkeys(bridges, normal), {}),
    )


@pytest.mark.parametrize(
    ("tap", "uplink", "reaches"),
    [
        ({"tag": 5}, {}, True),
        ({"tag": 5}, {"tag": 6}, False),
        ({"tag": 5}, {"trunks": (6, 7)}, False),
        ({"tag": 5}, {"tag": 5, "trunks": (6,)}, True),
        ({"trunks": (5, 6)}, {"tag": 6}, True),
        ({}, {"tag": 6}, False),
    ],
)
def test_a_path_and_the_mtu_finding_keep_to_the_vlan(tap, uplink, reaches):
    frame = on_ovs(port("tap0", **tap) | tunnel(**uplink))
    assert [hop.name for hop in frame.paths[2:]] == ["br0", *["vx0", "eth0"] * reaches]
    assert len(list(rules.small_mtus(frame))) == reaches


@pytest.mark.parametrize(
    ("controlled", "normal", "plain"),
    [(False, None, True), (True, None, False), (True, True, True), (False, False, False)],
)
def test_only_a_plain_bridge_has_the_mtu_finding(controlled, normal, plain):
    frame = on_ovs(port("tap0") | tunnel(remote="2001:db8::2"), controlled, normal)
    assert [s.command for s in rules.small_mtus(frame)] == ["ip link set dev eth0 mtu 1570"] * plain
    assert [each.subject for each in frame.net_unchecked] == ["mtu"] * (not plain)


def test_a_tunnel_leaves_through_the_internal_port_of_another_bridge():
    ports = port("tap0") | tunnel() | port("phy", "phy", kind="internal") | port("eth1", "phy")
    links = {2: Link("phy", "openvswitch", "up", 1500), 3: Link("eth1", master=1)}
    frame = on_ovs(ports, links=links)
    assert [(hop.name, hop.depth) for hop in frame.paths[3:]] == [
        ("vx0", 3),
        ("phy", 4),
        ("eth1", 5),
    ]
    assert next(rules.small_mtus(frame)).command == "ovs-vsctl set interface phy mtu_request=1550"


def test_a_loop_of_patch_ports_ends():
    ports = port("tap0")
    for a, b in ("ab", "cd"):
        ports |= port(a, kind="patch", peer=b) | port(b, "br1", kind="patch", peer=a)
    assert [hop.name for hop in on_ovs(ports).paths[1:]] == ["tap0", "br0"]


def test_what_is_not_understood_is_unchecked():
    ports = port("tap0") | port("team0") | port("vhu1", kind="dpdkvhostuserclient")
    frame = on_ovs(ports, links={3: Link("team0", "team", master=1)})
    found = [(each.subject, each.vm_keys) for each in frame.net_unchecked]
    assert found == [("link team0", ("db",)), ("DPDK ports", ())]
