"""Stores that fill, fail or lose a disk, and requests that fail or are stuck."""

import pytest
from msgspec.structs import replace

from tests.support import saved_hosts
from tests.support.loads import diagnosed, host_samples, troubles, verdicts
from tests.support.samples import SECOND, sample
from vmtop.sample.kernel_log import POOL_FULL, POOL_OK, KernelLog, LogEntry
from vmtop.sample.pools import (
    Array,
    Arrays,
    Leg,
    Mappings,
    Sync,
    ThinPool,
    ThinStatus,
    ZfsPool,
    ZfsPools,
)
from vmtop.sample.remote_stores import Export, NfsMount, NfsMounts, NfsOperation, Portal, Portals
from vmtop.sample.resources import Space, Volumes
from vmtop.sample.sockets import Peer, Sockets
from vmtop.sample.vms import Drive, Image, Processes, Remote, Server, Vms

CALM = {"db": (50, 1), "web": (50, 1)}
BLOCKS = 100_000  # Of 1 MiB.


def with_sources(samples, sources):
    """`sources(tick, data)` gives the sources to add, from the data of those that are there."""
    for each in samples:
        data = {name: reading.data for name, reading in each.sources.items()}
        added = sample(each.seq, **sources(each.seq, data)).sources
        yield replace(each, sources=each.sources | added)


def on_thin_pool(seconds, used, metadata=lambda tick: 10):
    def pool(tick, _):
        status = ThinStatus("rw", round(used(tick)), BLOCKS, round(metadata(tick)), 100, True)
        return {"dm": Mappings({"dm-1": ThinPool("vg/thin", ("sda",), (), BLOCKS << 20, status)})}

    return diagnosed(with_sources(host_samples(seconds), pool))


def summaries(frame):
    return {row["kind"]: row["summary"] for row in frame["findings"]}


def test_real_pools_are_named_with_their_state():
    assert summaries(saved_hosts.frames("thin-full")[-1]) == {
        "disk-full": "shop cannot write to its disk. my-vg/data is full: out of data space; "
        "writes to new blocks wait."
    }
    found = summaries(saved_hosts.frames("thin-hung")[-1])
    assert found["disk-stalled"].startswith("The storage of shop hangs. my-vg/data is stalled")
    assert found["disk-degraded"].startswith("md0 is rebuilding (78% done): 1 of 3 members")
    assert "md0 is failed" in summaries(saved_hosts.frames("zfs-suspended")[-1])["disk-failed"]
    assert not any(frame["findings"] for frame in saved_hosts.frames("zfs"))


def test_a_thin_pool_that_fills_names_the_writer_and_the_time_left():
    writing = CALM | {"web": (100, 1, 1 << 20)}
    (finding,) = on_thin_pool([writing] * 60, lambda tick: 76_000 + 100 * tick)[-1].findings
    assert (finding.kind, finding.severity, finding.culprit) == ("disk-filling", "warning", "web")
    assert finding.summary.startswith("vg/thin will be full in 3m")
    assert finding.command == "lvextend --extents +50%FREE -- vg/thin"


def test_a_vm_that_overwrites_as_it_always_did_is_not_blamed_for_a_filling_pool():
    overwriting = CALM | {"web": (500, 1, 1 << 20)}
    frames = on_thin_pool([overwriting] * 60, lambda tick: 76_000 + 100 * tick)
    assert verdicts(frames[-1]) == [("disk-filling", "db", None)]


def test_metadata_that_fills_is_extended_although_the_data_is_fuller():
    (finding,) = on_thin_pool([CALM] * 30, lambda tick: 70_000, lambda tick: tick)[-1].findings
    assert finding.summary.startswith("The metadata of vg/thin will be full in 1m")
    assert "--poolmetadatasize" in finding.command


@pytest.mark.parametrize(
    ("size_gib", "used_pct", "verdict"),
    [(100_000, 97.5, "is almost full"), (1, 80, "will be full in"), (1000, 80, None)],
)
def test_a_zfs_pool_fills_up_to_its_slop_space(size_gib, used_pct, verdict):
    """That is 1/32 of the pool, but at least 128 MiB and at most 128 GiB."""

    def pool(tick, _):
        size = size_gib << 30
        sizes = {"size_bytes": size, "usable_bytes": size}
        used = round(size * used_pct / 100) + tick * 400_000
        return {
            "zfs": ZfsPools(
                {"tank": ZfsPool("ONLINE", zvols={"sda": None}, allocated_bytes=used, **sizes)}
            )
        }

    found = diagnosed(with_sources(host_samples([CALM] * 40), pool))[-1].findings
    assert [verdict in row.summary for row in found] == [True] * bool(verdict)


