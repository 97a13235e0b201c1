"""The verdict at each hop of a VM's path."""

import pytest

from tests.support.stepped_network import SteppedNetwork


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda net: None, {}),
        (lambda net: net.set("eth0", state="down"), {"eth0": ("cut", "eth0 is down")}),
        (lambda net: net.set("tap0", master=None), {"tap0": ("cut", "tap0 has left br0")}),
        (lambda net: net.set("eth0", master=None), {"br0": ("cut", "eth0 has left br0")}),
        (lambda net: net.states.update(web="paused"), {"nic": ("cut", "the VM is paused")}),
        (
            lambda net: net.rates["tap0"].update(drops=40),
            {"tap0": ("lossy", "it loses 40 packets a second")},
        ),
        (
            lambda net: net.rates["tap0"].update(rx=0),
            {"nic": ("unknown", "it receives, and sends nothing")},
        ),
    ],
)
def test_the_hop_at_fault_is_named_and_the_others_are_ok(change, expected):
    net = SteppedNetwork()
    net.vm("web", "tap0")
    net.rates["eth0"] = {"rx": 10, "tx": 10}
    net.run(2)
    change(net)
    net.run(2)
    hops = {hop.name if hop.hop else "nic": (hop.verdict, hop.why) for hop in net.frame.paths}
    assert {name: each for name, each in hops.items() if each[0] != "ok"} == expected
