"""Two machines with one IP address, from ARP claims to the finding."""

import pytest
from msgspec.structs import replace

from tests.support.samples import SECOND
from vmtop.collectors.net.arp import Claim, Tracker
from vmtop.sample.net import Arp

FOREIGN = "02:00:00:00:00:01", "02:00:00:00:00:02"


def claimed(net, *seconds, links=("br0",)):
    """Each second is given with the MACs that claim the address in it."""
    tracker = net.tracker = getattr(net, "tracker", Tracker())
    for macs in seconds:
        time_ns = (1001 + net.tick) * SECOND
        for mac in macs:
            for link in links:
                tracker.note(Claim(link, "10.0.0.5", mac), time_ns)
        net.sources["arp"] = Arp(tuple(tracker.moved(time_ns)))
        net.run(1)
    return [(row.severity, row.victims, row.culprit) for row in net.frame.findings]


def test_two_vms_with_one_address_until_one_gives_it_up(net):
    a, b = net.vm("web", "tap0"), net.vm("db", "tap1")
    found = claimed(net, *[[a], [], [b], []] * 3, links=("br0", "fwbr100i0"))
    assert found == [("critical", ("web", "db"), None)]
    assert [(row.address, row.vms) for row in net.frame.ip_conflicts] == [("10.0.0.5", "db, web")]
    assert claimed(net, *[[b]] * 10) == []


def test_the_vm_that_has_lost_its_traffic_is_the_first_victim(net):
    a, b = net.vm("web", "tap0", receives=120), net.vm("db", "tap1", receives=5)
    net.totals["tap0"]["tx"] = net.totals["tap1"]["tx"] = 100_000
    assert claimed(net, *[[a, b]] * 6) == [("critical", ("db", "web"), None)]


def test_a_clone_that_starts_later_is_the_culprit(net):
    a = net.vm("web", "tap0")
    claimed(net, *[[a]] * 6)
    b = net.vm("clone", "tap1", age_s=0, manager="libvirt")
    found = claimed(net, *[[b, a]] * 6, links=("br0", "its own firewall bridge"))
    assert found == [("critical", ("web",), "clone")]
    command = "virsh domif-setlink --domain clone --interface tap1 --state "
    assert [(row.command, row.undo) for row in net.frame.findings] == [
        (command + "down", command + "up")
    ]


def test_the_other_machine_may_be_on_another_host(net):
    a = net.vm("web", "tap0")
    assert claimed(net, *[[a, FOREIGN[0]]] * 6) == [("warning", ("web",), None)]


@pytest.mark.parametrize("story", ["failover and back", "dhcp", "two NICs", "other machines"])
def test_an_address_that_moves_for_a_reason(net, story):
    macs = [net.vm(f"vm{number}", f"tap{number}") for number in range(8)]
    a, b = macs[:2]
    if story == "two NICs":
        net.vms["vm0"] = replace(net.vms["vm0"], macs=(a, FOREIGN[0]))
    seconds = {
        "failover and back": [[a], [b, a, b, a, b], [b], [b], [a, b, a], [a], [a], [a]],
        "dhcp": [[mac] for mac in macs * 2],
        "two NICs": [[a, FOREIGN[0]]] * 8,
        "other machines": [FOREIGN] * 8,
    }
    assert [claimed(net, each) for each in seconds[story]] == [[]] * len(seconds[story])
