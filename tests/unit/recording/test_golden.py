"""Recordings that were released must open for ever. Add files here; never change one."""

import gzip
import json
from pathlib import Path

import pytest

from tests.support.samples import as_json
from vmtop.playback.feed import Feed
from vmtop.playback.replay import Excerpt
from vmtop.recording.files import FileRecording

GOLDEN = Path(__file__).parents[2] / "fixtures/golden"


@pytest.mark.parametrize("name", ["format-1"])
def test_a_released_recording_gives_every_figure_that_it_gave(name):
    recording = FileRecording(str(GOLDEN / f"{name}.vmtop"))
    excerpt = Excerpt(recording)
    frames = [json.loads(as_json(f)) for f in excerpt.frames() if f.interval_s is not None]
    expected = json.loads(gzip.decompress((GOLDEN / f"{name}.json.gz").read_bytes()))
    assert (len(frames), excerpt.losses) == (expected["count"], [])
    by_time = {frame["time"]: frame for frame in frames}
    for old in expected["frames"]:
        for table, rows in old.items():
            found = by_time[old["time"]][table]
            if isinstance(rows, list):
                assert all(any(row.items() <= new.items() for new in found) for row in rows), table
            else:
                assert found == rows
    feed = Feed(recording)
    feed.settle()
    assert [timed.mark.text for timed in feed.timed_marks()] == expected["marks"]
