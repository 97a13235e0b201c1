"""A stranger's file may hold any value in any field."""

import io

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.samples import steady_host
from vmtop.errors import VmtopError
from vmtop.export import dump
from vmtop.export.cut import write_cut
from vmtop.fields.tables import TABLES
from vmtop.recording.codec import compress
from vmtop.recording.files import FileTape
from vmtop.recording.format import FILE_HEAD, KEY, Record
from vmtop.sample.tree import Flattener
from vmtop.sources.feed import Feed
from vmtop.sources.replay import Excerpt
from vmtop.themes.look import Look
from vmtop.tui.dashboard import Dashboard
from vmtop.tui.views import VIEW_NAMES
from vmtop.tui.widgets.lines import width_of

ODD = {
    int: [0, -1, 1, 511, 2**64 - 1, -(2**63), 2**53, None],
    float: [0.0, -1.0, 1e308, float("nan"), float("inf")],
    str: ["", "\x1b]0;x\x07", "x" * 5000, "\n", "\x00", "数" * 40, None],
}


def places(tree):
    for key, value in tree.items():
        yield tree, key
        if isinstance(value, dict):
            yield from places(value)


def mutate(tree, rng):
    for _ in range(rng.choice([1, 3, 30])):
        holder, key = rng.choice(list(places(tree)))
        if rng.random() < 0.15:
            holder[rng.choice(ODD[type(key)][:-1])] = holder.pop(key)
        else:
            holder[key] = rng.choice(ODD.get(type(holder[key]), [holder[key], {}, None]))


@settings(max_examples=80)
@given(st.randoms(use_true_random=True))
def test_no_value_crashes_a_view_or_reaches_the_terminal(tmp_path_factory, rng):
    path, records = tmp_path_factory.getbasetemp() / "hostile.vmtop", []
    for tick in (1, 2, 3, 4):
        tree = Flattener()(steady_host(tick))
        if tick > 2:
            mutate(tree, rng)
        payload = compress(msgspec.msgpack.encode(tree))
        records.append(Record(KEY, 0, tick * 10**6, 1000, 0, 0, payload).pack())
    path.write_bytes(FILE_HEAD + b"".join(records))
    tape, tables = FileTape(str(path)), list(TABLES.values())
    writers = dump.json_writer(tables), dump.csv_writer(tables), dump.text_writer(tables, True)
    for frame in Excerpt(tape).frames():
        assert all(write(frame).replace("\n", "").isprintable() for write in writers)
    board = Dashboard(Feed(tape), Look("dark"))
    for _ in range(2):
        board.press("t")
        for keys in (*map(str, range(1, len(VIEW_NAMES) + 1)), "1 enter"):
            for key in keys.split():
                board.press(key)
                page = board.draw(150, 40)
            assert {width_of(line) for line in page} == {150}
            assert all(text.isprintable() for line in page for text, _ in line)
    try:
        write_cut(Excerpt(tape), io.BytesIO(), anonymize=True)
    except VmtopError as error:
        assert "cannot be written again" in str(error)  # noqa: PT017
