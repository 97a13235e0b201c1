import json
import re

import pytest
from msgspec.structs import replace

from tests.support.samples import as_json, record, sample, steady_host
from tests.support.stores import Guest, host, rbd
from vmtop.cli.main import main
from vmtop.model.stores.local import IN_MEMORY, ON_ONE_HOST
from vmtop.playback.feed import Feed
from vmtop.playback.replay import Excerpt
from vmtop.recording.anonymize import Anonymizer
from vmtop.recording.files import FileRecording
from vmtop.recording.reader import Reader
from vmtop.sample import names
from vmtop.sample.core import Reading
from vmtop.sample.net import Link, Links, Route, Routes, Vxlan
from vmtop.sample.vms import Image, is_on_the_network

DETAIL = "Payroll: cannot open /run/acme/x.qmp from 10.9.8.7 or fd00::17 at 03:12:44"


def secret_host(tick):
    base = steady_host(tick, ["payroll", "web-1", *["acme-crm"] * (tick < 4)])
    sources = dict(base.sources, future=Reading(data={"owner": "acme"}))
    keys = {"payroll": "1@1", "web-1": "2@1", "acme-crm": "3@1"}

    def rekeyed(data):
        return replace(data, vms={keys[name]: vm for name, vm in data.vms.items()})

    for name in ("vms", "threads", "qmp"):
        sources[name] = replace(sources[name], data=rekeyed(sources[name].data))
    trace = sources["ftrace"].data
    sources["ftrace"] = replace(sources["ftrace"], data=replace(trace, exits=rekeyed(trace.exits)))
    links = Links(sources["links"].data.links | {77: Link("br-acme", "bridge", "up")})
    sources["links"] = replace(sources["links"], data=links)
    sources["libvirt"] = Reading(status="error", detail=DETAIL)
    return replace(base, host="hv-9.acme.example", boot_id="acme", sources=sources)


@pytest.fixture
def pair(tmp_path):
    before, after = tmp_path / "a.vmtop", tmp_path / "b.vmtop"
    record(before, map(secret_host, range(1, 6)))
    feed = Feed(FileRecording(str(before)))
    feed.add_note(feed.position.time_us, "PAYROLL on hv-9 lost 52-54-00-00-00-00")
    assert main(["cut", str(before), "-o", str(after), "--anonymize"]) == 0
    return FileRecording(str(before)), FileRecording(str(after))


def test_no_name_is_left_in_any_field(pair):
    feed = Feed(pair[1])
    feed.settle()
    everything = repr([entry.tree for entry in Reader(pair[1]).read()]) + repr(feed.timed_marks())
    for secret in ("payroll", "acme", "web-1", "hv-9", "/srv", "52:54", "10.0.0.2", "10.9.8.7"):
        assert secret not in everything.lower()
    assert not re.search(r"239\.1\.1\.7|fd00::17", everything)
    assert [timed.mark.text for timed in feed.timed_marks()][:2] == [
        "anon-vm1 on anon-host1 lost 02:00:00:00:00:01",
        "anon-vm3 ended",
    ]
    assert "anon-vm1: cannot open /anon/file3.qmp from 198.18.0." in everything
    assert "at 03:12:44" in everything


def test_figures_and_relations_stay(pair):
    old, new = (json.loads(as_json(list(Excerpt(recording).frames())[2])) for recording in pair)

    def figures(rows):
        return sorted(repr([v for v in row.values() if not isinstance(v, str)]) for row in rows)

    for table in ("vms", "vm_disks", "vm_nics", "disks", "exits", "links", "fdb"):
        assert figures(old[table]) == figures(new[table]) != []
    (nic,) = (row for row in new["vm_nics"] if row["vm"] == "anon-vm2")
    (entry,) = (row for row in new["fdb"] if row["vm"] == "anon-vm2")
    assert (nic["mac"], nic["name"]) == (entry["mac"], entry["device"])


def test_addresses_keep_their_kind():
    alias = Anonymizer().alias
    assert alias("mac", "00:00:00:00:00:00") == "00:00:00:00:00:00"
    assert alias("mac", "33:33:ff:12:34:56") == "03:00:00:00:00:01"
    assert [alias("ip", ip) for ip in ("239.1.1.1", "fd00::1")] == ["233.252.0.1", "2001:db8::2"]


