"""Runs the commands that findings print about the network, and sees the victim recover.

Each runs in the staged host's own network namespace.
"""

import time

import pytest

from benchmarks.blind.failures.clients import BRIDGE, UPLINK, Client, Network
from tests.support.core import wait_for
from tests.support.watch import Watch

HZ = 50
RECOVERED = 0.7  # Of the speed of a healthy guest.


def speed(client):
    began_s, first = time.monotonic(), client.rounds()
    wait_for(lambda: client.rounds() >= first + HZ or time.monotonic() > began_s + 3, "its work")
    return (client.rounds() - first) / (time.monotonic() - began_s)


def start(network, name, number, **work):
    client = Client(network, name, number, HZ, None, **work).plug(has_firewall=True)
    client.guest.wait_until_running()
    return client


def assert_relieves(lab, network, client, disturb, kind):
    def is_well():
        print(f"Speed: {(share := speed(client) / healthy):.0%}")
        return share > RECOVERED

    options = "findings", "vms", "--vm", "web*", "--no-bpf", "--trace-budget", 0
    with Watch(lab, *options, prefix=network.host.prefix) as watch:
        settled_s = watch.until(lambda frame: frame.vm("web")).vm("web")["uptime_s"] + 8
        watch.until(lambda frame: frame.vm("web")["uptime_s"] > settled_s)
        healthy = max(speed(client) for _ in range(3))
        disturb()
        row = watch.until(lambda f: f.row("findings", kind=kind)["undo"]).row("findings", kind=kind)
    print(row["summary"], row["command"], row["undo"], sep="\n")
    assert row["victim"] == "web"
    wait_for(lambda: not is_well(), "the trouble")
    network.host.run("sh", "-ec", row["command"])
    wait_for(is_well, "the victim to recover")
    network.host.run("sh", "-ec", row["undo"])
    wait_for(lambda: not is_well(), "the trouble to return")


@pytest.mark.parametrize(
    "fault", ["tap101i0 down", "fwpr101p0 nomaster", f"{UPLINK} nomaster", f"{BRIDGE} down"]
)
def test_a_vm_that_is_cut_off(lab, fault):
    web = start(network := Network(lab), "web", 101)
    assert_relieves(lab, network, web, lambda: network.host.ip(f"link set {fault}"), "net-cut-off")


def test_an_uplink_that_left_before_vmtop_started(lab):
    web = start(network := Network(lab), "web", 101)
    wait_for(lambda: speed(web) > RECOVERED * HZ, "its work")
    network.host.ip(f"link set {UPLINK} nomaster")
    with Watch(lab, "findings", "--vm", "web", "--no-bpf", prefix=network.host.prefix) as watch:
        frame = watch.until(lambda frame: frame.row("findings", kind="net-cut-off"))
    row = frame.row("findings", kind="net-cut-off")
    assert (row["victim"], speed(web)) == ("web", 0)
    network.host.run("sh", "-ec", row["command"])
    wait_for(lambda: speed(web) > RECOVERED * HZ, "the victim to recover")


def test_a_clone_that_takes_an_address(lab):
    web = start(network := Network(lab), "web", 101)

    def clone():
        start(network, "web-clone", 102, other_address=web.address, arps=HZ).set_load(0, True)

    assert_relieves(lab, network, web, clone, "net-duplicate-ip")
