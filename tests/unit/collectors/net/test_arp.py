"""ARP claims from packets and from /proc/net/arp, and links that leave a bridge, in plain files."""

import random
import time

import msgspec
import pytest

from tests.support.fuzz.mutate import mutate_bytes, mutate_text
from vmtop.collectors.base import Unavailable
from vmtop.collectors.net import arp, sysfs
from vmtop.collectors.net.arp import ArpCollector, Claim, Tracker
from vmtop.collectors.net.links import LinksCollector
from vmtop.collectors.system.hostfs import as_text

A, B = "52:54:00:00:00:01", "52:54:00:00:00:02"
REQUEST = bytes.fromhex("0001 0800 0604 0001 525400000001 0a000005 000000000000 0a000001")
TABLE = """\
IP address       HW type     Flags       HW address            Mask     Device
10.0.0.5         0x1         0x2         {}     *        br0
10.0.0.6         0x1         0x0         00:00:00:00:00:00     *        br0
10.0.0.7         0x1         0x6         52:54:00:00:00:07     *        br0
"""


def test_a_probe_claims_no_address():
    assert arp.parse_packet(REQUEST, "br0") == Claim("br0", "10.0.0.5", A)
    assert arp.parse_packet(REQUEST[:14] + bytes(14), "br0") is None


def test_an_entry_of_the_table_that_changes_back_and_forth(host, monkeypatch):
    monkeypatch.setattr(arp, "TABLE_SHARE", float("inf"))
    finder = host.finder(monkeypatch)
    collector = ArpCollector(host.fs, finder.guests)
    with pytest.raises(Unavailable, match="no VM has a tap"):
        collector.read()
    host.qemu(100, "web", fds={20: "/dev/net/tun"})
    host.write("proc/100/fdinfo/20", "iff:\ttap0\n")
    finder()
    for mac in (A, B, A, A, B):
        host.write("proc/net/arp", TABLE.format(mac))
        result = collector.read()
    (moved,) = result.data.moved
    assert (moved.address, moved.link, moved.macs) == ("10.0.0.5", "br0", (A, B))
    assert (len(moved.moves_ns), result.status) == (2, "partial")
    assert collector.read().data is result.data
    monkeypatch.setattr(time, "monotonic_ns", lambda: moved.moves_ns[-1] + arp.RECALL_NS + 1)
    assert collector.read().data.moved == ()


def test_a_guest_that_claims_every_address_fills_no_memory(monkeypatch):
    monkeypatch.setattr(arp, "MAX_ADDRESSES", 100)
    tracker = Tracker()
    for number in range(1000):
        for time_ns, mac in enumerate((A, B, A, *map(str, range(10)))):
            tracker.note(Claim("br0", f"10.0.{number >> 8}.{number & 255}", mac), time_ns)
    moved = list(tracker.moved(20))
    assert (len(moved), len(tracker._all)) == (arp.MAX_MOVED, 100)
    assert max(len(each.macs) for each in moved) == arp.MAX_MACS


def test_damaged_input_raises_nothing_and_can_be_recorded():
    rng = random.Random(1)
    for _ in range(200):
        table = arp.parse_table(as_text(mutate_text(TABLE.format(A).encode(), rng)))
        assert msgspec.msgpack.encode(
            [table, arp.parse_packet(mutate_bytes(REQUEST, rng), "\udcff")]
        )


def test_links_of_a_partial_copy_of_sys(host):
    files = {"br0/brif/tap0": "", "tap0/operstate": "unknown", "tap0/flags": "0x1002"}
    for name, text in (files | {"bonding_masters": ""}).items():
        host.write(f"sys/class/net/{name}", text)
    links = LinksCollector(host.fs).read().data.links
    bridge, tap = sorted(links.values(), key=lambda link: link.name)
    assert (tap.state, links[tap.master], bridge.kind) == ("down", bridge, "bridge")


def test_a_link_remembers_the_bridge_that_it_left(host, monkeypatch):
    monkeypatch.setattr(sysfs, "SHARE", float("inf"))
    host.write("sys/class/net/br0/ifindex", "2"), host.write("sys/class/net/tap0/ifindex", "3")
    master, collector = host.root / "sys/class/net/tap0/master", LinksCollector(host.fs)

    def former():
        return collector.read().data.links[3].former_master

    master.symlink_to("../br0")
    assert former() is None
    master.unlink()
    host.write("sys/class/net/br0/ifindex", "4")
    assert former() == "br0"
    host.write("sys/class/net/tap0/mtu", "9000")
    assert former() == "br0"
    master.symlink_to("../br0")
    assert former() is None