@pytest.mark.parametrize(
    "spelling",
    [
        "DB:54:00:0A:BC:1F",
        "db-54-00-0a-bc-1f",
        "db54.000a.bc1f",
        "DB54-000A-BC1F",
        "db5400-0abc1f",
        "db54000abc1f",
        "db_54_00_0a_bc_1f",
        "db 54 00 0a bc 1f",
        "db:54:0:a:bc:1f",
    ],
)
@pytest.mark.parametrize("text", ["lost {}.", "mac:{}: gone", "enx{}", "port_{}_in", "mac{}"])
def test_every_spelling_of_a_mac_gets_one_alias(spelling, text):
    anonymizer = Anonymizer()
    anonymizer.alias("vm", "db")
    assert anonymizer.text(text.format(spelling)) == text.format("03:00:00:00:00:01")
    assert anonymizer.alias("mac", "db:54:00:0a:bc:1f") == "03:00:00:00:00:01"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("from fe80::5054:ff:fe12:3456: refused", "from 2001:db8::1: refused"),
        ("addr:FE80::5054:FF:FE12:3456%eth0", "addr:2001:db8::1%eth0"),
        ("id 5054:ff:fe12:3456", "id anon-id1"),
        ("::ffff:10.1.2.3", "2001:db8::1"),
        ("peer_010.001.002.003 is ip-10-1-2-3", "peer_198.18.0.1 is ip-198.18.0.1"),
        ("MAC=52:54:00:12:34:56:52:54:00:65:43:21:08:00", "MAC=anon-id1"),
        ("0x1a2b3c4d5e6f", "0x02:00:00:00:00:01"),
        ("3600a098038303053453f463045727a47", "anon-id1"),
        ("iqn.2020-01.com.acme:db, nbd://san/x, jo@acme.com", "anon-id1, anon-id2, anon-id3"),
        ("hv-9.acme.example, san.acme.example", "anon-host1, anon"),
        ("/srv/tenant/disk", "/anon/file2"),
        (r"/sys/fs/cgroup/qemu\x2dweb\x2d1.scope", r"/sys/fs/cgroup/qemu\x2danon-vm1.scope"),
        ("rip 0x7f12345678ab sector 123456789012 at 03:12:44 on 0000:3b:00.0", None),
    ],
)
def test_other_identifiers_in_free_text(text, expected):
    anonymizer = Anonymizer()
    known = {"host": "hv-9.acme.example", "vm": "web-1", "path": "/srv", "mac": "1A:2B:3C:4D:5E:6F"}
    for what, name in known.items():
        anonymizer.alias(what, name)
    assert anonymizer.text(text) == (expected or text)


def test_a_link_that_is_named_after_an_address_is_renamed():
    alias = Anonymizer().alias
    names = "tap525400a1b2c3", "enx525400123456", "tun10.1.2.3", "tap100i0", "bond0.100"
    expected = ["anon-link1", "anon-link2", "anon-link3", *names[3:]]
    assert [alias("link", name) for name in names] == expected


@pytest.mark.parametrize("file", ["rbd:vms/db-root", "nbd+unix:///db?socket=/run/db.sock"])
def test_a_network_disk_stays_on_the_network(file):
    alias = Anonymizer().alias(names.PATH, file)
    assert is_on_the_network(alias)
    assert "db" not in alias


def test_a_lun_is_no_name():
    anonymizer = Anonymizer()
    anonymizer.alias(names.PATH, "iscsi://san/iqn.2026-01.example:db/1")
    assert anonymizer.alias(names.PATH, "1") == "1"
    assert anonymizer.text("1 of 2 paths") == "1 of 2 paths"


def anonymized(tmp_path, samples):
    before, after = tmp_path / "a.vmtop", tmp_path / "b.vmtop"
    record(before, samples)
    assert main(["cut", str(before), "-o", str(after), "--anonymize"]) == 0
    return [frame for _, frame in Excerpt(FileRecording(str(after))).read()]


def test_a_tunnel_that_is_bound_to_no_device_follows_its_route(tmp_path):
    tunnel = Link("vxlan0", "vxlan", vxlan=Vxlan(7, "10.9.0.2"))
    links = Links({1: Link("eth0"), 2: Link("eth1"), 3: tunnel})
    default, own = Route(254, 0, link=1), Route(254, 24, prefix="10.9.0.0", link=2)
    tables = (default, own), (default, own), (default,)
    samples = (sample(n, links=links, routes=Routes((), t)) for n, t in enumerate(tables, 1))
    frames = anonymized(tmp_path, samples)
    assert [frame.links[2].underlay for frame in frames] == ["eth1", "eth1", "eth0"]


def test_the_namespaces_of_a_ceph_pool_stay_on_one_store(tmp_path):
    guests = {"1@1": Guest(rbd("acme/hr", "a"), 10), "2@1": Guest(rbd("acme", "b"), 30)}
    frame = anonymized(tmp_path, (host(tick, guests) for tick in (1, 2)))[-1]
    assert [(store.vm_count, store.ios_per_s) for store in frame.stores] == [(2, 40)]
    assert "acme" not in str(as_json(frame))


def test_the_type_of_a_fuse_filesystem_may_be_a_name(tmp_path):
    guests = {"1@1": Guest(Image(None, "/mnt", "fuse.acmefs", "0:50"))}
    assert "acme" not in str(as_json(anonymized(tmp_path, [host(1, guests)])[-1]))
    for kind in (*ON_ONE_HOST, *IN_MEMORY, "zfs", "nfs4", "ocfs2", "gfs2", "fuse.glusterfs"):
        assert Anonymizer().alias(names.FILESYSTEM, kind) == kind


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("DB, db-1 and db-10", "anon-vm1, anon-vm2 and anon-vm1-10"),
        (r"machine-qemu\x2d7\x2ddb\x2d1.scope", r"machine-qemu\x2d7\x2danon-vm2.scope"),
        ("mongodb dbs db", "mongodb dbs anon-vm1"),
        ("Straße or STRASSE", "anon-vm3 or anon-vm3"),
        ("hv.example.org, hv and nas.example.org", "anon-host1, anon-host1 and anon"),
    ],
)
def test_known_names_are_replaced_as_whole_words_and_the_longest_first(text, expected):
    anonymizer = Anonymizer()
    for name in ("db", "db-1", "Straße"):
        anonymizer.alias(names.VM, name)
    anonymizer.alias(names.PROGRAM, "db")
    anonymizer.alias(names.HOST, "hv.example.org")
    assert anonymizer.text(text) == expected
