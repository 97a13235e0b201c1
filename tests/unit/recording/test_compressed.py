"""Recordings and traces that were compressed or archived for sending."""

import bz2
import gzip
import lzma
import os
import shutil
import tempfile

import pytest
import zstandard

from tests.support.samples import incident, record
from vmtop.cli.main import main
from vmtop.errors import VmtopError
from vmtop.playback.feed import Feed
from vmtop.playback.replay import Excerpt
from vmtop.recording.files import FileRecording
from vmtop.recording.format import FILE_HEAD

SAMPLES = incident(range(1, 70))
TRACE = b"".join(
    b"dd-1 [000] ..... 49.%06d: block_rq_issue: 254,0 R 4096 () %d + 8 [dd]\n" % (n, n * 8)
    for n in range(500)
)
FORMATS = {
    "gzip": gzip.compress,
    "xz": lzma.compress,
    "bzip2": bz2.compress,
    "zstd": lambda data: zstandard.compress(data[:999]) + zstandard.compress(data[999:]),
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    record(path := tmp_path_factory.mktemp("compressed") / "a.vmtop", SAMPLES)
    return path.read_bytes()


def read(path):
    excerpt = Excerpt(FileRecording(str(path)))
    return [frame.sample for frame in excerpt.frames()], excerpt.describe_losses()


@pytest.mark.parametrize("kind", FORMATS)
def test_a_compressed_recording_is_read(tmp_path, data, kind):
    (tmp_path / "a").write_bytes(FORMATS[kind](data))
    assert read(tmp_path / "a") == (SAMPLES, [])


def test_a_directory_may_hold_compressed_files_and_no_copy_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    record(old := tmp_path / "a.vmtop.gz", SAMPLES[:30])
    old.write_bytes(gzip.compress(old.read_bytes()))
    record(tmp_path / "b.vmtop", SAMPLES[30:])
    (tmp_path / "syslog.gz").write_bytes(gzip.compress(b"Not ours."))
    recording = FileRecording(str(tmp_path))
    assert ([frame.sample for frame in Excerpt(recording).frames()], recording.skipped) == (
        SAMPLES,
        {},
    )
    assert sorted(os.listdir(tmp_path)) == ["a.vmtop.gz", "b.vmtop", "syslog.gz"]


@pytest.mark.parametrize("kind", ["gzip", "xz", "zstd"])
def test_one_that_is_cut_short_gives_its_start_and_says_so(tmp_path, data, kind):
    packed = FORMATS[kind](data[:-500]) + FORMATS[kind](data[-500:])
    (path := tmp_path / "a").write_bytes(packed[:-200])
    samples, (loss,) = read(path)
    assert 60 < len(samples) < len(SAMPLES)
    assert samples == SAMPLES[: len(samples)]
    assert loss.startswith(f"{path} is compressed with {kind}, and is cut short, after")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda data: bz2.compress(data)[:-200], "compressed with bzip2, and is cut short"),
        (lambda data: gzip.compress(data)[:10] + b"\xff" * 99, "with gzip, and is damaged"),
        (lambda _: gzip.compress(b"Linux version"), "content of .* is not a vmtop recording"),
        (lambda _: zstandard.compress(FILE_HEAD + bytes(70 << 20)), "expands to over 64 MiB"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, data, make, words):
    (tmp_path / "a").write_bytes(make(data))
    with pytest.raises(VmtopError, match=words):
        read(tmp_path / "a")


@pytest.mark.parametrize("command", ["dump --from", "trace"])
@pytest.mark.parametrize(
    ("kind", "tool"), [("zip", "unzip"), ("tar", "tar xf"), ("gztar", "tar xf")]
)
def test_an_archive_is_named_with_its_command(tmp_path, data, command, kind, tool, capsys):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.vmtop").write_bytes(data)
    path = shutil.make_archive(tmp_path / "sent", kind, tmp_path / "in")
    assert main([*command.split(), path]) == 1
    assert capsys.readouterr().err.endswith(f"archive; unpack it first, with: {tool} {path}\n")


def test_a_note_does_not_spoil_a_compressed_file(tmp_path, data):
    (path := tmp_path / "a").write_bytes(packed := gzip.compress(data))
    feed = Feed(FileRecording(str(path)))
    with pytest.raises(VmtopError, match="the note is not saved: a is compressed"):
        feed.add_note(feed.position.time_us, "paged")
    assert path.read_bytes() == packed


@pytest.mark.parametrize("kind", FORMATS)
def test_a_compressed_trace_is_read_whole_or_refused(tmp_path, kind, capsys):
    (path := tmp_path / "t").write_bytes(packed := FORMATS[kind](TRACE))
    assert main(["trace", str(path), "--format", "timeline"]) == 0
    assert capsys.readouterr().out.count("block_rq_issue") == 500
    path.write_bytes(packed[:-30])
    assert main(["trace", str(path)]) == 1
    assert capsys.readouterr().err.endswith(f"compressed with {kind}, and is cut short\n")
