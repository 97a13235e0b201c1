"""Values as people type them give the clean result, or a message that says why not."""

import time

import pytest

from tests.support.core import vmtop
from tests.support.dashboard import Dashboard
from tests.support.samples import live_feed, steady_host
from vmtop.cli.parser import parse_arguments
from vmtop.themes.styles import Styles


def refusal(capsys, *words):
    with pytest.raises(SystemExit, match="2"):
        parse_arguments(list(map(str, words)))
    return capsys.readouterr().err


@pytest.mark.parametrize(
    "text", ["1.5G", "1.5GB", "1.5GiB", "1.5Gi", "1.5 G", " 1.5 gib ", "1.5g", "1536mb", "1.5G,"]
)
def test_sizes(text):
    assert parse_arguments(["record", "a", "--keep", text]).keep == [("size_bytes", 3 << 29)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1,5G", "ambiguous, because a comma separates limits: write 1.5G"),
        ("1, 5G", "write 1.5G"),
        ("2G,1,5d", "write 1.5d"),
        ("1,500M", "write 1500M or 1.5M"),
        ("1,000,000k", "write 1000000k,"),
        ("1.500M", "1.500 may mean 1.5 or 1500"),
        ("1.440min", "1.440 may mean 1.44 or 1440"),
        ("1d,12h", "has two times"),
        ("7d,500m", "has two times"),
        ("2G,30M", "has two sizes"),
        ("0.5k", "512 bytes, which is too little"),
        ("0", "would keep nothing"),
        ("500ms", "shorter than the time between two samples"),
    ],
)
def test_a_doubtful_limit_is_refused(text, words, capsys):
    assert words in refusal(capsys, "record", "a", "--rotate", "4k", "--keep", text)


@pytest.fixture
def history(tmp_path):
    """Three days of a flight recorder."""
    (directory := tmp_path / "flight").mkdir()
    for days in (1, 2, 3):
        stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime(time.time() - days * 86400))
        (directory / f"flight-{stamp}.000Z.vmtop").write_bytes(bytes(100_000))
    return directory


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--rotate 1h --keep 1,5G", "write 1.5G"),
        ("--keep 500m", "write 500min for minutes, or 500M for megabytes"),
        ("--keep 50k", "less than one file"),
        ("--keep 2", "has no unit"),
    ],
)
def test_a_doubtful_limit_deletes_nothing(history, host, options, words):
    before = sorted(history.iterdir())
    done = vmtop("record", history, "-n", "1", "-d", "0.1", "--root", host.root, *options.split())
    assert sorted(history.iterdir()) == before
    assert (done.returncode, words in done.stderr) == (2, True)


def test_a_limit_that_is_meant_is_taken(history, capsys):
    for options in ("--keep 500min", "--keep 2G,500m", "--keep 50k --force"):
        assert parse_arguments(["record", str(history), *options.split()]).keep
    assert capsys.readouterr().err == ""
    assert parse_arguments(["record", f"{history}/new", "--keep", "5m"]).keep == [("age_s", 300)]
    assert "--keep 5m is read as minutes" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ("-d|2s", "interval_s", 2),
        ("-d|500ms", "interval_s", 0.5),
        ("-d|100ms", "interval_s", 0.1),
        ("-d|1m", "interval_s", 60),
        ("-d|0,5", "interval_s", 0.5),
        ("-d|.5S", "interval_s", 0.5),
        ("-d|2 seconds", "interval_s", 2),
        ("profile|--seconds|1m", "seconds", 60),
        ("--trace-budget|2,5 %", "trace_budget_pct", 2.5),
        ("demo|--speed|4x", "speed", 4),
        ("dump|-n| 5", "count", 5),
        ("probe|disk|.|--block-bytes|8K", "block_bytes", 8192),
        ("serve|--listen|http://localhost:9000/metrics", "listen", ("localhost", 9000)),
    ],
)
def test_a_value_as_it_is_typed(line, name, value):
    assert getattr(parse_arguments(line.split("|")), name) == value


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("-d 1,500", "1,500 may mean 1.5 or 1500"),
        ("-d 50ms", "from 0.1 to 3600 seconds"),
        ("dump -n 1,000", "1,000 may mean 1 or 1000"),
        ("probe disk . --block-bytes 4.096", "4.096 may mean 4.0960 or 4096"),
        ("serve --listen :9879", "it has no address"),
        ("serve --listen ::1:9879", "goes in brackets"),
        ("serve --listen a:70000", "ports go up to 65535"),
    ],
)
def test_a_refusal_names_the_cause(line, words, capsys):
    assert words in refusal(capsys, *line.split())


@pytest.mark.parametrize(("text", "seconds"), [("500ms", 0.5), ("0,5", 0.5), ("1m", 60)])
def test_the_dashboards_interval_prompt_takes_units_too(text, seconds):
    sent = []
    table_screen = Dashboard(live_feed(map(steady_host, (1, 2)), sent.append), Styles("dark"))
    table_screen.press("d", *text, "enter")
    assert sent[-1].interval_s == seconds
