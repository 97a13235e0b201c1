"""Bonds, links, conntrack and softnet, from files that a real host had."""

import json
import random
import struct

import msgspec
import pytest

from tests.support import saved_hosts
from tests.support.fuzz.mutate import mutate_bytes, mutate_text
from tests.support.samples import last_frame, sample
from vmtop.collectors.base import Unavailable
from vmtop.collectors.net import bonds, conntrack, qdiscs, softnet
from vmtop.collectors.net.links import LinksCollector
from vmtop.collectors.net.ovsdb import OvsdbCollector
from vmtop.collectors.net.vswitchd import VswitchdCollector
from vmtop.collectors.system.hostfs import HostFs, as_text
from vmtop.sample.net import Qdisc, Slave, SoftnetCounters
from vmtop.sample.vms import Nic, Vm, Vms


def saved(name, ending):
    files = json.loads((saved_hosts.FIXTURES / f"{name}.json").read_text())
    return next(text for path, text in files.items() if path.endswith(ending))


def host_of(name, root):
    """/proc/net leads into the directory of the process that made the capture."""
    saved_hosts.unpack(name, root)
    if not (root / "proc/net").exists():
        (root / "proc/self").symlink_to(next(root.glob("proc/[0-9]*")).name)
    return HostFs(str(root))


@pytest.mark.parametrize(
    "collector",
    [bonds.BondsCollector, conntrack.ConntrackCollector, OvsdbCollector, VswitchdCollector],
)
def test_a_source_that_the_host_lacks_is_unused(tmp_path, collector):
    with pytest.raises(Unavailable) as error:
        collector(HostFs(str(tmp_path))).read()
    assert error.value.status == "unused"


def test_bonds(tmp_path):
    found = bonds.BondsCollector(host_of("bonds", tmp_path)).read().data.bonds
    backup, lacp = found["bond0"], found["bond1"]
    assert (backup.mode, backup.active) == ("active-backup", "eth2")
    assert backup.slaves == {"eth1": Slave(False, 1), "eth2": Slave(True, 0)}
    assert (lacp.mode, lacp.has_partner) == ("802.3ad", True)
    assert [each.aggregator == lacp.aggregator for each in lacp.slaves.values()] == [
        True,
        True,
        False,
    ]


def test_links_come_from_sysfs_outside_the_hosts_network_namespace(tmp_path):
    fs = host_of("bonds", tmp_path)
    for function, kind in (("0000:03:10.0", "0x020000"), ("0000:04:00.0", "0x030000")):
        (directory := tmp_path / "sys/bus/pci/drivers/vfio-pci" / function).mkdir(parents=True)
        (directory / "class").write_text(kind)
    result = LinksCollector(fs).read()
    links = result.data.links
    named = {link.name: link for link in links.values()}
    vlan, tap = named["bond0.20"], named["tap100i0"]
    assert (result.status, result.data.vfio_nics) == ("missing", 1)
    assert (vlan.vlan, links[vlan.lower].kind, links[vlan.master].kind) == (20, "bond", "bridge")
    assert links[named["fwln100i0"].peer].name == "fwpr100p0"
    assert (named["lacp0"].kind, named["lacp0"].peer) == ("virtual", None)
    assert (tap.kind, tap.mtu, links[tap.master].name) == ("tun", 1500, "fwbr100i0")
    assert [(named[n].kind, named[n].state) for n in ("eth1", "eth2", "fwln100i0")] == [
        *((None, "down"), (None, "up"), ("veth", "up"))
    ]


def test_conntrack_without_its_counters_still_has_its_fill(tmp_path):
    collector = conntrack.ConntrackCollector(host_of("conntrack", tmp_path))
    whole = collector.read().data
    assert (whole.entries, whole.max_entries) == (64, 64)
    assert sum(cpu.drops for cpu in whole.cpus.values()) > 0
    (tmp_path / "proc/net/stat/nf_conntrack").unlink()
    result = collector.read()
    assert (result.status, result.data.entries, result.data.cpus) == ("partial", 64, {})


