import itertools
import subprocess

import msgspec

from tests.lab.core import VMTOP
from vmtop.sample import wire
from vmtop.sample.lines import LINES
from vmtop.sample.tree import SOURCES, Inflater


def _samples(host, count, request=b""):
    settings = msgspec.json.encode(wire.Settings(interval_s=0.1, root=str(host.root))).decode()
    command = [*VMTOP, "agent", "--settings", settings]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as agent:
        agent.stdin.write(request)
        agent.stdin.flush()
        assert agent.stdout.readline() == wire.GREETING
        yield from itertools.islice(map(Inflater(), wire.decode(agent.stdout)), count)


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
