"""Queries in a child process. Opening a FIFO that has no writer stands for a hung store."""

import contextlib
import os

import psutil
import pytest

from tests.support.core import wait_for
from vmtop.collectors.storage.pools import child_queries
from vmtop.collectors.storage.pools.child_queries import ChildQueries, Query


@pytest.fixture
def queries(tmp_path, monkeypatch):
    monkeypatch.setattr(child_queries, "HUNG_AFTER_S", 0.2)
    monkeypatch.setattr(child_queries, "UNNEEDED_AFTER_S", 0)
    os.mkfifo(tmp_path / "hung")
    (tmp_path / "fine").write_text("answer")
    return {name: Query(str(tmp_path / name)) for name in ("hung", "fine")}


def children():
    found = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            found += [child] * ("query_process" in "".join(child.cmdline()))
    return found


def answer(asker, queries, key):
    return wait_for(lambda: asker.poll(queries).get(key), f"an answer for {key}")


def test_a_hung_query_keeps_one_child_and_the_others_go_on(queries):
    with contextlib.closing(ChildQueries(0, max_children=4)) as asker:
        for _ in range(5):
            assert answer(asker, queries, "fine") == b"answer"
        assert asker.hangs("hung")
        with open(queries["hung"].path, "wb") as fifo:
            fifo.write(b"late")
        assert answer(asker, queries, "hung") == b"late"
    wait_for(lambda: not children(), "the children to end")


def test_with_one_child_nothing_else_is_asked_while_it_hangs(queries):
    with contextlib.closing(ChildQueries(0)) as asker:
        wait_for(lambda: asker.poll(queries) or asker.hangs("hung"), "the hang")
        assert [asker.poll(queries) for _ in range(5)] == [{}] * 5
        assert len(children()) == 1


def test_a_query_is_repeated_only_when_it_is_due_and_an_unneeded_child_ends(queries):
    fine = {"fine": queries["fine"]}
    with contextlib.closing(ChildQueries(3600)) as asker:
        assert answer(asker, fine, "fine") == b"answer"
        assert asker.poll(fine) == asker.poll({}) == {}
        assert not children()


def test_errors_are_answers_and_a_killed_child_is_replaced(queries, tmp_path):
    with contextlib.closing(ChildQueries(0)) as asker:
        assert isinstance(answer(asker, {"x": Query(f"{tmp_path}/no")}, "x"), FileNotFoundError)
        no_device = {"y": Query(queries["fine"].path, 0x5A05, bytes(64), (16, 64))}
        assert "ioctl" in answer(asker, no_device, "y").strerror
        for child in children():
            child.kill()
        fine = {"fine": queries["fine"]}
        wait_for(lambda: asker.poll(fine).get("fine") == b"answer", "a new child")