def test_a_thin_pool_without_a_status_is_full_while_the_kernels_log_says_so():
    def entry(kind, second, mode):
        text, time_ns = f"thin: 8:0: switching pool to {mode} mode", (1000 + second) * SECOND
        return LogEntry(kind, time_ns, time_ns, device_number="8:0", text=text)

    def sources(tick, _):
        entries = [entry(POOL_FULL, -60, "out-of-data-space (queue IO)")]
        entries += [entry(POOL_OK, 4, "write")] * (tick > 4)
        pools = {"sda": ThinPool("vg/thin", (), (), BLOCKS << 20)}
        return {"dm": Mappings(pools), "kmsg": KernelLog(dict(enumerate(entries)))}

    frames = diagnosed(with_sources(host_samples([CALM] * 9), sources))
    assert verdicts(frames[3]) == [("disk-full", "db", None)]
    assert not frames[-1].findings


def test_metadata_that_is_almost_full_is_told_from_data():
    (finding,) = on_thin_pool([CALM] * 8, lambda tick: 30_000, lambda tick: 97)[-1].findings
    assert finding.summary.startswith("The metadata of vg/thin is almost full, at 97%.")
    assert "--poolmetadatasize" in finding.command


@pytest.mark.parametrize(("used", "severities"), [(85_000, []), (92_000, ["info"])])
def test_a_pool_with_room_that_grows_in_small_steps_is_no_trouble(used, severities):
    frames = on_thin_pool([CALM] * 60, lambda tick: used + 20 * (tick // 5))
    assert not troubles(frames)
    assert [row.severity for row in frames[-1].findings] == severities


@pytest.mark.parametrize(
    ("missing", "sync", "severities"),
    [
        (1, None, ["warning"]),
        (1, Sync("recovery", 1, 4), ["warning"]),
        (0, Sync("resync", 1, 4), ["info"]),
        (0, Sync("reshape", 1, 4), ["info"]),
        (0, Sync("check", 1, 4), []),
    ],
)
def test_an_array_is_trouble_only_while_it_lacks_a_member(missing, sync, severities):
    legs = Leg("sdx", "in_sync"), Leg("sdy", "faulty" if missing else "in_sync")
    arrays = Arrays({"sda": Array("data", "raid1", "clean", 2, missing, legs, sync=sync)})
    frame = diagnosed(with_sources(host_samples([CALM] * 6), lambda *_: {"md": arrays}))[-1]
    assert [(row.kind, row.severity) for row in frame.findings] == [
        ("disk-degraded", severity) for severity in severities
    ]


def failing(counts):
    def monitors(tick, data):
        vms = {n: replace(m, failures={"vda": counts(tick)}) for n, m in data["qmp"].vms.items()}
        return {"qmp": replace(data["qmp"], vms=vms)}

    return diagnosed(with_sources(host_samples([CALM] * 80), monitors))


def test_failed_requests_on_one_store_are_one_finding_that_stays_for_a_minute():
    frames = failing(lambda tick: 50 * (tick >= 5))
    assert verdicts(frames[4]) == verdicts(frames[60]) == [("disk-errors", "db", None)]
    assert frames[4].findings[0].victims == ("db", "web")
    assert frames[4].vm_storage[0].failures_per_s == 50
    assert not frames[-1].findings


def test_under_libvirt_requests_that_take_time_and_never_count_have_failed():
    def through_libvirt(each):
        qmp = each.sources["qmp"].data
        io = qmp.vms["db"].io["vda"]
        io = replace(io, read_ns=5000 * max(each.seq - 4, 0))
        vms = qmp.vms | {"db": replace(qmp.vms["db"], io={"vda": io})}
        reading = replace(each.sources.pop("qmp"), data=replace(qmp, vms=vms))
        return replace(each, sources=each.sources | {"libvirt": reading})

    frames = diagnosed(map(through_libvirt, host_samples([CALM] * 5)))
    assert not troubles(frames[:4])
    assert troubles(frames) == {"db gets I/O errors: all reads on vda fail. It lies on /sda (sda)."}


def test_vms_that_are_paused_on_one_store_are_one_finding():
    def paused(_, data):
        vms = {name: replace(each, state="io-error") for name, each in data["qmp"].vms.items()}
        return {"qmp": replace(data["qmp"], vms=vms)}

    stores = {"db": "sda", "web": "sda", "mail": "sdb"}
    samples = host_samples([dict.fromkeys(stores, (0, 0))] * 3, stores)
    found = diagnosed(with_sources(samples, paused))[-1].findings
    assert [row.victims for row in found] == [("db", "web"), ("mail",)]
    assert found[0].evidence == "vda is /sda/db.raw: on /sda (sda)"


def test_requests_that_failed_long_ago_are_no_finding():
    assert not troubles(failing(lambda tick: 7))


@pytest.mark.parametrize(
    ("stops", "kinds"),
    [({"db": 5, "web": 6}, ["disk-stalled"]), ({"db": 5, "web": 12}, []), ({"db": 5}, [])],
)
def test_vms_whose_io_stops_together_are_stuck_in_qemu(stops, kinds):
    def threads(tick, data):
        vms = {
            name: replace(each, io_stopped_ns=(1000 + stops[name]) * SECOND)
            if tick > stops.get(name, 99)
            else each
            for name, each in data["threads"].vms.items()
        }
        return {"threads": Processes(vms)}

    seconds = [
        {name: (50 * (tick <= stops.get(name, 99)), 1) for name in CALM} for tick in range(1, 25)
    ]
    frames = diagnosed(with_sources(host_samples(seconds, "ceph"), threads))
    assert [row.kind for row in frames[-1].findings] == kinds


@pytest.mark.parametrize(("silent_ms", "kinds"), [(9000, []), (None, ["disk-stalled"])])
def test_on_nbd_the_connections_tell_jobs_that_end_together_from_a_hang(silent_ms, kinds):
    drives = {"vda": Drive("nbd://10.0.0.7", remote=Remote("nbd", (Server("10.0.0.7"),)))}
    peers = {1: Peer("10.0.0.7", 10809, 2, 0, silent_ms=silent_ms)}

    def sources(tick, data):
        def changed(source, **fields):
            return {name: replace(each, **fields) for name, each in data[source].vms.items()}

        return {
            "vms": Vms(changed("vms", drives=drives)),
            "qmp": replace(data["qmp"], vms=changed("qmp", drives=drives)),
            "threads": Processes(changed("threads", io_stopped_ns=(tick > 5) * 1005 * SECOND)),
            "sockets": Sockets(peers, dict.fromkeys(CALM, (1,))),
        }

    seconds = [CALM] * 5 + [dict.fromkeys(CALM, (0, 0))] * 10
    frames = diagnosed(with_sources(host_samples(seconds, "nas"), sources))
    assert [row.kind for row in frames[-1].findings] == kinds


@pytest.mark.parametrize(
    ("rtt_us", "retransmits", "sentence"),
    [
        (300, 0, "The server of ceph, at 10.0.0.7:6800, is slow; the network's round trip is only"),
        (300, 4, "ceph, at 10.0.0.7:6800, is slow. Its network may lose packets"),
        (150_000, 4, "The network to 10.0.0.7:6800 loses packets."),
    ],
)
def test_a_slow_server_is_told_from_its_network(rtt_us, retransmits, sentence):
    def sockets(tick, _):
        counters = {"retransmits": retransmits * tick, "moved_bytes": 9000 * tick, "silent_ms": 5}
        peer = Peer("10.0.0.7", 6800, 2, 0, rtt_us=rtt_us, **counters)
        return {"sockets": Sockets({1: peer}, dict.fromkeys(CALM, (1,)))}

    slow = dict.fromkeys(CALM, (5, 200))
    frames = diagnosed(with_sources(host_samples([CALM] * 5 + [slow] * 5, "ceph"), sockets))
    assert sentence in frames[-1].findings[0].summary


def test_a_slow_nfs_server_is_told_from_its_network():
    export = Export("nfs", "/sda", (Server("nas"),), "/vms", Server("10.0.0.9"))

    def sources(tick, data):
        vms = {
            name: replace(
                vm, devices=(), images={f: Image(None, "/sda", "nfs4", "0:55") for f in vm.images}
            )
            for name, vm in data["vms"].vms.items()
        }
        spent_ms = 2000 * tick
        writes = NfsOperation(10 * tick, 10 * tick, 0, 0, 0, 0, spent_ms, spent_ms, 0)
        mounts = NfsMounts({"0:55": NfsMount(export, {"WRITE": writes})})
        portals = Portals((Portal(Server("10.0.0.9", 2049), 1, 300, 0),))
        return {"vms": Vms(vms), "nfs": mounts, "portals": portals}

    slow = dict.fromkeys(CALM, (5, 200))
    frames = diagnosed(with_sources(host_samples([CALM] * 5 + [slow] * 5), sources))
    assert (
        "The server of nas:/vms is slow; the network's round trip is only 300us."
        in frames[-1].findings[0].summary
    )


@pytest.mark.parametrize(("lasts_s", "is_trouble"), [(4, False), (60, True)])
def test_a_filesystem_fills_only_if_the_writing_goes_on(lasts_s, is_trouble):
    def volumes(tick, data):
        free_bytes = (64 << 30) - (300 << 20) * min(max(tick - 30, 0), lasts_s)
        vms = {
            name: replace(vm, images={f: replace(i, volume="8:0") for f, i in vm.images.items()})
            for name, vm in data["vms"].vms.items()
        }
        return {"vms": Vms(vms), "space": Volumes({"8:0": Space(250 << 30, free_bytes)}, ())}

    frames = diagnosed(with_sources(host_samples([CALM] * 70), volumes))
    assert any("will be full" in each for each in troubles(frames)) == is_trouble
