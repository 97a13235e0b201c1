"""The views of latency, traces and profiles, and their keys."""

import re

import pytest

from tests.support.core import wait_for
from tests.support.dashboard import Dashboard
from tests.support.samples import live_feed, probed_host
from vmtop.sample.wire.protocol import Request
from vmtop.themes.styles import Styles


class TableScreen(Dashboard):
    def __init__(self):
        self.requests = []
        super().__init__(
            live_feed(map(probed_host, range(1, 31)), self.requests.append), Styles("dark")
        )

    def after(self, keys):
        self.press(*keys.split())
        self.work()
        return self.text()


@pytest.fixture
def table_screen():
    return TableScreen()


def test_the_heatmap_shows_a_slow_mode_that_the_median_hides(table_screen):
    text = table_screen.after("6")
    assert "min 2.0ms mean 2.9ms p50 2.0ms p90 2.0ms p99 2.0ms max 90ms stddev 8.6ms" in text
    assert re.findall(r"┤█{40,} +(\d+%)", text) == ["1%", "99%"]
    assert "waits for a CPU" in table_screen.after("m m m")


def test_the_waterfall_names_its_layers_and_l_asks_for_more(table_screen):
    text = table_screen.after("6 6 l")
    assert re.search(r"QEMU +1\.0ms +33\.3% ▆+ +qmp", text)
    assert re.search(r"device +2\.0ms +66\.3% ·+▆+ +bpf", text)
    assert table_screen.requests == [Request(layers="db-1")]


def test_the_block_map_draws_a_stream_as_a_line(table_screen):
    text = table_screen.after("3 v")
    starts = [m.end() for line in text.splitlines() if (m := re.match(r"│ +\S+ ┤ *[▒▓█]", line))]
    assert len(starts) > 5
    assert starts == sorted(starts, reverse=True)
    assert re.search(r"sda +75\.0", text)


def test_the_run_queue_names_who_had_the_cpu(table_screen):
    assert re.search(r"db-1 +make +process +30\.0", table_screen.after("5 V"))


def test_the_trace_is_read_only_while_open_and_follows_filters_and_finds(table_screen):
    assert re.search(r"▸ +30\.000002 .*web-2 .*R30-2", table_screen.after("9"))
    assert "R30-2" not in table_screen.after("/ d b enter")
    text = table_screen.after("f R 7 - enter")
    assert (bool(re.search(r"▸ +7\.000000 .*R7-0", text)), "PAUSED" in text) == (True, True)
    assert 'No earlier event has "R7-"' in table_screen.after("F")
    table_screen.after("1")
    assert table_screen.requests == [Request(trace=True), Request(trace=False)]


def test_the_flame_graph_is_walked_and_zoomed_by_keyboard(table_screen):
    assert re.search(
        r"vcpu_run kernel +70\.0% of all, 10\.0% itself", table_screen.after("0 j j j j")
    )
    assert re.search(r"cron +1\.0% of all", table_screen.after("k k k right right right"))
    assert "db-1" not in table_screen.after("left enter")
    assert "db-1" in table_screen.after("escape")
    assert re.search(r"copy_page +kernel +29\.0 +89\.0", table_screen.after("v"))


def test_p_profiles_the_selected_vm_or_else_the_host_and_e_exports(
    table_screen, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    table_screen.after("j p p e")
    assert table_screen.requests == [Request(profile="web-1"), Request(profile="")]
    wait_for(lambda: table_screen.work() and not table_screen.capture.busy, "the file")
    (file,) = tmp_path.glob("*.folded")
    assert file.read_text().startswith("db-1;vCPU 0;ioctl;vcpu_run_[k];emulate_[k] 60\n")
