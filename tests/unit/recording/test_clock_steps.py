"""A wall clock that steps moves no sample on the timeline, in new files and in released ones."""

import json
import os
import re
import time
import zlib

import msgspec
import pytest
from msgspec.structs import replace

from tests.support.dashboard import Dashboard
from tests.support.samples import SECOND, WALL_S, live_feed, record, steady_host
from vmtop.cli.main import main
from vmtop.playback.feed import Feed
from vmtop.playback.replay import Excerpt
from vmtop.recording import files
from vmtop.recording.codec import compress
from vmtop.recording.files import FileRecording
from vmtop.recording.format import DELTA, FILE_HEAD, KEY, Record
from vmtop.recording.reader import Reader
from vmtop.recording.rotation import Keep, Rotation
from vmtop.recording.times import parse_when
from vmtop.sample.wire.patch import diff
from vmtop.sample.wire.tree import Flattener
from vmtop.themes.styles import Styles

TICKS = range(1, 101)
# By the tick from which the wall clock is so many seconds ahead.
STEPS = {
    "an hour back": {40: -3600},
    "20.5 s back": {40: -20.5},
    "back and ahead again": {40: -3600, 70: 0},
    "ahead and back again": {40: 86400, 70: 0},
    "twice back": {31: -600, 33: -1200},
}


def stepped(steps, ticks=TICKS):
    for tick in ticks:
        ahead_s = steps.get(max((at for at in steps if at <= tick), default=None), 0)
        sample = steady_host(tick, ["db"])
        yield replace(sample, wall_ns=sample.wall_ns + round(ahead_s * SECOND))


