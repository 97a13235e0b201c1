"""Stale entries and migrations on made-up fleets, and the fleet's screen."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.dashboard import Dashboard
from tests.support.samples import (
    WALL_S,
    last_frame,
    live_feed,
    record,
    sample,
    steady_host,
)
from vmtop.config.config import Config
from vmtop.diagnosis.net.stale_fdb import FdbCheck
from vmtop.model.fleet import derive_fleet_vms
from vmtop.playback.feed import Feed
from vmtop.playback.fleet import Fleet
from vmtop.recording.files import FileRecording
from vmtop.sample.net import Fdb, FdbEntry, LinkAddress, Routes
from vmtop.sample.vms import Vms
from vmtop.tui.keys import ACTIONS
from vmtop.tui.screens.fleet import FleetScreen

MAC = "52:54:00:aa:00:01"


def member(tick, number, vms=("other",), entries=(), vni=None):
    """Host 10.0.0.NUMBER. The VM db has MAC, and each entry is a MAC and its remote."""
    base = steady_host(tick, vms)
    own = {
        k: replace(vm, macs=(MAC,) * (k == "db")) for k, vm in base.sources["vms"].data.vms.items()
    }
    fdb = {
        n: FdbEntry(mac, 3, 2, 2, remote=remote, vni=vni) for n, (mac, remote) in enumerate(entries)
    }
    routes = Routes((LinkAddress(2, f"10.0.0.{number}", 24),), ())
    more = sample(tick, vms=Vms(own), fdb=Fdb(fdb), routes=routes)
    return replace(base, sources=base.sources | more.sources)


def stale(entries, second=("other",), seconds=3, **options):
    samples = {
        "a": member(1, 1, ["db"]),
        "b": member(1, 2, second),
        "c": member(1, 3, entries=entries, **options),
    }
    frames, check = {name: last_frame(each) for name, each in samples.items()}, FdbCheck()
    found = [check.findings(frames, derive_fleet_vms(frames), s * 10**6) for s in (0, seconds)]
    return {host: row.summary for host, row in found[-1].items()}


def test_an_entry_for_another_host_is_stale_once_it_lasts():
    assert stale([(MAC, "10.0.0.2")]) == {
        "c": "db runs on a, but c sends its packets to 10.0.0.2 (b)."
    }
    assert stale([(MAC, "10.0.0.2")], seconds=2) == {}
    assert stale([(MAC, "10.0.0.9"), ("52:54:00:00:00:77", "10.0.0.1")]).keys() == {"c"}


@pytest.mark.parametrize(
    "case",
    [
        {"entries": [(MAC, "10.0.0.1")]},
        {"entries": [(MAC, "192.0.2.1")]},
        {"entries": [(MAC, "10.0.0.2")], "second": ["db"]},
        {"entries": [(MAC, "10.0.0.2")], "vni": 8},
    ],
    ids=["right", "perhaps NAT", "two have the MAC", "another network"],
)
def test_without_proof_no_entry_is_stale(case):
    assert stale(**case) == {}


def runs():
    """b's entry is wrong from tick 10 on, and c falls silent at tick 6."""
    return {
        "a": [member(tick, 1, ["db", "数据库\x1b"]) for tick in range(1, 21)],
        "b": [member(tick, 2, entries=[(MAC, "10.0.0.2")] * (tick >= 10)) for tick in range(1, 21)],
        "c": [member(tick, 3) for tick in range(1, 7)],
    }


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fleet")
    for name, samples in runs().items():
        record(directory / name, samples)
    return {name: FileRecording(str(directory / name)) for name in "abc"}


def test_a_replay_ranks_hosts_as_they_were_at_that_time(recordings):
    fleet = Fleet({name: Feed(recording) for name, recording in recordings.items()})
    for tick, expected in (
        (18, [("b", "critical"), ("c", "down"), ("a", "up")]),
        (4, [("a", "up"), ("b", "up"), ("c", "up")]),
        (12, [("c", "down"), ("a", "up"), ("b", "up")]),
    ):
        fleet.seek((WALL_S + tick) * 10**6)
        assert [(row.name, row.severity or row.status) for row in fleet.survey().hosts] == expected


def test_a_stale_entry_shows_inside_its_host_with_the_command(recordings):
    fleet = Fleet({name: Feed(recording) for name, recording in recordings.items()})
    table_screen = Dashboard(FleetScreen(fleet, Config()))
    for key in ("L", "enter", "!"):
        table_screen.page(120, 30)
        table_screen.press(key)
    assert f"bridge fdb del {MAC} dev vxlan7 self" in table_screen.text(120, 30)


def test_an_open_vm_is_followed_though_both_ends_seemed_to_run(tmp_path):
    steps = [("running", "inmigrate")] * 2 + [("running", "running"), ("postmigrate", "running")]
    for end, name in enumerate("ab"):
        samples = [member(tick, end + 1, ["db"]) for tick in range(1, 5)]
        for each, states in zip(samples, steps, strict=True):
            vms = each.sources["qmp"].data.vms
            vms["db"] = replace(vms["db"], state=states[end])
        record(tmp_path / name, samples)
    fleet = Fleet({name: Feed(FileRecording(str(tmp_path / name))) for name in "ab"})
    table_screen = Dashboard(FleetScreen(fleet, Config()))
    for key in ("space", "tab", "enter", "t", "t"):
        table_screen.page(120, 30)
        table_screen.press(key)
        table_screen.screen._refresh_survey()
        table_screen.work()
    assert "Followed db from a to b" in table_screen.text(120, 30)


@settings(max_examples=8)
@given(
    st.integers(1, 200),
    st.integers(1, 60),
    st.lists(
        st.sampled_from(
            [*sorted(ACTIONS.keys() - {*"wsceabq", "f10", "ctrl+c"}), *["enter", "escape"] * 8]
        ),
        max_size=12,
    ),
    st.booleans(),
)
def test_any_keys_at_any_size_fill_the_screen(recordings, width, height, keys, is_live):
    feeds = {name: Feed(recording) for name, recording in recordings.items()}
    if is_live:
        feeds = {name: live_feed(run[:3]) for name, run in runs().items()} | {"d": live_feed([])}
    with Dashboard(FleetScreen(Fleet(feeds), Config()), size=(width, height)) as dashboard:
        for key in (*keys, "x"):
            dashboard.work()
            dashboard.check_page(width, height)
            dashboard.press(key)
