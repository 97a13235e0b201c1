"""A seek gives the findings that playing gives, with and without checkpoints."""

import pytest

from tests.support.loads import host_samples
from tests.support.samples import record
from vmtop.cli.main import main
from vmtop.diagnosis import checkpoints, findings
from vmtop.playback import frame_records, recall, replay
from vmtop.playback.feed import Feed
from vmtop.playback.replay import Excerpt
from vmtop.recording.files import FileRecording
from vmtop.recording.times import parse_when

STORES = {"db": "ceph", "backup": "ceph", "mail": "sda"}


def seconds():
    """A neighbour with a period of 100 s, and from 150 s on a disk that is mildly slow."""
    for second in range(520):
        is_burst = second > 20 and second % 100 in range(30, 36)
        yield {
            "db": (30, 30) if is_burst else (100, 0.5 + second % 7 / 50),
            "backup": (600, 40, 65536) if is_burst else (0, 0),
            "mail": (200, 2 if second >= 150 else 0.2 + second % 5 / 100),
        }


@pytest.fixture(scope="module", params=["checkpoints", "none", "another version"])
def recorded(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("recall") / "a.vmtop"
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "none":
            patch.setattr(frame_records, "CHECKPOINT", 0)
            patch.setattr(checkpoints, "encode", lambda frame: None)
        elif request.param == "another version":
            patch.setattr(checkpoints, "VERSION", 0)
        live = record(path, host_samples(seconds(), STORES))
    return path, live, request.param == "checkpoints"


def test_playing_gives_what_was_live(recorded):
    path, live, _ = recorded
    assert [len(frame.findings) for frame in live[-2:]] == [2, 2]
    played = [frame for _, frame in Excerpt(FileRecording(str(path))).read()]
    assert [(f.findings, f.finding_events) for f in played] == [
        (f.findings, f.finding_events) for f in live
    ]


def test_a_seek_and_the_steps_after_it_give_what_was_live(recorded):
    path, live, _ = recorded
    feed = Feed(FileRecording(str(path)))
    for index in (500, 425, 424, 240, 305):
        feed.seek(live[index].sample.wall_ns // 1000)
        feed.settle()
        assert feed.position.frame.diagnosed
        for expected in live[index : index + 10]:
            assert feed.position.frame.findings == expected.findings
            feed.step(forward=True)


def test_playing_on_while_the_state_is_rebuilt_catches_up(recorded):
    path, live, _ = recorded
    feed = Feed(FileRecording(str(path)))
    feed.settle()
    feed.player.seek(live[410].sample.wall_ns // 1000)
    for _ in range(5):
        feed.player.work()
        feed.player.step()
    assert not feed.position.frame.diagnosed
    feed.settle()
    assert feed.position.frame.findings == live[415].findings


def test_a_range_gives_what_was_live_and_checkpoints_make_it_short(recorded, monkeypatch):
    path, live, has_checkpoints = recorded
    steps, step = [], findings.step
    monkeypatch.setattr(findings, "step", lambda *given: steps.append(1) or step(*given))
    *_, last = Excerpt(FileRecording(str(path)), parse_when("-5s")).frames()
    assert last.findings == live[-1].findings
    assert (len(steps) < 450) == has_checkpoints


def test_a_long_recording_without_checkpoints_is_read_back_as_far_as_a_finding_reaches(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(frame_records, "CHECKPOINT", 0)
    monkeypatch.setattr(checkpoints, "encode", lambda frame: None)
    slow = [{"db": (100, 0.5)}] * 20 + [{"db": (5, 200)}] * 330
    live = record(path := tmp_path / "a.vmtop", host_samples(slow))
    assert live[-1].findings[0].duration_s == 330
    monkeypatch.setattr(recall, "FROM_THE_START", 130)
    *_, last = Excerpt(FileRecording(str(path)), parse_when("-5s")).frames()
    assert last.findings == live[-1].findings


def test_a_seek_in_a_long_recording_without_checkpoints_is_corrected(tmp_path, monkeypatch):
    """The drift is too slow to show in the last samples, and has moved the lifetime mean."""
    monkeypatch.setattr(frame_records, "CHECKPOINT", 0)
    monkeypatch.setattr(checkpoints, "encode", lambda frame: None)
    drift = [{"db": (100, 0.5 + second / 100)} for second in range(500)]
    live = record(path := tmp_path / "a.vmtop", host_samples(drift))
    monkeypatch.setattr(recall, "FROM_THE_START", 130)
    monkeypatch.setattr(recall, "REBUILT_STATES", 3)
    monkeypatch.setattr(recall, "REBUILT_EVERY_US", 50 * 10**6)
    feed = Feed(FileRecording(str(path)))
    feed.playing = False
    for index, is_new in ((490, True), (340, False)):
        feed.seek(live[index].sample.wall_ns // 1000)
        feed.settle()
        assert not is_new or feed.position.frame.findings != live[index].findings
        while not feed.work():
            pass
        assert feed.position.frame.findings == live[index].findings != []


@pytest.fixture
def without_checkpoints(tmp_path, monkeypatch):
    """Records loads, and returns the live findings, those of a range at the end, and its gaps."""

    def read(loads):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(frame_records, "CHECKPOINT", 0)
            patch.setattr(checkpoints, "encode", lambda frame: None)
            live = record(path := tmp_path / "a.vmtop", host_samples(loads))
        excerpt = Excerpt(FileRecording(str(path)), parse_when("-5s"))
        *_, last = excerpt.frames()
        return live[-1].findings, last.findings, excerpt.describe_gaps()

    monkeypatch.setattr(recall, "FROM_THE_START", 130)
    monkeypatch.setattr(recall, "LOOK_BACK", (40, 80, 160))
    monkeypatch.setattr(replay, "LEAD_IN_SAMPLES", 10)
    return read


@pytest.mark.parametrize(
    "loads",
    [
        [{"db": (100, 0.5 + second / 100)} for second in range(500)],
        [{"db": (100, 0.5)}] * 20 + [{"db": (5, 200)}] * 330,
        [{"db": (5, 200) if second % 60 > 57 else (100, 0.5)} for second in range(320)],
    ],
    ids=["drift", "long incident", "between bursts"],
)
def test_a_range_far_into_a_recording_without_checkpoints_is_as_played(without_checkpoints, loads):
    live, ranged, gaps = without_checkpoints(loads)
    assert (ranged, gaps) == (live, [])
    assert len(live) == 1


def test_a_range_that_rests_on_the_last_samples_says_so(without_checkpoints):
    live, ranged, (gap,) = without_checkpoints([{"db": (100, 0.5)}] * 200)
    assert live == ranged == []
    assert gap.startswith("estimated: the recording has no checkpoints")


def test_a_cut_keeps_the_duration_and_the_baseline(recorded, tmp_path):
    path, live, _ = recorded
    assert main(["cut", str(path), "--begin=-20s", "-o", str(tmp_path / "cut")]) == 0
    *_, last = Excerpt(FileRecording(str(tmp_path / "cut"))).frames()
    assert [row for row in last.findings if row.victim == "mail"] == [
        row for row in live[-1].findings if row.victim == "mail"
    ]


def test_a_checkpoint_holds_no_sentence_or_command(recorded):
    _, live, _ = recorded
    assert live[-1].findings[0].command.encode() not in checkpoints.encode(live[-1])
    assert b"waits" not in checkpoints.encode(live[-1])
