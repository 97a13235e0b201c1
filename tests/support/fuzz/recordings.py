"""Fuzz targets: recordings with any value in any field, and random key presses."""

import contextlib
import io

import msgspec

from tests.support.dashboard import Dashboard
from tests.support.fuzz.mutate import mutate_bytes, mutate_tree
from tests.support.judge import RECORDINGS
from tests.support.samples import probed_host
from vmtop.errors import VmtopError
from vmtop.export import dump
from vmtop.export.cut import write_cut
from vmtop.fields.tables import TABLES
from vmtop.playback.feed import Feed
from vmtop.playback.live import Live
from vmtop.playback.replay import Excerpt
from vmtop.recording.codec import compress
from vmtop.recording.files import FileRecording
from vmtop.recording.format import DELTA, FILE_HEAD, KEY, Record
from vmtop.recording.reader import Reader
from vmtop.sample.wire.patch import diff
from vmtop.sample.wire.tree import Flattener
from vmtop.themes.styles import Styles
from vmtop.tui.keys import ACTIONS
from vmtop.tui.tabs import VIEW_NAMES


def _records(rng):
    """Key and delta records. The later ones are mutated before or after they are packed."""
    before, raw, parent = None, b"", 0
    for tick in (1, 2, 3, 4):
        tree = msgspec.msgpack.decode(msgspec.msgpack.encode(Flattener()(probed_host(tick))))
        if tick > 2:
            mutate_tree(tree, rng)
        kind = DELTA if before and rng.random() < 0.5 else KEY
        last, raw = raw, msgspec.msgpack.encode(diff(before, tree) if kind == DELTA else tree)
        raw = mutate_bytes(raw, rng) if tick > 2 and rng.random() < 0.1 else raw
        payload = compress(raw, last if kind == DELTA else b"")
        record = Record(kind, 0, tick * 10**6, 1000, 0, parent if kind == DELTA else 0, payload)
        before, parent = tree, record.checksum()
        yield record.pack()


def _show(recording, rng):
    with Dashboard(Feed(recording), size=(150, 40)) as dashboard:
        dashboard.press("L")
        dashboard.feed.settle()
        for dashboard.state.view in rng.sample(VIEW_NAMES, 8):
            dashboard.check_page(150, 40)
        for key in ("1", "enter", *"v" * rng.randrange(5)):
            dashboard.send(key)
            dashboard.check_page(150, 40)


def recordings(rng, directory):
    """No value crashes a view, or sends a control character to the terminal."""
    path = directory / "hostile.vmtop"
    path.write_bytes(FILE_HEAD + b"".join(_records(rng)))
    recording, tables = FileRecording(str(path)), list(TABLES.values())
    writers = dump.json_writer(tables), dump.csv_writer(tables), dump.text_writer(tables, True)
    for frame in Excerpt(recording).frames():
        assert all(write(frame).replace("\n", "").isprintable() for write in writers)
    if rng.random() < 0.1:  # The views take ten times as long as the rest.
        _show(recording, rng)
    try:
        write_cut(Excerpt(recording), io.BytesIO(), anonymize=True)
    except VmtopError as error:
        assert "cannot be written again" in str(error)  # noqa: PT017


def keys(rng, directory):
    """Any keys at any sizes, in a real incident, live or replayed."""
    recording = FileRecording(str(rng.choice(sorted(RECORDINGS.iterdir()))))
    live = Live(lambda _: None) if rng.random() < 0.5 else None
    trees = (entry.tree for entry in Reader(recording).read())
    feed = Feed(live or recording)
    feed.is_demo = True  # So that no note is saved.
    dashboard = Dashboard(feed, Styles("dark"))
    dashboard.state.view, size = rng.choice(VIEW_NAMES), (80, 24)
    with contextlib.chdir(directory):
        for _ in range(30):
            if live and rng.random() < 0.2 and (tree := next(trees, None)):
                live.take(tree)
            if rng.random() < 0.15:
                size = rng.choice([(rng.randint(1, 240), rng.randint(1, 70)), (80, 24)])
            dashboard.work()
            dashboard.check_page(*size)
            dashboard.press(
                rng.choice(
                    [
                        *sorted(ACTIONS.keys() - {"q", "f10", "ctrl+c"}),
                        *["enter", "v", "escape"] * 6,
                        "数",
                    ]
                )
            )
        if live and (recorder := live.stop_recording()):
            dashboard.capture.close_later(recorder.write_queue)
        dashboard.capture.finish()
    dashboard.close()
