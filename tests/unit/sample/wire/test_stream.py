import copy
import io

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.samples import received, steady_host, stream_of
from vmtop.errors import VmtopError
from vmtop.recording.codec import Decoder, Encoder
from vmtop.sample.wire import patch, protocol
from vmtop.sample.wire.converter import Converter
from vmtop.sample.wire.tree import Flattener

leaves = st.none() | st.integers(0, 2**64 - 1) | st.text(max_size=3) | st.lists(st.text(max_size=2))
trees = st.recursive(leaves, lambda inner: st.dictionaries(st.sampled_from(["a", "b", 1]), inner))


@given(trees, trees)
def test_a_patch_turns_one_tree_into_the_other(old, new):
    kept = copy.deepcopy(old)
    sent = msgspec.msgpack.decode(msgspec.msgpack.encode(patch.diff(old, new)))
    assert patch.apply(old, sent) == new
    assert old == kept
    assert patch.apply(kept, sent, in_place=True) == new


entries = st.dictionaries(st.sampled_from("abcd"), st.none() | st.lists(st.booleans(), max_size=1))


@given(st.lists(st.none() | entries, max_size=6))
def test_converting_only_what_differs_gives_the_same_in_the_same_order(tables):
    converter = Converter(copy.deepcopy, [("outer", "table")])
    for table in tables:
        assert repr(converter({"outer": {"table": table}})) == repr({"outer": {"table": table}})


def test_samples_arrive_as_they_were_sent():
    samples = [steady_host(1), steady_host(2, ["db-1"]), steady_host(7)]
    assert received(stream_of(list(map(Flattener(), samples)))) == samples


def test_an_unchanged_fdb_is_neither_sent_nor_decoded_again():
    trees = list(map(Flattener(), [steady_host(1), steady_host(2)]))
    assert b"10.0.0.2" not in protocol.encode(*trees)
    first, second = received(stream_of(trees))
    assert first.sources["fdb"].data is second.sources["fdb"].data


@given(st.sets(st.integers(0, 11)), st.integers(1, 11))
def test_a_recording_reuses_only_the_patches_that_fit(left_out, restart):
    sent = list(map(Flattener(), (steady_host(tick) for tick in range(1, 13))))
    streams = (io.BytesIO(stream_of(part)) for part in (sent[:restart], sent[restart:]))
    arrived = [tree for stream in streams for tree in protocol.decode(stream)]
    assert arrived[-1].patch_against(arrived[-2]) or restart == 11
    kept = [tree for place, tree in enumerate(arrived) if place not in left_out]
    encoder, decoder = Encoder(), Decoder()
    decoded = [decoder.decode(encoder.encode(tree)) for tree in kept]
    assert decoded == kept


def test_news_from_a_later_agent_cost_at_most_their_own_source():
    tree = Flattener()(steady_host(1))
    tree["novelty"] = tree["sources"]["host"]["data"]["novelty"] = 1
    tree["sources"]["future"] = {"status": "thinking", "data": [1]}
    tree["sources"]["diskstats"]["data"] = {"devices": 5}
    (sample,) = received(stream_of([tree]))
    assert sample.sources["host"].data.cpus == 8
    assert sample.sources["future"].status == "thinking"
    assert (sample.sources["diskstats"].status, sample.sources["diskstats"].data) == ("error", None)


@pytest.mark.parametrize(
    "data", [b"\xff\xff\xff\xff", b"\0\0\0\1\xc1", b"\0\0\0\1\x05", b"\0\0\0\2\x91\x05"]
)
def test_a_damaged_stream_is_an_error_with_words(data):
    with pytest.raises(VmtopError, match="the agent sent"):
        received(data)
