"""Seeking, playing and rewinding give what was seen live."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.samples import (
    WALL_S,
    as_json,
    incident,
    live_feed,
    received,
    record,
    steady_host,
    stream_of,
    troubled_run,
)
from vmtop.cli.main import main
from vmtop.errors import VmtopError
from vmtop.model.history import CHARTED, LENGTH
from vmtop.playback.feed import Feed
from vmtop.playback.live import Live
from vmtop.playback.replay import Excerpt
from vmtop.recording import index, ring_buffer
from vmtop.recording.files import FileRecording
from vmtop.recording.times import parse_when
from vmtop.sample.wire.tree import Flattener


def seen(position):
    frame, history = position.frame, position.history
    charts = [
        history.series(table, row.key, name, LENGTH)
        for table, names in CHARTED.items()
        for row in getattr(frame, table)
        for name in names
    ]
    return as_json(frame), charts


@settings(max_examples=12)
@given(st.randoms(use_true_random=True), st.sampled_from([40, 90, 300]))
def test_a_replay_and_a_rewind_give_the_frames_and_charts_seen_live(tmp_path_factory, rng, count):
    samples = received(stream_of(list(map(Flattener(), troubled_run(rng, count)))))
    path = tmp_path_factory.mktemp("replay") / "a.vmtop"
    live, flatten, positions = Live(lambda _: None), Flattener(), []
    for sample in samples:
        live.take(flatten(sample))
        positions.append(live.now)
    record(path, samples)
    played = [as_json(frame) for frame in Excerpt(FileRecording(str(path))).frames()]
    assert played == [as_json(position.frame) for position in positions]
    for feed in (Feed(FileRecording(str(path))), Feed(live)):
        feed.toggle_pause()
        shown = [position for position in positions if position.time_us >= feed.player.first_us]
        for place in rng.sample(range(1, len(shown) - 1), min(4, len(shown) - 2)):
            feed.seek(shown[place].time_us)
            forward = rng.random() < 0.5
            feed.step(forward)
            feed.settle()
            assert seen(feed.position) == seen(shown[place + (1 if forward else -1)])


def test_a_cut_gives_the_same_frames_as_its_range(tmp_path, capsysbinary):
    samples = incident(range(1, 80))
    for tick in range(36, 42):  # A rate from before the range is still held inside it.
        late = {"qmp": samples[35].sources["qmp"]}
        samples[tick] = replace(samples[tick], sources=samples[tick].sources | late)
    whole, part = str(tmp_path / "a.vmtop"), str(tmp_path / "b.vmtop")
    frames = record(whole, samples)
    assert main(["cut", whole, "-o", part, "--begin", "08:00:40", "--end", "+10s"]) == 0
    for arguments in ([part], [whole, "--begin", "-39s", "--end", "2027-01-15T08:00:50Z"]):
        assert main(["dump", "--format", "json", "--from", *arguments]) == 0
        assert capsysbinary.readouterr().out.decode() == "".join(map(as_json, frames[39:50]))
    assert f"{Feed(FileRecording(part)).position.frame.time:%T}" == "08:00:40"


def test_a_directory_plays_as_one_with_its_gaps_and_reboots(tmp_path):
    record(tmp_path / "z.vmtop", incident(range(1, 10)))
    record(tmp_path / "y.vmtop", incident(range(10, 15)))
    record(tmp_path / "x.vmtop", incident(range(100, 105)))
    record(tmp_path / "w.vmtop", [replace(s, boot_id="new") for s in incident(range(400, 403))])
    (tmp_path / "README").write_text("Not ours.")
    feed = Feed(FileRecording(str(tmp_path)))
    feed.settle()
    assert [timed.mark.text for timed in feed.timed_marks()] == [
        "No samples for 1m26s",
        "The host rebooted; no samples for 4m56s",
    ]
    frames = Excerpt(feed.recording).frames()
    assert [f.sample.seq for f in frames if f.interval_s is None] == [1, 100, 400]
    feed.go_to_pin(forward=True)
    assert (feed.position.frame.sample.seq, feed.position.frame.vms[0].cpu_pct) == (100, None)


def test_a_growing_file_and_directory_are_followed(tmp_path):
    record(tmp_path / "all", incident(range(1, 6)))
    data, path = (tmp_path / "all").read_bytes(), tmp_path / "live/a.vmtop"
    path.parent.mkdir()
    path.write_bytes(data[:-5])
    feed = Feed(FileRecording(str(path.parent)))
    feed.go_to_now()
    assert (feed.position.frame.sample.seq, feed.at_end) == (4, True)
    with open(path, "ab") as file:
        file.write(data[-5:])
    record(tmp_path / "live/b.vmtop", incident([6]))
    feed.recording.refresh()
    feed.step(forward=True)
    feed.step(forward=True)
    assert (feed.position.frame.sample.seq, feed.position.frame.interval_s) == (6, 1)


def test_a_time_of_day_is_read_in_the_zone_that_the_host_had_then(tmp_path):
    summer = [replace(s, zone="BST", utc_offset_s=3600) for s in incident(range(50, 60))]
    record(tmp_path / "a", incident(range(1, 50)) + summer)
    excerpt = Excerpt(FileRecording(str(tmp_path / "a")), parse_when("09:00:55"))
    assert next(excerpt.frames()).sample.seq == 55
    excerpt = Excerpt(FileRecording(str(tmp_path / "a")), parse_when("08:00:20"))
    assert next(excerpt.frames()).sample.seq == 20


def test_a_range_outside_the_recording_names_its_extent(tmp_path):
    record(tmp_path / "a", incident(range(1, 5)))
    with pytest.raises(VmtopError, match=r"runs from 2027-01-15 08:00:02 UTC to .* 08:00:04 UTC"):
        Excerpt(FileRecording(str(tmp_path / "a")), parse_when("11:00"))


def test_the_history_keeps_half_an_hour():
    feed = live_feed(steady_host(tick, ["db"]) for tick in range(1, 2000))
    feed.seek(0)
    assert 1800 <= 1999 - feed.position.frame.sample.seq < 1800 + 60


def test_the_history_stays_inside_its_memory(monkeypatch):
    monkeypatch.setattr(ring_buffer, "MAX_BYTES", 20_000)
    feed = live_feed(incident(range(1, 302)))
    assert 10_000 < sum(map(len, feed.recording.contents())) <= 20_000 + 500
    feed.seek(0)
    assert feed.position.frame.vms[0].cpu_pct == pytest.approx(90)


def test_too_many_marks_are_thinned_and_the_weighty_ones_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "MAX_MARKS", 20)
    record(tmp_path / "a", [steady_host(tick, [f"vm-{tick}"]) for tick in range(1, 100)])
    Feed(FileRecording(str(tmp_path / "a"))).add_note((WALL_S + 50) * 10**6, "paged")
    feed = Feed(FileRecording(str(tmp_path / "a")))
    feed.settle()
    assert len(feed.timed_marks()) <= 20
    assert {"paged", "vm-1 ended"} <= {timed.mark.text for timed in feed.timed_marks()}


def test_the_next_event_is_reached_past_a_note_between_two_samples(tmp_path):
    record(tmp_path / "a", incident(range(1, 30)))
    feed = Feed(FileRecording(str(tmp_path / "a")))
    feed.add_note((WALL_S + 5) * 10**6 + 500_000, "Paged")
    feed.settle()
    ticks = [feed.go_to_pin(forward=True) or feed.position.frame.sample.seq for _ in range(2)]
    assert ticks == [5, 20]


@pytest.mark.parametrize("is_paused", [False, True])
def test_a_host_that_was_off_screen_gets_the_same_charts(is_paused):
    feeds = Feed(Live(lambda _: None)), Feed(Live(lambda _: None))
    feeds[1].set_on_screen(False)
    for tree in map(Flattener(), incident(range(1, 80))):
        for feed in feeds:
            feed.live.take(tree)
    assert seen(feeds[1].position) != seen(feeds[0].position)
    if is_paused:
        feeds[1].toggle_pause()
    feeds[1].set_on_screen(True)
    while not feeds[1].work():
        pass
    assert seen(feeds[1].position) == seen(feeds[0].position)
