"""Muted findings and those of severity info are shown, and page nobody."""

import json

import pytest

from tests.support.dashboard import Dashboard
from tests.support.loads import host_samples
from tests.support.samples import record
from vmtop.cli.main import main
from vmtop.diagnosis.mutes import MUTES
from vmtop.playback.feed import Feed
from vmtop.recording.files import FileRecording
from vmtop.themes.styles import Styles


@pytest.fixture(autouse=True)
def _nothing_stays_muted():
    yield
    MUTES.clear()


@pytest.fixture
def slow(tmp_path):
    record(tmp_path / "a", host_samples([{"db-1": (5, 200), "db-2": (5, 150)}] * 8, "ceph"))
    return str(tmp_path / "a")


def check(capsys, recording, *options):
    status = main(["check", "--from", recording, "--format", "json", *options])
    return status, json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("line", "is_muted"),
    [
        ('disk-slow = "db-*"', True),
        ('Disk_Slow = ["db-1", "db-2"]', True),
        ("disk-slow = true", True),
        ('all = "db-?"', True),
        ('disk-slow = "db-1"', False),
        ('cpu-starved = "*"', False),
    ],
)
def test_the_config_file_mutes_by_kind_and_vm(slow, tmp_path, capsys, line, is_muted):
    (config := tmp_path / "config.toml").write_text(f"[mute]\n{line}\n")
    status, result = check(capsys, slow, "--config", str(config))
    assert (status, result["muted"], len(result["findings"])) == (
        (0, 1, 0) if is_muted else (2, 0, 1)
    )


def test_an_unknown_kind_is_refused_with_the_nearest(slow, tmp_path, capsys):
    (config := tmp_path / "config.toml").write_text('[mute]\ndisk-slw = "*"\n')
    with pytest.raises(SystemExit):
        main(["dump", "--from", slow, "--config", str(config)])
    assert (
        "line 2: 'disk-slw' is no kind of finding; the nearest is 'disk-slow'"
        in capsys.readouterr().err
    )


def test_a_key_mutes_and_the_screen_counts(slow):
    feed = Feed(FileRecording(slow))
    feed.seek(feed.end_us + 10**7)
    feed.settle()
    dashboard = Dashboard(feed, Styles("dark"))

    def after(key):
        dashboard.page(120, 30)
        dashboard.press(key)
        return dashboard.text(120, 30)

    assert "db-1 waits" not in (text := after("x"))
    assert "1 muted" in text.splitlines()[0]
    assert "db-1 waits" in (text := after("X"))
    assert "1 muted" not in text


def test_check_passes_an_info_and_lists_it(tmp_path, capsys):
    record(tmp_path / "a", host_samples([{"etl": (100, 9.9)}] * 8, "ceph", limits={"etl": 100}))
    status, result = check(capsys, str(tmp_path / "a"))
    assert (status, result["status"]) == (0, "ok")
    assert [(row["kind"], row["severity"]) for row in result["findings"]] == [
        ("disk-throttled", "info")
    ]