def test_softnet(tmp_path):
    cpus = softnet.SoftnetCollector(host_of("conntrack", tmp_path)).read().data.cpus
    lines = saved("conntrack", "softnet_stat").splitlines()
    assert [each.drops for each in cpus.values()] == [int(line[9:17], 16) for line in lines]
    assert sum(each.drops for each in cpus.values()) > 0


def test_conntrack_columns_are_found_by_name_and_a_bad_line_costs_one_cpu():
    text = "entries searched insert_failed drop early_drop\n0a 0 1 2 3\n0a 0 x\n0a 0 4 5 10"
    entries, cpus = conntrack.parse_stat(text)
    assert (entries, list(cpus), msgspec.structs.astuple(cpus[2])) == (10, [0, 2], (5, 16, 4))


def test_softnet_lines_name_their_cpu_since_linux_5_10():
    old, new = b"9 a b" + b" 0" * 8, b"9 a b" + b" 0" * 9 + b" 1f"
    assert softnet.parse_softnet(old + b"\nbad\n" + new).cpus == dict.fromkeys(
        (0, 31), SoftnetCounters(10, 11)
    )


def qdisc_message(kind, parent, drops=0, overlimits=0):
    stats = struct.pack("=QIIIIIII4x", 0, 0, drops, overlimits, 0, 0, 2, 3000)
    body = qdiscs.TCMSG.pack(7, 0, parent)
    for number, value in ((qdiscs.TCA_KIND, kind.ljust(12, b"\0")), (qdiscs.TCA_STATS, stats)):
        body += struct.pack("=HH", 4 + len(value), number) + value
    return body


def test_only_the_root_of_a_tree_of_qdiscs_is_counted():
    rows = (b"tbf", 1, 4, 1), (b"mq", qdiscs.ROOT, 9), (b"fq", 2, 5), (b"clsact", qdiscs.INGRESS, 1)
    found = qdiscs.by_link(qdiscs.parse_qdisc(qdisc_message(*row)) for row in rows)
    assert found.root == {7: Qdisc("mq", 0, 9, 2, 3000, ("fq", "tbf"), True)}
    assert found.ingress[7].drops == 1


def test_damaged_input_raises_nothing_and_can_be_recorded():
    rng = random.Random(1)
    cases = [
        (lambda raw: bonds.parse_bond(as_text(raw)), saved("bonds", "bonding/bond1")),
        (lambda raw: conntrack.parse_stat(as_text(raw)), saved("conntrack", "stat/nf_conntrack")),
        (softnet.parse_softnet, saved("conntrack", "softnet_stat")),
    ]
    for _ in range(200):
        found = [parse(mutate_text(text.encode(), rng)) for parse, text in cases]
        found.append(qdiscs.parse_qdisc(mutate_bytes(qdisc_message(b"htb", 1), rng)))
        assert msgspec.msgpack.encode(found)


def test_a_path_through_a_firewall_chain_a_vlan_and_a_bond_with_a_failed_slave(tmp_path):
    fs = host_of("bonds", tmp_path)
    vms = Vms({"web": Vm(1, "web", nics={"tap100i0": Nic()})})
    links, found = LinksCollector(fs).read().data, bonds.BondsCollector(fs).read().data
    frame = last_frame(sample(1, vms=vms, links=links, bonds=found))
    assert [(hop.name, hop.detail) for hop in frame.paths[2:]] == [
        *((name, None) for name in ("fwbr100i0", "fwln100i0", "fwpr100p0", "vmbr20")),
        *(("bond0.20", "VLAN 20"), ("bond0", "active-backup, eth1 failed")),
        *(("eth1", "failed"), ("eth2", "active")),
    ]
    roles = [link.role for link in frame.links if link.name.startswith("lacp")]
    assert roles == ["active", "active", "unaggregated"]
