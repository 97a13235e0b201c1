import asyncio
import itertools
import subprocess

import msgspec

from tests.support.core import VMTOP
from vmtop.collectors.tracing.bpf.on_request import OnRequest
from vmtop.collectors.vms.discovery import PREVIEW_VMS
from vmtop.sample.lines import LINES
from vmtop.sample.wire import protocol
from vmtop.sample.wire.tree import SOURCES, Inflater


def _samples(host, count, request=b""):
    settings = msgspec.json.encode(protocol.Settings(interval_s=0.1, root=str(host.root))).decode()
    command = [*VMTOP, "agent", "--settings", settings]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as agent:
        agent.stdin.write(request)
        agent.stdin.flush()
        assert agent.stdout.readline() == protocol.GREETING
        yield from itertools.islice(map(Inflater(), protocol.decode(agent.stdout)), count)


def test_the_preview_has_every_source_in_its_lasting_place(host):
    preview, first = _samples(host, 2)
    assert list(preview.sources) == [source.name for source in SOURCES]
    assert (preview.seq, preview.sources["qmp"].status) == (0, "starting")
    assert list(first.sources) == list(preview.sources)


def test_every_source_gets_a_collector(host):
    host.qemu(100, "web")
    samples = _samples(host, 300)
    assert any(all(reading.seq for reading in each.sources.values()) for each in samples)


def test_a_request_that_comes_before_its_collector_is_obeyed(host):
    samples = _samples(host, 300, b'{"trace": true}\n')
    assert any(each.sources[LINES.name].status not in ("starting", "unused") for each in samples)


def test_the_preview_of_a_large_host_says_that_there_are_more_vms(host):
    for number in range(PREVIEW_VMS + 5):
        host.qemu(100 + 10 * number, f"vm-{number}")
    readings = (each.sources["vms"] for each in _samples(host, 300))
    preview = next(readings)
    assert (preview.status, len(preview.data.vms)) == ("starting", PREVIEW_VMS)
    assert len(next(each for each in readings if each.status == "ok").data.vms) == PREVIEW_VMS + 5


async def test_a_request_may_name_a_vm_that_is_not_in_the_preview(host, monkeypatch):
    for number in range(PREVIEW_VMS + 1):
        host.qemu(100 + 10 * number, f"vm-{number}")
    tick, name = host.finder(monkeypatch), f"vm-{PREVIEW_VMS}"
    assert name not in tick()
    finding = asyncio.create_task(OnRequest(host.fs, tick.guests, "")._find(name))
    await asyncio.sleep(0)
    assert tick()[name] is await finding
