"""The views of latency, traces and profiles, and their keys."""

import re

import pytest

from tests.lab.core import wait_for
from tests.samples import live_feed, probed_host, text_of
from vmtop.sample.wire import Request
from vmtop.themes.look import Look
from vmtop.tui.dashboard import Dashboard


class Board(Dashboard):
    def __init__(self):
        self.requests = []
        super().__init__(
            live_feed(map(probed_host, range(1, 31)), self.requests.append), Look("dark")
        )

    def after(self, keys):
        for key in keys.split():
            self.draw(80, 24)
            self.press(key)
            self.work()
        return text_of(self.draw(80, 24))


@pytest.fixture
def board():
    return Board()


def test_the_heatmap_shows_a_slow_mode_that_the_median_hides(board):
    text = board.after("6")
    assert "min 2.0ms mean 2.9ms p50 2.0ms p90 2.0ms p99 2.0ms max 90ms stddev 8.6ms" in text
    assert re.findall(r"┤ +([░▒▓█])\1{28} +(\d+%)", text) == [("░", "1%"), ("█", "99%")]
    assert "waits for a CPU" in board.after("m m m")


def test_the_waterfall_names_its_layers_and_l_asks_for_more(board):
    text = board.after("6 6 l")
    assert re.search(r"QEMU +1\.0ms +33\.3% ▆+ +qmp", text)
    assert re.search(r"device +2\.0ms +66\.3% ·+▆+ +bpf", text)
    assert board.requests == [Request(layers="db-1")]


def test_the_block_map_draws_a_stream_as_a_line(board):
    text = board.after("3 v")
    starts = [m.end() for line in text.splitlines() if (m := re.match(r"│ +\S+ ┤ *[▒▓█]", line))]
    assert len(starts) > 5
    assert starts == sorted(starts, reverse=True)
    assert re.search(r"sda +75\.0", text)


def test_the_run_queue_names_who_had_the_cpu(board):
    assert re.search(r"db-1 +make +process +30\.0", board.after("5 V"))


def test_the_trace_is_read_only_while_open_and_follows_filters_and_finds(board):
    assert re.search(r"▸ +30\.000002 .*web-2 .*R30-2", board.after("9"))
    assert "R30-2" not in board.after("/ d b enter")
    text = board.after("f R 7 - enter")
    assert (bool(re.search(r"▸ +7\.000000 .*R7-0", text)), "PAUSED" in text) == (True, True)
    assert 'No earlier event has "R7-"' in board.after("F")
    board.after("1")
    assert board.requests == [Request(trace=True), Request(trace=False)]


def test_the_flame_graph_is_walked_and_zoomed_by_keyboard(board):
    assert re.search(r"vcpu_run kernel +70\.0% of all, 10\.0% itself", board.after("0 j j j j"))
    assert re.search(r"cron +1\.0% of all", board.after("k k k right right right"))
    assert "db-1" not in board.after("left enter")
    assert "db-1" in board.after("escape")
    assert re.search(r"copy_page +kernel +29\.0 +89\.0", board.after("v"))


def test_p_profiles_the_selected_vm_or_else_the_host_and_e_exports(board, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    board.after("j p p e")
    assert board.requests == [Request(profile="web-1"), Request(profile="")]
    wait_for(lambda: board.work() and not board.capture.busy, "the file")
    (file,) = tmp_path.glob("*.folded")
    assert file.read_text().startswith("db-1;vCPU 0;ioctl;vcpu_run_[k];emulate_[k] 60\n")
