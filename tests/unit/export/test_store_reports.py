import json

import pytest
from msgspec.structs import replace

from tests.support import samples
from tests.support.stores import production_host
from vmtop.export import diff
from vmtop.export.report import html, markdown
from vmtop.export.report.report_data import gather
from vmtop.playback.fold import Scope
from vmtop.playback.replay import Excerpt
from vmtop.recording.files import FileRecording


def excerpt(path, hosts):
    samples.record(path, hosts)
    return Excerpt(FileRecording(str(path)), None, None)


def healthy_host(tick):
    host = production_host(tick)
    sockets = host.sources["sockets"]
    sockets = replace(sockets, data=replace(sockets.data, waits={}))
    return replace(host, sources=host.sources | {"sockets": sockets})


@pytest.mark.parametrize("writer", [html, markdown])
def test_a_report_says_when_a_store_was_not_healthy(tmp_path, writer):
    hosts = [(production_host if tick in (3, 4) else healthy_host)(tick) for tick in range(1, 7)]
    text = writer.write_report(gather(excerpt(tmp_path / "a.vmtop", hosts), Scope()))
    trouble = text.partition("Stores that were not healthy")[2]
    assert "08:00:03 to 08:00:04" in trouble
    assert "no reply from 10.0.0.3:6804 for 12s" in trouble


def test_a_diff_names_the_store_and_the_member_that_changed(tmp_path):
    before = excerpt(tmp_path / "a.vmtop", map(healthy_host, (1, 2, 3)))
    after = excerpt(tmp_path / "b.vmtop", map(production_host, (1, 2, 3)))
    changes = json.loads(diff.diff_json(diff.compare(before, after, Scope())))["configuration"]
    assert [(each["name"], each["before"], each["after"]) for each in changes] == [
        ("rbd vms", "ok", "degraded"),
        ("vms 10.0.0.3:6804", "connected", "no reply"),
    ]
