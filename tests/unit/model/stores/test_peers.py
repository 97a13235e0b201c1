import pytest
from msgspec.structs import replace

from tests.support.samples import last_frame, monitors
from tests.support.stores import Guest, frame_of, host, production_frame, rbd
from vmtop.sample.monitor import Job
from vmtop.sample.sockets import Peer, Sockets, Wait
from vmtop.sample.vms import Drive, Remote, Server, Vm, Vms


def peer(address, port):
    return Peer(address, port, 1, 0, 0, 500, 10, 0, 0)


def sockets(*peers, **waits):
    numbered = dict(enumerate(peers))
    return Sockets(numbered, {"a": tuple(numbered)}, waits)


def nbd(host, port=10809):
    return Remote("nbd", (Server(host, port),), None, "x")


def members(frame):
    return [(row.store, row.role, row.name) for row in frame.store_members]


def test_a_ceph_pool_has_monitors_and_osds():
    frame = production_frame()
    assert [row[1:] for row in members(frame) if row[0] == "vms"] == [
        ("osd", "10.0.0.3:6804"),
        ("monitor", "10.0.0.1:3300"),
        ("osd", "10.0.0.2:6800"),
    ]
    store = next(store for store in frame.stores if store.name == "vms")
    assert (store.health, store.detail) == ("degraded", "no reply from 10.0.0.3:6804 for 12s")
    assert (store.rtt_ms, store.retransmits_per_s) == (pytest.approx(0.34), 2)


@pytest.mark.parametrize(
    ("iops", "waits", "health"),
    [
        (0, {}, "ok"),
        (0, {1: Wait("no reply", 3000)}, "ok"),
        (0, {1: Wait("no reply", 9000)}, "stalled"),
        (9, {1: Wait("unreachable", 9000)}, "degraded"),
        (0, {0: Wait("no reply", 9000)}, "degraded"),
    ],
)
def test_health_follows_the_peers_that_do_not_reply(iops, waits, health):
    found = sockets(peer("10.0.0.1", 6789), peer("10.0.0.2", 6801), a=waits)
    assert frame_of({"a": Guest(rbd("p", "i"), iops)}, sockets=found).stores[0].health == health


@pytest.mark.parametrize(("iops", "health"), [(0, "stalled"), (5, None)])
def test_a_disk_without_a_connection_is_not_healthy(iops, health):
    frame = frame_of({"a": Guest(nbd("10.0.0.1"), iops)}, sockets=sockets())
    assert frame.stores[0].health == health


def test_without_tcp_info_only_a_busy_store_is_known_to_work():
    found = sockets(Peer("10.0.0.1", 10809, 1, 0))
    frames = (frame_of({"a": Guest(nbd("nas"), iops)}, sockets=found) for iops in (0, 5))
    assert [(f.stores[0].health, f.stores[0].rtt_ms) for f in frames] == [
        (None, None),
        ("ok", None),
    ]


def test_a_mirror_to_another_nbd_server_is_no_member():
    found = sockets(peer("10.0.0.1", 10809), peer("10.0.0.7", 10809))
    frame = frame_of({"a": Guest(nbd("10.0.0.1"))}, sockets=found)
    assert members(frame) == [("10.0.0.1", "server", "10.0.0.1:10809")]


@pytest.mark.parametrize(
    ("hosts", "expected"),
    [
        (("10.0.0.2", "nas"), {"10.0.0.2": "10.0.0.2:10809", "nas": "10.0.0.1:10809"}),
        (("old-nas", "nas"), {}),
    ],
)
def test_a_server_that_is_named_is_matched_only_if_no_other_fits(hosts, expected):
    guest, found = Guest(nbd("x")), sockets(peer("10.0.0.1", 10809), peer("10.0.0.2", 10809))
    drives = {name: Drive("nbd:", remote=nbd(name)) for name in hosts}
    base = host(1, {}, sockets=found)
    vms = replace(base.sources["vms"], data=Vms({"a": replace(guest.vm(1, "a"), drives=drives)}))
    frame = last_frame(replace(base, sources=base.sources | {"vms": vms}))
    assert {store: name for store, _, name in members(frame)} == expected


@pytest.mark.parametrize(("status", "count"), [("active", 2), ("completed", 3)])
def test_a_migration_is_not_taken_for_a_gluster_brick(status, count):
    guest = Guest(Remote("gluster", (Server("10.0.0.1", 24007),), "vol", "a.img"))
    found = sockets(peer("10.0.0.1", 24007), peer("10.0.0.1", 50001), peer("10.0.0.7", 49152))
    base = host(1, {"a": guest}, sockets=found)
    monitor = replace(guest.monitor(1), jobs={"migration": Job("migration", status)})
    qmp = replace(base.sources["qmp"], data=monitors(1, a=monitor))
    assert (
        len(last_frame(replace(base, sources=base.sources | {"qmp": qmp})).store_members) == count
    )


@pytest.mark.parametrize(
    ("osds", "health"),
    [((), None), ((peer("10.0.0.2", 6800), Peer("10.0.0.3", 6800, 0, 0)), "ok")],
)
def test_a_pool_needs_one_osd_to_be_healthy_and_a_handshake_is_no_fault(osds, health):
    found = sockets(peer("10.0.0.1", 3300), *osds)
    assert frame_of({"a": Guest(rbd("p", "i"))}, sockets=found).stores[0].health == health


def test_a_peer_that_has_long_been_silent_and_is_waited_for_is_not_called_healthy():
    found = sockets(
        replace(peer("10.0.0.2", 6800), silent_ms=38_000), a={0: Wait("no reply", 4000)}
    )
    (store,) = frame_of({"a": Guest(rbd("p", "i"))}, sockets=found).stores
    assert (store.health, store.detail) == (None, "no reply yet from 10.0.0.2:6800")


def test_a_named_server_may_have_the_address_of_another_disks_server():
    drives = {
        "vda": Drive("nbd:", remote=nbd("nas")),
        "vdb": Drive("nbd:", remote=nbd("10.0.0.1", 99)),
    }
    base = host(1, {}, sockets=sockets(peer("10.0.0.1", 10809), peer("10.0.0.1", 99)))
    vms = replace(base.sources["vms"], data=Vms({"a": Vm(1, "a", drives=drives)}))
    frame = last_frame(replace(base, sources=base.sources | {"vms": vms}))
    assert [store.health for store in frame.stores] == ["ok", "ok"]
