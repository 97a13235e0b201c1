"""VMs that are cut off, bonds that have lost a slave, and their look-alikes."""

import pytest
from msgspec.structs import replace

from tests.support.samples import SECOND, process
from tests.support.stepped_network import said
from vmtop.collectors.net.ovsdb import with_former_ports
from vmtop.sample.kernel_log import FormerPort, KernelLog
from vmtop.sample.net import (
    Bond,
    Bonds,
    LinkAddress,
    OvsBridge,
    Ovsdb,
    OvsInterface,
    OvsPort,
    Qdisc,
    Route,
    Routes,
    Slave,
    Vxlan,
)
from vmtop.sample.vms import Processes

CUT = "net-cut-off", "critical"


def test_a_tap_that_is_down_is_no_lack_of_queues(net):
    net.vm("web", "tap0"), net.vm("db", "tap1")
    net.set("tap0", state="down")
    net.rates["tap0"] = {"drops": 50}
    (row,) = net.run()
    assert row.summary == "web is cut off from its network: its tap tap0 is down."
    assert (row.command, row.undo) == ("ip link set dev tap0 up", "ip link set dev tap0 down")
    assert [hop.cut for hop in net.frame.paths if hop.cut] == ["tap0 is down"]


def test_taps_that_lose_their_bridge_together_are_one_finding(net):
    net.vm("web", "tap0"), net.vm("db", "tap1"), net.behind_firewall("mail", 100)
    assert net.run(2) == []
    for name in ("tap0", "tap1", "fwpr100p0"):
        net.set(name, master=None)
    (row,) = net.run()
    assert said([row]) == [(*CUT, "db", "mail", "web")]
    assert row.command == "ip link set dev tap1 master br0"


@pytest.mark.parametrize("has_uplink", [True, False])
@pytest.mark.parametrize("link", ["tap100i0", "fwbr100i0", "fwln100i0", "fwpr100p0"])
@pytest.mark.parametrize("fault", [{"state": "down"}, {"master": None}], ids=str)
def test_each_link_of_a_firewall_chain_cuts_off_only_its_vm(net, has_uplink, link, fault):
    net.behind_firewall("web", 100), net.behind_firewall("db", 101), net.vm("dns", "tap0")
    net.set("eth0", master="br0" if has_uplink else None)
    net.set(link, **fault)  # Before vmtop started.
    is_harmless = link == "fwbr100i0" and "master" in fault
    assert said(rows := net.run()) == [(*CUT, "web")] * (not is_harmless)
    assert all(f"{link} " in row.summary for row in rows)


def ovs(*names, **ports):
    ports |= {name: OvsPort("br-int", {name: OvsInterface(ofport=1)}, 42) for name in names}
    return Ovsdb({"br-int": OvsBridge()}, ports)


@pytest.fixture
def openstack(net):
    net.link("ovs-system", "openvswitch", state="down")
    net.link("qbr0123abcd-ef", "bridge")
    net.veth("qvb0123abcd-ef", "qbr0123abcd-ef", "qvo0123abcd-ef", "ovs-system")
    net.vm("web", "tap0123abcd-ef", "qbr0123abcd-ef"), net.vm("db", "vnet0", "ovs-system")
    net.set("eth0", master="ovs-system")
    net.sources["ovsdb"] = ovs("qvo0123abcd-ef", "vnet0", "eth0")
    assert net.run() == []
    return net


@pytest.mark.parametrize(
    ("port", "victims"), [("qvo0123abcd-ef", ["web"]), ("vnet0", ["db"]), ("eth0", ["db", "web"])]
)
def test_a_port_that_was_removed_from_open_vswitch(openstack, port, victims):
    net, before = openstack, openstack.sources["ovsdb"]
    net.sources["ovsdb"] = with_former_ports(before, ovs(*before.ports.keys() - {port}))
    net.set(port, master=None)
    assert said(rows := net.run()) == [(*CUT, *victims)]
    assert rows[0].command == f"ovs-vsctl add-port br-int {port} tag=42"


