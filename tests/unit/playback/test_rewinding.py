"""A live dashboard goes back into the flight recorder's history."""

import pytest

from tests.support.dashboard import Dashboard
from tests.support.samples import incident, record
from vmtop.cli.commands import service
from vmtop.cli.main import main
from vmtop.playback.feed import Feed
from vmtop.playback.flight_recorder import FlightRecorder
from vmtop.playback.live import Live
from vmtop.sample.wire.tree import Flattener


def live(directory):
    earlier, flatten = FlightRecorder(str(directory)), Flattener()
    earlier.reading.join()
    source = Live(lambda _: None, earlier=earlier)
    for each in incident(range(57, 61)):
        source.take(flatten(each))
    return Dashboard(Feed(source))


@pytest.fixture
def dashboard(tmp_path, monkeypatch):
    monkeypatch.setattr("vmtop.playback.flight_recorder.OPEN_S", 60)
    record(tmp_path / "flight-20270115T080000.000Z.vmtop", incident(range(1, 61)))
    return live(tmp_path)


@pytest.mark.parametrize(
    ("keys", "time"), [(("b", *"08:00:12", "enter"), "12"), ("TTTT", "57"), ("N", "45")]
)
def test_keys_go_back_into_it_and_return_to_now(dashboard, keys, time):
    assert "b go back in time" in dashboard.text()
    assert f"08:00:{time} UTC" in dashboard.press(*keys).splitlines()[0]
    assert "LIVE" in dashboard.press("L")
    assert dashboard.feed.recording is dashboard.feed.live.ring


def test_without_one_the_history_ends_where_vmtop_started(tmp_path):
    assert "before the first sample" in live(tmp_path).press("b", *"-30s", "enter")


def test_the_service_is_installed_once_and_started(tmp_path, monkeypatch, capsys):
    (systemctl := tmp_path / "systemctl").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\n')
    systemctl.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(service, "UNITS", tmp_path)
    assert main(["service", "on"]) == 0
    unit = tmp_path / service.NAME
    assert '" record /var/lib/vmtop --rotate' in unit.read_text()
    assert (tmp_path / "calls").read_text().endswith(f"enable --now {service.NAME}\n")
    unit.write_text("edited")
    assert (main(["service", "on"]), unit.read_text()) == (0, "edited")
    systemctl.unlink()
    assert main(["service", "off"]) == 1
    assert "no systemd" in capsys.readouterr().err
