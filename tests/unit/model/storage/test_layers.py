import pytest

from tests.support.samples import SECOND, disk, last_frame, monitors, sample
from tests.support.stores import Guest, frame_of, rbd
from vmtop.model.storage.layers import Nested, peel
from vmtop.model.stores import tables
from vmtop.model.stores.store import Store
from vmtop.sample.core import OK
from vmtop.sample.disks import Disks
from vmtop.sample.layers import Layers, Step
from vmtop.sample.monitor import DriveCounters, Monitor
from vmtop.sample.trace import BlockTrace, DeviceUse, Latencies, Share, Trace
from vmtop.sample.vms import Drive, Image, Vm, Vms

NONE = Latencies({}, None, False, 0)


def test_the_virtio_blk_study_gives_its_published_layers():
    means_ns = {"guest": 196528, "switch": 170829, "wake": 163268, "qemu": 159628, "host": 130235}
    layers = peel([Nested(name, ns / 1000) for name, ns in means_ns.items()])
    assert [(round(layer.mean_us * 1000), round(share, 2)) for layer, share in layers] == [
        *((25699, 13.08), (7561, 3.85), (3640, 1.85), (29393, 14.96), (130235, 66.27))
    ]


def frame(host_requests, host_ms, cache="none", image=None, traced=True, steps=None, sampled=None):
    """The guest makes 100 requests of 10 ms. `sampled` is what ftrace saw of each sender."""

    def share(count):
        return Share(count, count * 4096, count * 100_000, round(count * host_ms * 1e6))

    def at(tick):
        drives = {"vda": Drive("/srv/a.img", cache)}
        vm = Vm(
            1, "db", drives=drives, images={"/srv/a.img": image or Image("253:0", "/srv", "xfs")}
        )
        io = {"vda": DriveCounters(100 * tick, 0, tick * SECOND, 0, 0, 0, 0, 0)}
        count, counts = host_requests * tick, sampled or {"k": host_requests}
        shares = {name: share(each * tick) for name, each in counts.items() if name}
        times = Latencies({80: sum(counts.values()) * tick}, None, bool(sampled))
        uses = {"8:0": DeviceUse(times, NONE, {"k": shares.pop("k")}, shares, 0, 0, ())}
        counters = {"reads": count, "read_sectors": 8 * count, "read_ms": count * host_ms}
        devices = {"dm-0": disk("253:0", "dm", ("sda",), **counters), "sda": disk(**counters)}
        trace = Trace(None, BlockTrace(0, {"8:0": times}, uses))
        sources = {"ftrace" if sampled else "bpf": trace} if traced else {}
        if steps:
            grown = {name: Step(tick, tick * us * 1000) for name, us in steps.items()}
            sources["layers"] = Layers("k", 1, 2, grown, NONE)
        qmp = monitors(tick, k=Monitor(OK, "", "running", drives, io))
        return sample(tick, vms=Vms({"k": vm}), diskstats=Disks(devices), qmp=qmp, **sources)

    return last_frame(at(1), at(2))


def waterfall(*arguments, **options):
    layers = frame(*arguments, **options).layers
    return {row.layer: (round(row.mean_us), row.source) for row in layers}


def test_one_host_request_for_each_of_the_guests():
    assert waterfall(100, 8) == {
        "qemu": (2000, "qmp"),
        "queue": (100, "bpf"),
        "device": (7900, "bpf"),
    }


def test_what_the_page_cache_serves_takes_no_time_in_the_device():
    assert waterfall(10, 50, "writeback")["device"] == (4990, "bpf")
    assert waterfall(0, 0, "writeback") == {"qemu": (10_000, "qmp")}


def test_time_between_side_by_side_and_in_turn_is_unattributed():
    found = waterfall(300, 2)
    assert [found[name][0] for name in ("qemu", "device", "unattributed")] == [4000, 1900, 4000]


def test_without_tracing_only_direct_io_can_be_placed():
    assert waterfall(100, 8, traced=False) == {"qemu": (2000, "qmp"), "device": (8000, "diskstats")}
    assert waterfall(100, 8, "writeback", traced=False) == {"unattributed": (10_000, None)}


def test_storage_on_the_network_is_not_blamed_on_qemu():
    assert waterfall(0, 0, image=Image(None, "/srv", "nfs4")) == {"unattributed": (10_000, None)}


def test_finer_layers_show_only_what_was_measured():
    found = waterfall(100, 8, steps={"wake": 40, "signal": 2, "submit": 5})
    assert list(found) == ["wake", "qemu", "queue", "device"]
    assert (found["wake"], found["qemu"]) == ((42, "uprobes"), (2005, "qmp, uprobes"))
    assert waterfall(100, 8, steps={"to_kvm": 3})["switch"] == (3, "kvm tracepoints")


@pytest.mark.parametrize("seen", [18, 232])
@pytest.mark.parametrize("cache", ["none", "writeback"])
def test_a_sample_that_is_too_small_or_large_moves_no_time_to_qemu(seen, cache):
    assert waterfall(100, 8, cache, sampled={"k": seen}) == {
        "qemu": (2000, "qmp"),
        "queue": (100, "ftrace-sampled"),
        "device": (7900, "ftrace-sampled"),
    }


def test_a_vm_that_a_neighbour_crowds_out_of_the_sample_is_not_blamed_on_qemu():
    assert waterfall(5000, 8, sampled={"k": 16, "fio": 4984})["device"] == (7900, "ftrace-sampled")
    missed = {"k": 0, "fio": 5000}
    assert waterfall(5000, 8, sampled=missed)["device"] == (8000, "diskstats")
    assert waterfall(5000, 8, "writeback", sampled=missed) == {"unattributed": (10_000, None)}


def test_sampled_senders_add_up_to_the_device_less_requests_of_unknown_senders():
    users = frame(1000, 8, sampled={"k": 20, "fio": 60, None: 20}).disk_users
    assert [(u.name, round(u.ios_per_s), round(u.bytes_per_s), u.flushes_per_s) for u in users] == [
        *(("db", 200, 200 * 4096, None), ("fio", 600, 600 * 4096, None))
    ]


def layers_on(guest):
    return [(r.layer, round(r.mean_us), r.store) for r in frame_of({"a": guest}).layers]


def test_a_store_inside_qemu_is_a_layer_unless_qemu_may_throttle():
    assert layers_on(Guest(rbd("vms", "a"), 10, 800)) == [("store", 800_000, "vms")]
    limited = Guest(rbd("vms", "a"), 10, 800, limits={"iops": 10})
    assert layers_on(limited) == [("unattributed", 800_000, "vms")]


def test_an_nfs_clients_counters_split_its_queue_from_its_server(monkeypatch):
    export = Store("k", "nfs", "nas:/vms", volumes=("0:55",), await_ms=9, queue_ms=2)
    monkeypatch.setattr(tables, "find_remote_stores", lambda *_: [export])
    found = layers_on(Guest(Image(None, "/mnt", "nfs4", "0:55"), 100, 10))
    assert [row[:2] for row in found] == [("qemu", 1000), ("queue", 2000), ("store", 7000)]