@pytest.mark.parametrize(
    ("trunks", "victims"), [((), ["db", "web"]), ((42,), ["db", "web"]), ((7,), [])]
)
def test_an_uplink_that_left_a_bridge_behind_a_patch_port(openstack, trunks, victims):
    """It matters only to the VLANs that the patch port carries."""

    def patch(bridge, name, peer):
        interface = OvsInterface("patch", ofport=5, peer=peer)
        return {name: OvsPort(bridge, {name: interface}, None, trunks)}

    def database(**uplink):
        ports = patch("br-int", "to-ex", "to-int") | patch("br-ex", "to-int", "to-ex") | uplink
        bridges = {"br-int": OvsBridge(), "br-ex": OvsBridge()}
        return Ovsdb(bridges, ovs("qvo0123abcd-ef", "vnet0").ports | ports)

    before = database(eth0=OvsPort("br-ex", {"eth0": OvsInterface(ofport=1)}, None, ()))
    openstack.sources["ovsdb"] = before
    assert openstack.run() == []
    openstack.sources["ovsdb"] = with_former_ports(before, database())
    openstack.set("eth0", master=None)
    assert said(rows := openstack.run()) == [(*CUT, *victims)] * bool(victims)
    assert all(row.command == "ovs-vsctl add-port br-ex eth0" for row in rows)


def test_a_bond_that_was_removed_from_open_vswitch(openstack):
    net, slaves = openstack, {"eth0": OvsInterface(ofport=2), "eth1": OvsInterface(ofport=3)}
    before = ovs(
        "qvo0123abcd-ef", "vnet0", uplink=OvsPort("br-int", slaves, 42, None, "balance-tcp")
    )
    net.sources["ovsdb"] = with_former_ports(before, ovs("qvo0123abcd-ef", "vnet0"))
    net.set("eth0", master=None), net.link("eth1")
    assert said(rows := net.run()) == [(*CUT, "db", "web")]
    assert "add-port" not in rows[0].command


def test_a_port_is_added_again_in_its_vlan_mode(openstack):
    port = OvsPort("br-int", {"vnet0": OvsInterface(ofport=1)}, 42, (7, 8), None, "native-untagged")
    rest = "qvo0123abcd-ef", "eth0"
    openstack.sources["ovsdb"] = with_former_ports(ovs(*rest, vnet0=port), ovs(*rest))
    openstack.set("vnet0", master=None)
    (row,) = openstack.run()
    assert row.command.endswith("br-int vnet0 tag=42 trunks=7,8 vlan_mode=native-untagged")


def test_a_tap_that_open_vswitch_could_not_open(openstack):
    port = OvsPort("br-int", {"vnet0": OvsInterface()})
    openstack.sources["ovsdb"] = ovs("qvo0123abcd-ef", "eth0", vnet0=port)
    assert [row.command for row in openstack.run()] == ["ovs-vsctl get interface vnet0 error"]


def test_the_datapath_of_open_vswitch_is_always_down(openstack):
    del openstack.sources["ovsdb"]
    assert openstack.run() == []


def test_libvirt_knows_the_bridge_that_a_tap_left_earlier(net):
    net.vm("web", "vnet0", None, bridge="br0")
    multicast = Route(255, 8, prefix="ff00::", link=net.index("vnet0"))
    net.sources["routes"] = Routes((), (multicast,))
    assert [row.command for row in net.run()] == ["ip link set dev vnet0 master br0"]


@pytest.mark.parametrize("excuse", [None, "route", "answers", "filter", "unused", "no routes"])
def test_a_tap_without_a_bridge_is_cut_off_only_if_nothing_else_serves_it(net, excuse):
    net.vm("web", "tap0", None, receives=5 * (excuse == "answers"))
    if excuse == "route":
        net.sources["routes"] = Routes((), (Route(100, 32, link=net.index("tap0")),))
    elif excuse == "no routes":
        del net.sources["routes"]
    elif excuse == "filter":
        net.ingress["tap0"] = Qdisc("ingress")
    elif excuse == "unused":
        net.totals["tap0"]["tx"] = 12
    assert said(net.run()) == [(*CUT, "web")] * (excuse is None)


def test_a_tap_that_is_moved_from_a_bridge_to_a_route(net):
    net.vm("web", "tap100i0")
    net.run(2)
    net.set("tap100i0", master=None)
    net.sources["routes"] = Routes((LinkAddress(net.index("tap100i0"), "10.0.0.1", 32),), ())
    assert net.run() == []


