"""A vmtop that starts during an incident learns from the flight recorder."""

import pytest
from msgspec.structs import replace

from tests.support.loads import host_samples
from tests.support.samples import record
from vmtop.playback.flight_recorder import FlightRecorder
from vmtop.playback.live import FrameBuilder
from vmtop.sample.wire.tree import Flattener

# The slow requests outnumber the healthy ones, so the VM's lifetime counters do not tell.
SAMPLES = list(host_samples([{"db": (200, 0.2)}] * 10 + [{"db": (200, 2)}] * 130))


def last_findings(directory, **changes):
    earlier, flatten = FlightRecorder(str(directory)), Flattener()
    earlier.reading.join()
    builder = FrameBuilder(lambda _: None, earlier=earlier)
    for seq, each in enumerate(SAMPLES[130:], 1):
        frame = builder.take(flatten(replace(each, seq=seq, run=7, **changes)))
    return frame.findings


@pytest.fixture
def directory(tmp_path):
    record(tmp_path / "flight-20270115T080000.000Z.vmtop", SAMPLES[:130])
    return tmp_path


def test_the_baseline_and_the_start_of_the_incident_are_taken_over(directory):
    (finding,) = last_findings(directory)
    assert (finding.kind, finding.duration_s) == ("disk-slow", 130)
    assert "(usually 200us)" in finding.summary


def test_a_recording_of_an_earlier_boot_is_not_used(directory):
    assert last_findings(directory, boot_id="later") == []


def test_a_host_need_not_have_a_flight_recorder(tmp_path):
    assert last_findings(tmp_path / "none") == []
