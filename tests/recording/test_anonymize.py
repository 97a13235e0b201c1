import json
import re

import pytest
from msgspec.structs import replace

from tests.samples import as_json, record, steady_host
from vmtop.cli.main import main
from vmtop.recording.anonymize import Anonymizer
from vmtop.recording.files import FileTape
from vmtop.recording.reader import Reader
from vmtop.sample.core import Reading
from vmtop.sample.net import Link, Links
from vmtop.sources.feed import Feed
from vmtop.sources.replay import Excerpt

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
    feed = Feed(FileTape(str(before)))
    feed.add_note(feed.moment.time_us, "PAYROLL on hv-9 lost 52-54-00-00-00-00")
    assert main(["cut", str(before), "-o", str(after), "--anonymize"]) == 0
    return FileTape(str(before)), FileTape(str(after))


def test_no_name_is_left_in_any_field(pair):
    feed = Feed(pair[1])
    feed.settle()
    everything = repr([entry.tree for entry in Reader(pair[1]).read()]) + repr(feed.pins())
    for secret in ("payroll", "acme", "web-1", "hv-9", "/srv", "52:54", "10.0.0.2", "10.9.8.7"):
        assert secret not in everything.lower()
    assert not re.search(r"239\.1\.1\.7|fd00::17", everything)
    assert [pin.mark.text for pin in feed.pins()][:2] == [
        "anon-vm1 on anon-host1 lost 02:00:00:00:00:01",
        "anon-vm3 ended",
    ]
    assert "anon-vm1: cannot open /anon/file3.qmp from 198.18.0." in everything
    assert "at 03:12:44" in everything


def test_figures_and_relations_stay(pair):
    old, new = (json.loads(as_json(list(Excerpt(tape).frames())[2])) for tape in pair)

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