@pytest.mark.parametrize("excuse", ["paused", "inmigrate", "starting", "set down"])
def test_a_vm_that_expects_no_packets(net, excuse):
    age_s = 0 if excuse == "starting" else 1000
    net.vm("web", "tap0", age_s=age_s, is_set_down=excuse == "set down")
    net.states["web"] = excuse if excuse in ("paused", "inmigrate") else "running"
    net.set("tap0", state="down")
    net.rates["tap0"] = {"drops": 50}
    assert net.run(7) == []


def test_an_uplink_is_one_finding_whatever_containers_share_its_bridge(net):
    net.vm("idle", "tap0", sends=0, receives=0), net.behind_firewall("web", 100)
    net.link("veth101i0", "veth", master="br0")
    net.link("br1", "bridge"), net.vm("private", "tap1", "br1")
    net.set("eth0", state="no-carrier")
    assert said(rows := net.run()) == [(*CUT, "web", "idle")]
    assert rows[0].command == "ethtool eth0"
    assert "Its path is tap100i0, fwbr100i0, fwln100i0, fwpr100p0, br0, eth0" in rows[0].facts


@pytest.mark.parametrize(("kind", "count"), [(None, 1), ("vlan", 1), ("veth", 0), ("vxlan", 0)])
def test_an_uplink_that_is_deleted(net, kind, count):
    net.vm("web", "tap0"), net.set("eth0", kind=kind)
    net.run(2)
    del net.links["eth0"]
    expected = "web is cut off from its network: eth0 was the uplink of br0, and no longer exists."
    assert [row.summary for row in net.run()] == [expected] * count
    net.link("eth0", kind)
    assert [row.command for row in net.run(6)] == ["ip link set dev eth0 master br0"] * count
    net.set("eth0", master="br0")
    assert net.run(6) == []


def test_an_uplink_that_has_left_a_bridge_with_a_container(net):
    net.behind_firewall("web", 100), net.link("veth101i0", "veth", master="br0")
    net.run(2)
    net.set("eth0", master=None)
    assert [row.command for row in net.run()] == ["ip link set dev eth0 master br0"]


def logged(net, vm, left_s, bridge=None, joined_s=None):
    """The times count from the VM's start."""
    joined_ns, left_ns = (
        None if s is None else net.vms[vm].started_ms * 10**6 + s * SECOND
        for s in (joined_s, left_s)
    )
    net.sources["kmsg"] = KernelLog(
        {}, former_ports={"eth0": FormerPort(left_ns, bridge, joined_ns)}
    )


@pytest.mark.parametrize(
    ("left_s", "bridge", "master", "is_cut"),
    [
        (500, "br0", None, True),
        (-500, "br0", None, False),  # The VM never had it.
        (500, "br0", "br0", False),  # It only lost its carrier for a while.
        (500, "docker0", None, False),  # In a container, with the same name.
        (500, None, None, False),  # A packet capture.
    ],
)
def test_an_uplink_that_left_before_vmtop_started(net, left_s, bridge, master, is_cut):
    net.vm("web", "tap0"), net.set("eth0", master=master)
    logged(net, "web", left_s, bridge)
    assert [row.command for row in net.run()] == ["ip link set dev eth0 master br0"] * is_cut


@pytest.mark.parametrize(
    ("joined_s", "others", "is_cut"),
    [(-500, (), True), (None, (), True), (400, (), False), (-500, ("eth1",), False)],
)
def test_an_uplink_that_left_open_vswitch_before_vmtop_started(net, joined_s, others, is_cut):
    net.link("ovs-system", "openvswitch", state="down"), net.set("eth0", master=None)
    net.vm("db", "vnet0", "ovs-system")
    for name in others:
        net.link(name, master="ovs-system")
    net.sources["ovsdb"] = ovs("vnet0", *others)
    logged(net, "db", 500, joined_s=joined_s)
    expected = "db is cut off from its network: eth0 has left br-int."
    assert [row.summary for row in net.run()] == [expected] * is_cut


def test_an_uplink_that_moves_from_the_bridge_to_below_a_vlan(net):
    net.vm("web", "tap0")
    net.run(2)
    net.set("eth0", master=None), net.link("eth0.20", "vlan", master="br0", lower="eth0")
    assert net.run() == []


