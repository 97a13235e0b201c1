"""Device-mapper's status lines, and a host whose control device is missing."""

import pytest

from vmtop.collectors.storage.pools import dm, dm_ioctl, dm_targets
from vmtop.model.stores.pool_health import thin_health
from vmtop.model.stores.pools import find_unchecked
from vmtop.sample.pools import ThinPool


@pytest.mark.parametrize(
    ("line", "health", "words"),
    [
        ("2 9/99 5/50 - rw discard_passdown queue_if_no_space - 25", "ok", ""),
        ("2 9/99 5/50 - rw discard_passdown", "ok", ""),
        ("2 9/99 50/50 - rw discard_passdown queue_if_no_space - 25", "full", "wait"),
        ("2 9/99 50/50 - out_of_data_space ignore_discard error_if_no_space - 25", "full", "fail"),
        ("2 99/99 5/50 - ro discard_passdown queue_if_no_space - 25", "read-only", "is full"),
        (
            "2 9/99 5/50 7 ro discard_passdown queue_if_no_space needs_check 25",
            "read-only",
            "check",
        ),
        ("2 9/99 5/50 - rw discard_passdown queue_if_no_space needs_check 25", "degraded", "check"),
        ("Fail", "failed", "fails"),
    ],
)
def test_the_modes_of_a_thin_pool(line, health, words):
    found, detail = thin_health(ThinPool("vg/p", status=dm_targets.thin_status(line.split())), "")
    assert (found, words in (detail or "")) == (health, True)


def test_paths_in_several_groups_and_with_any_selector():
    line = "2 0 0 0 2 2 E 0 1 2 8:16 F 3 0 1 A 0 2 0 8:32 A 0 8:48 A 1"
    paths = [("8:16", "failed", 3), ("8:32", "active", 0), ("8:48", "active", 1)]
    assert dm_targets.multipath_paths(line.split()) == paths
    assert dm_targets.multipath_paths(line.replace("F", "A").split())[0][1] == "standby"
    assert dm_targets.multipath_paths(["2", "0", "0", "0", "0", "0"]) == []


@pytest.mark.parametrize(
    ("line", "states", "action"),
    [
        ("raid1 2 AA 8/8 idle 0 0 -", "in_sync in_sync", None),
        ("raid1 2 aa 4/8 resync 0 0 -", "in_sync in_sync", "resync"),
        ("raid1 2 Aa 4/8 recover 0 0 -", "in_sync rebuilding", "recovery"),
        ("raid5_ls 3 AD- 8/8 idle 0", "in_sync faulty removed", None),
    ],
)
def test_raid(line, states, action):
    _, found, sync = dm_targets.raid_status(line.split())
    assert (found, sync and sync.action) == (states.split(), action)


@pytest.mark.parametrize(
    ("mapper", "name"),
    [
        ("pve-data-tpool", "pve/data"),
        ("a--b-c--tpool", "a-b/c-tpool"),
        ("a---b", "a-/b"),
        ("x", "x"),
    ],
)
def test_lvm_names(mapper, name):
    assert dm_targets.lvm_name(mapper) == name


def test_no_request_flushes():
    for table in (False, True):
        assert int.from_bytes(dm_ioctl.request("253:300", table)[28:32], "little") & 1 << 11


def test_only_the_status_of_a_multipath_or_raid_target_is_asked_in_the_agent(pools, monkeypatch):
    tables = {"thin-pool": "253:8 253:9 128 0", "thin": "253:0 1", "cache": "", "linear": ""}
    tables |= {"multipath": "0 0 0 0", "raid": "raid1 0 0", "crypt": "aes key"}
    kinds, asked = list(tables), set()

    def ask(_, number, table):
        asked.add((kind := kinds[int(number[4:])], table))
        return [dm_ioctl.Target(kind, tables[kind].split() if table else [])]

    monkeypatch.setattr(dm_ioctl, "ask", ask)
    pools.host.write("dev/mapper/control", "")
    for n, kind in enumerate(kinds):
        uuid = "CRYPT-LUKS2-1" if kind == "crypt" else ""
        pools.disk(f"dm-{n}", f"253:{n}", dm__name=f"my{kind}", dm__uuid=uuid)
    frame = pools.frame()
    assert {kind for kind, table in asked if not table} == {"multipath", "raid"}
    assert ("crypt", True) not in asked
    assert [(row.subject, row.why[:8]) for row in find_unchecked(frame.spans)] == [
        ("dm target cache", "mycache:")
    ]


def test_a_device_that_stays_suspended(pools):
    pools.disk("dm-0", "253:0", dm__name="vg-lv", dm__suspended="1")
    pools.disk("dm-1", "253:1", dm__name="vg-p-tpool", dm__suspended="1")
    assert pools.store("vg/p").health is None
    assert pools.store("vg/p").health == "stalled"
    assert [row.why[:6] for row in find_unchecked(pools.last.spans)] == ["vg-lv,"]


def test_many_luns_are_read_in_turn_and_all_at_once_after_a_change(pools, monkeypatch):
    monkeypatch.setattr(dm, "READS_PER_TICK", 2)
    for n in range(6):
        pools.disk(f"sd{n}", f"8:{n}", device__state="running")
        pools.disk(f"dm-{n}", f"253:{n}", [f"sd{n}"], dm__name=f"lun{n}", dm__uuid=f"mpath-{n}")

    def failed():
        return [row.name for row in pools.frame().stores if row.health == "failed"]

    assert failed() == []
    for n in (0, 4):
        pools.host.write(f"sys/block/sd{n}/device/state", "transport-offline")
    assert [failed(), failed()] == [[], ["lun0", "lun4"]]
