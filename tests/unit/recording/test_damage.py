"""Files that are cut, damaged or hostile."""

import random
import struct

import msgspec
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.samples import incident, record, steady_host
from vmtop.errors import VmtopError
from vmtop.playback.replay import Excerpt
from vmtop.recording import codec
from vmtop.recording.files import FileRecording
from vmtop.recording.format import FILE_HEAD, KEY, MAGIC, Record
from vmtop.recording.index import Index
from vmtop.recording.marks import Mark, encode_marks
from vmtop.recording.reader import Reader
from vmtop.sample.wire.tree import Flattener

SAMPLES = incident(range(1, 100))


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A path to write to, the file's bytes, and where each sample's record lies."""
    path = tmp_path_factory.mktemp("damage") / "a.vmtop"
    record(path, SAMPLES)
    (segment,) = FileRecording(str(path)).segments
    placed = [each for each in segment.walk(segment.start, segment.size()) if each.record.is_sample]
    return path, path.read_bytes(), placed


def read(path):
    excerpt = Excerpt(FileRecording(str(path)))
    return [frame.sample for frame in excerpt.frames()], excerpt.describe_losses()


def test_samples_come_back_as_they_were(whole):
    path, data, placed = whole
    path.write_bytes(data)
    assert read(path) == (SAMPLES, [])
    assert [n for n, each in enumerate(placed) if each.record.kind == KEY] == [0, 30, 60, 90]


def test_a_file_cut_at_any_byte_gives_every_whole_sample(whole):
    path, data, placed = whole
    for size in [*range(placed[2].end + 1), *range(placed[2].end, len(data), 211)]:
        path.write_bytes(data[:size])
        count = sum(each.end <= size for each in placed)
        if not count:
            with pytest.raises(VmtopError, match="holds no whole sample"):
                read(path)
            continue
        samples, losses = read(path)
        assert samples == SAMPLES[:count]
        if any(each.offset < size < each.end for each in placed):
            assert "not a whole record" in losses[0]
            assert losses[0].endswith("nothing follows")


@settings(max_examples=60)
@given(st.data())
def test_damage_costs_only_the_rest_of_its_chunk_and_is_reported(whole, data):
    path, good, placed = whole
    start = data.draw(st.integers(len(FILE_HEAD), len(good) - 1))
    end = min(start + data.draw(st.sampled_from([1, 7, 512, 4096])), len(good))
    how = data.draw(st.sampled_from(["flipped", "missing"]))
    middle = bytes(b ^ 0xA5 for b in good[start:end]) if how == "flipped" else b""
    path.write_bytes(good[:start] + middle + good[end:])
    expected, intact = [], False
    for sample, each in zip(SAMPLES, placed, strict=True):
        intact = (intact or each.record.kind == KEY) and (each.end <= start or each.offset >= end)
        expected += [sample] if intact else []
    samples, losses = read(path)
    assert samples == expected
    assert losses
    times = [stamp.time_us for stamp in FileRecording(str(path)).backwards()]
    assert times == [sample.wall_ns // 1000 for sample in reversed(expected)]


def test_a_delta_is_never_applied_to_the_wrong_sample(whole):
    path, data, placed = whole
    path.write_bytes(data[: placed[10].offset] + data[placed[40].offset :])
    samples, losses = read(path)
    assert samples == SAMPLES[:10] + SAMPLES[60:]
    assert losses == [
        "a part of a.vmtop is missing, after 2027-01-15 08:00:10 UTC; "
        "it goes on at 2027-01-15 08:01:01 UTC"
    ]


def test_a_note_behind_a_torn_record_is_found(whole):
    path, data, placed = whole
    path.write_bytes(data[: placed[30].end - 200])
    recording = FileRecording(str(path))
    recording.append(encode_marks(placed[5].record.time_us, [Mark("note", "paged")]))
    index = Index(recording)
    index.scan()
    assert [timed.mark.kind for timed in index.marks] == [
        "note",
        "vm-ended",
        "link",
        "fdb-removed",
        "lost",
    ]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"Linux version 6.1\n", "is not a vmtop recording"),
        (b"\x80\x04cos\nsystem\n.", "is not a vmtop recording"),
        (MAGIC + struct.pack("<I", 2), "has format 2, and this vmtop reads up to 1"),
        (FILE_HEAD + random.Random(1).randbytes(100_000), "holds no whole sample"),
    ],
    ids=["text", "pickle", "newer", "noise"],
)
def test_what_is_no_recording_is_refused(tmp_path, content, words):
    (tmp_path / "x").write_bytes(content)
    with pytest.raises(VmtopError, match=words):
        FileRecording(str(tmp_path / "x"))


def unsized(raw):
    return zstandard.ZstdCompressor(write_content_size=False).compress(raw)


@pytest.mark.parametrize(
    "make",
    [
        lambda: codec.compress(bytes(40 << 20)),
        lambda: unsized(bytes(40 << 20)),
        lambda: codec.compress(b"\xdd" + struct.pack(">I", 3_000_000) + b"\x80" * 3_000_000),
        lambda: codec.compress(b"\xdd\xff\xff\xff\xff"),
        lambda: codec.compress(b"\x91" * 100_000),
        lambda: codec.compress(msgspec.msgpack.encode({"seq": "one"})),
        lambda: b"not zstd",
    ],
    ids=["bomb", "unsized", "containers", "false length", "nesting", "schema", "garbage"],
)
def test_a_hostile_record_is_skipped(whole, make):
    path, data, _ = whole
    path.write_bytes(FILE_HEAD + Record(KEY, 0, 5, 1000, 0, 0, make()).pack() + data[12:])
    samples, losses = read(path)
    assert samples == SAMPLES
    assert "a sample is unreadable" in losses[0]


def test_a_source_beyond_the_limits_is_left_out_and_named(tmp_path, monkeypatch):
    monkeypatch.setattr(codec, "MAX_CHUNK_BYTES", 20_000)
    encoder, trees = codec.Encoder(), [Flattener()(steady_host(tick)) for tick in (1, 2)]
    for tree in trees:
        tree["sources"]["fdb"]["data"] = {"entries": {}, "padding": "x" * 30_000}
    (tmp_path / "x").write_bytes(FILE_HEAD + b"".join(encoder.encode(t).pack() for t in trees))
    _, entry = Reader(FileRecording(str(tmp_path / "x"))).read()
    assert entry.sample.sources["fdb"].detail == "too large to record"
    assert entry.sample.sources["vms"] == steady_host(2).sources["vms"]