@pytest.mark.parametrize("state", ["up", "down"])
@pytest.mark.parametrize("is_halted", [False, True])
def test_a_guest_that_was_paused_since_its_monitor_was_asked(net, state, is_halted):
    net.vm("web", "tap0"), net.set("tap0", state=state)
    net.rates["tap0"] = {"drops": 50}
    net.sources["threads"] = Processes({"web": process(1, halted=is_halted)})
    assert len(net.run()) == is_halted


def test_a_second_uplink_is_enough(net):
    net.vm("web", "tap0"), net.link("eth1", master="br0", state="no-carrier")
    assert net.run() == []


def test_a_port_that_never_had_a_cable_is_an_info(net):
    net.vm("web", "tap0"), net.link("eth0", master="br0", state="no-carrier", packets=0)
    assert said(net.run()) == [("net-cut-off", "info", "web")]


@pytest.mark.parametrize("gateways", [("10.0.0.1",), ("10.0.0.1", "10.0.1.1")])
def test_a_tunnel_is_cut_off_with_its_only_underlay(net, gateways):
    net.vm("web", "tap0"), net.set("eth0", master=None, state="no-carrier")
    net.link("vxlan7", "vxlan", master="br0", vxlan=Vxlan(7, "10.9.0.2"))
    net.sources["routes"] = Routes((), (Route(254, 0, link=net.index("eth0"), gateways=gateways),))
    assert said(net.run()) == [(*CUT, "web")] * (len(gateways) == 1)


def test_a_link_that_flaps_recurs(net):
    net.vm("web", "tap0")
    for _ in range(3):
        net.set("eth0", state="up"), net.run(7)
        net.set("eth0", state="no-carrier"), net.run(1)
    assert [row.period_s for row in net.frame.findings] == [8]


def bonded(net, **slaves):
    """Over a VLAN. Each slave is given with whether it is up."""
    state = "up" if any(slaves.values()) else "no-carrier"
    net.link("bond0", "bond", state=state)
    net.link("bond0.20", "vlan", master="br0", lower="bond0", state=state)
    for name, is_up in slaves.items():
        net.link(name, master="bond0", state="up" if is_up else "no-carrier")
    bond = Bond("balance-xor", {name: Slave(up, int(not up)) for name, up in slaves.items()})
    net.sources["bonds"] = Bonds({"bond0": bond})
    return bond


def test_a_bond_loses_one_slave_and_then_the_other(net):
    net.vm("web", "tap0"), bonded(net, eth0=False, eth1=True)
    (row,) = net.run()
    assert row.summary == "bond0 has lost its slave eth0. It now runs on eth1 alone, for web."
    assert (row.severity, row.command) == ("warning", "ethtool eth0")
    bonded(net, eth0=False, eth1=False)
    (row,) = net.run(6)
    assert row.summary == "web is cut off from its network: bond0 has no working slave."


def test_a_bond_that_is_on_no_path_loses_both_slaves(net):
    bonded(net, eth0=False, eth1=False)
    assert said(net.run()) == [("net-bond-degraded", "warning")]


def test_a_bond_whose_links_are_unknown(net):
    slaves = {"eno1": Slave(False, 1), "eno2": Slave(True, 0)}
    net.sources["bonds"] = Bonds({"bond0": Bond("balance-xor", slaves)})
    assert said(net.run()) == [("net-bond-degraded", "warning")]


def test_a_dead_bond_beside_a_second_uplink_is_still_reported(net):
    net.vm("web", "tap0"), bonded(net, eth0=False, eth1=False), net.link("eth2", master="br0")
    assert said(net.run()) == [("net-bond-degraded", "warning", "web")]


@pytest.mark.parametrize("excuse", ["a spare", "never worked"])
def test_a_lost_slave_that_puts_no_vm_at_risk_is_an_info(net, excuse):
    bond = bonded(net, eth0=False, eth1=True, **{"eth2": True} if excuse == "a spare" else {})
    net.vm("web", "tap0")
    if excuse == "never worked":
        net.totals["eth0"].clear()
        slaves = bond.slaves | {"eth0": Slave(False, 0)}
        net.sources["bonds"] = Bonds({"bond0": replace(bond, slaves=slaves)})
    assert [(row.kind, row.severity) for row in net.run()] == [("net-bond-degraded", "info")]