def record_as_released(path, samples, time_us=0):
    """After a step back, the first release stored 1 µs more for each sample."""
    before, raw, parent, packed = None, b"", 0, [FILE_HEAD]
    for count, sample in enumerate(samples):
        tree, kind = Flattener()(sample), DELTA if count % 30 else KEY
        last, raw = raw, msgspec.msgpack.encode(diff(before, tree) if kind == DELTA else tree)
        time_us, boot = (
            max(sample.wall_ns // 1000, time_us + 1),
            zlib.crc32(sample.boot_id.encode()),
        )
        payload = compress(raw, last if kind == DELTA else b"")
        made = Record(kind, 0, time_us, 1000, boot, parent if kind == DELTA else 0, payload)
        before, parent = tree, made.checksum()
        packed.append(made.pack())
    path.write_bytes(b"".join(packed))
    return time_us


@pytest.fixture(params=[record, record_as_released], ids=["new", "released"])
def write(request):
    return request.param


def ticks_of(path, *range_):
    excerpt = Excerpt(FileRecording(str(path)), *(text and parse_when(text) for text in range_))
    ticks = [frame.sample.seq for frame in excerpt.frames()]
    assert not excerpt.losses
    return ticks


def seconds_of(recording):
    times = [entry.time_us for entry in Reader(recording).read()]
    assert times == [stamp.time_us for stamp in recording.backwards()][::-1]
    return [(time_us - times[0]) / 1e6 for time_us in times]


@pytest.mark.parametrize("steps", STEPS.values(), ids=STEPS)
def test_samples_keep_their_spacing_and_their_labels(tmp_path, write, steps):
    write(path := tmp_path / "a.vmtop", stepped(steps))
    recording = FileRecording(str(path))
    assert seconds_of(recording) == list(range(100))
    assert ticks_of(path, "+50s", "+10s") == list(range(52, 63))
    assert ticks_of(path, "-5s") == list(range(95, 101))
    for entry in Reader(recording).read():
        assert recording.clock.wall_us(entry.time_us) == entry.sample.wall_ns // 1000


def test_a_large_file_is_scanned_only_where_its_clocks_disagree(tmp_path, write, monkeypatch):
    write(path := tmp_path / "a.vmtop", stepped({150: -50}, range(1, 400)))
    monkeypatch.setattr(files, "SCAN_ALL_BYTES", 0, raising=False)
    monkeypatch.setattr("vmtop.recording.clock_scan.SLICE_BYTES", path.stat().st_size // 7)
    assert seconds_of(FileRecording(str(path))) == list(range(399))


def test_a_typed_time_is_what_the_clock_showed(tmp_path, write):
    write(path := tmp_path / "a.vmtop", stepped({40: -3600}))
    assert ticks_of(path, "07:00:50", "07:00:52") == [50, 51, 52]
    assert ticks_of(path, "08:00:38", "2027-01-15T07:00:41Z") == [38, 39, 40, 41]
    assert ticks_of(path, "06:00", "07:30") == list(TICKS)
    assert ticks_of(path, None, "08:00:03") == [1, 2, 3]


def test_a_time_that_was_shown_twice_is_named_and_loses_no_sample(tmp_path, write, capsys):
    write(path := tmp_path / "a.vmtop", stepped({40: -20}))
    assert ticks_of(path, "08:00:30", "08:00:30") == list(range(30, 51))
    assert main(["dump", "vms", "--from", str(path), "--begin", "08:00:30", "-n", "1"]) == 0
    assert "showed 08:00:30 more than once" in capsys.readouterr().err


@pytest.mark.parametrize("source", ["live", "file"])
def test_the_dashboard_goes_to_any_sample(tmp_path, source):
    record_as_released(tmp_path / "a", samples := list(stepped({40: -3600})))
    feed = live_feed(samples) if source == "live" else Feed(FileRecording(str(tmp_path / "a")))
    feed.settle()
    for text, tick in (("07:01:10", 70), ("-10s", 60), ("-30s", 30), ("+15s", 45), ("8:00:05", 5)):
        feed.go_to(parse_when(text))
        assert feed.position.frame.sample.seq == tick


def test_a_note_stays_on_its_sample_in_the_file_and_in_a_cut(tmp_path, write):
    write(whole := tmp_path / "a", stepped({40: -3600}))
    feed = Feed(FileRecording(str(whole)))
    feed.seek(feed.first_us + 88 * 10**6)
    feed.add_note(feed.position.time_us, "paged")
    assert main(["cut", str(whole), "-o", str(tmp_path / "b"), "--begin", "-15s"]) == 0
    assert ticks_of(tmp_path / "b") == list(range(85, 101))
    for name in "ab":
        feed = Feed(FileRecording(str(tmp_path / name)))
        feed.settle()
        feed.seek(next(timed.time_us for timed in feed.timed_marks() if timed.mark.text == "paged"))
        assert feed.position.frame.sample.seq == 90


def test_diff_halves_the_samples_and_a_cast_ends_where_it_is_told(tmp_path, write, capsys):
    write(path := tmp_path / "a", stepped({20: -3600}))
    assert main(["diff", str(path), "--format", "json"]) == 0
    assert "07:00:51 to 07:01:40" in json.loads(capsys.readouterr().out)["after"]
    cast = tmp_path / "a.cast"
    assert main(["cast", str(path), "-o", str(cast), "--begin", "+30s", "--end", "+3s"]) == 0
    assert json.loads(cast.read_text().splitlines()[-1])[0] == 3 + 2


def test_a_report_and_the_dashboard_show_times_as_the_clock_did(tmp_path, write):
    write(path := tmp_path / "a", samples := list(stepped({40: -3600})))
    assert main(["report", str(path), "-o", str(tmp_path / "a.md")]) == 0
    assert "08:00:02 to 07:01:40 UTC" in (tmp_path / "a.md").read_text()
    for feed in (Feed(FileRecording(str(path))), live_feed(samples)):
        feed.go_to(parse_when("08:00:10"))
        table_screen = Dashboard(feed, Styles("dark"))
        assert re.search(r"08:00:0\d .* 07:01:40 UTC", table_screen.text(80, 24))


def flight_name(sample):
    return time.strftime("flight-%Y%m%dT%H%M%S.000Z.vmtop", time.gmtime(sample.wall_ns // SECOND))


@pytest.mark.parametrize("back_s", [20, 3600])
def test_a_recorder_that_restarts_after_the_step_continues_the_timeline(tmp_path, write, back_s):
    for first in (1, 26, 51, 76):
        samples = list(stepped({40: -back_s}, range(first, first + 25)))
        write(tmp_path / flight_name(samples[0]), samples)
    assert ticks_of(tmp_path) == list(TICKS)
    recording = FileRecording(str(tmp_path))
    assert seconds_of(recording) == list(range(100))
    assert next(recording.backwards()).time_us == (WALL_S + 100 - back_s) * 10**6


def test_a_released_recorder_that_rotated_after_the_step(tmp_path):
    time_us = 0
    for first in (1, 26, 51, 76):
        samples = list(stepped({20: -3600}, range(first, first + 25)))
        time_us = record_as_released(tmp_path / flight_name(samples[0]), samples, time_us)
    assert seconds_of(FileRecording(str(tmp_path))) == list(range(100))


def test_a_reboot_that_sets_the_clock_back_hides_no_sample(tmp_path):
    record(tmp_path / "flight-20270115T080001.000Z.vmtop", stepped({}, range(1, 50)))
    rebooted = [replace(s, boot_id="next") for s in stepped({0: -60}, range(50, 60))]
    record(tmp_path / "flight-20270115T080001.001Z.vmtop", rebooted)
    assert ticks_of(tmp_path) == list(range(1, 60))


def test_a_step_in_a_file_that_is_being_followed(tmp_path, write):
    write(whole := tmp_path / "whole", stepped({40: -3600}))
    path, data = tmp_path / "a", whole.read_bytes()
    path.write_bytes(data[: len(data) // 3])
    recording = FileRecording(str(path))
    for size in (len(data) // 2, len(data)):
        path.write_bytes(data[:size])
        recording.refresh()
    assert seconds_of(recording) == list(range(100))


def test_a_cut_beside_its_source_repeats_no_sample(tmp_path):
    record(tmp_path / "a.vmtop", stepped({20: -3600}))
    record(tmp_path / "b.vmtop", stepped({20: -3600}, range(50, 60)))
    assert [entry.sample.seq for entry in Reader(FileRecording(str(tmp_path))).read()] == list(
        TICKS
    )


@pytest.mark.parametrize("step_s", [-3600, 365 * 86400])
def test_a_step_neither_deletes_nor_reorders_the_flight_recorders_files(
    tmp_path, monkeypatch, step_s
):
    rotation = Rotation(str(tmp_path), Keep(age_s=86400))
    os.write(fd := rotation.new_file(), b"first")
    os.close(fd)
    now_s = time.time() + step_s
    monkeypatch.setattr(time, "time", lambda: now_s)
    monkeypatch.setattr(time, "time_ns", lambda: round(now_s * SECOND))
    os.close(rotation.new_file())
    assert [path.read_bytes() for path in sorted(tmp_path.iterdir())] == [b"first", b""]
