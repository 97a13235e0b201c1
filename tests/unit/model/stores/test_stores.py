import pytest

from tests.support.samples import SECOND, counters, disk, last_frame
from tests.support.stores import Guest, frame_of, host, production_frame, rbd
from vmtop.diagnosis.blind_spots import blind_spots
from vmtop.model.stores import tables
from vmtop.model.stores.store import DEGRADED, HEALTHY, Store
from vmtop.sample.btrfs import Btrfs, BtrfsDevices
from vmtop.sample.core import Reading
from vmtop.sample.disks import Disk, DiskLayout, Stall
from vmtop.sample.resources import Space, Volumes
from vmtop.sample.vms import Image, Remote, Server

LVM = {
    "sda": disk("8:0"),
    "sda1": disk("8:1", "partition", ("sda",)),
    "sda2": disk("8:2", "partition", ("sda",)),
    "sdb": disk("8:16"),
    "dm-0": disk("253:0", "dm", ("sda2",), "vg-a"),
    "dm-1": disk("253:1", "dm", ("sda2",), "vg-b"),
    "dm-2": disk("253:2", "dm", ("sda2", "sdb"), "vg-striped"),
    "loop0": disk("7:0", "loop", ("sda1",), "/srv/inner.img"),
}
ON_XFS = Image("8:1", "/srv", "xfs", "8:1")


@pytest.fixture
def report(monkeypatch):
    return lambda *stores: monkeypatch.setattr(tables, "find_pools", lambda *_: list(stores))


def by_name(frame):
    return {store.name: store for store in frame.stores}


def users(frame):
    return {store.name: store.vms for store in frame.stores}


def unchecked(frame):
    return [(row.lacks, row.vms) for row in blind_spots(frame) if row.kinds == "store health"]


def test_two_volumes_of_one_disk_share_it():
    guests = {"a": Guest(Image("253:0"), 100, 10), "b": Guest(Image("253:1"), 300, 2, 65536)}
    frame = frame_of(guests, LVM)
    (store,) = frame.stores
    assert (store.name, store.kind, store.health, store.vms) == ("sda", "disk", "ok", "a,b")
    assert (store.ios_per_s, store.bytes_per_s) == (400, 100 * 4096 + 300 * 65536)
    assert store.await_ms == pytest.approx(4)
    shares = [
        (row.vm, row.ios_pct, round(row.bytes_pct), row.time_pct) for row in frame.store_users
    ]
    assert shares == [("a", 25, 2, pytest.approx(62.5)), ("b", 75, 98, pytest.approx(37.5))]


def test_a_disk_under_one_filesystem_is_its_member():
    frame = frame_of({"a": Guest(ON_XFS), "b": Guest(ON_XFS, file="other")}, LVM)
    assert users(frame) == {"/srv (sda1)": "a,b"}
    assert [(row.name, row.works) for row in frame.store_members] == [("sda", True)]
    assert unchecked(frame) == []


def test_a_filesystem_and_a_volume_are_neighbours_on_their_disk():
    frame = frame_of({"a": Guest(ON_XFS, 10), "b": Guest(Image("253:0"), 30)}, LVM)
    assert users(frame) == {"/srv (sda1)": "a", "sda": "a,b"}
    on_disk = [(r.vm, r.through, r.ios_pct) for r in frame.store_users if r.store == "sda"]
    assert on_disk == [("a", "/srv (sda1)", 25), ("b", None, 75)]


def test_a_loop_device_lies_on_the_filesystem_of_its_file():
    frame = frame_of({"a": Guest(Image("7:0")), "b": Guest(ON_XFS)}, LVM)
    assert users(frame) == {"loop0": "a", "/srv (sda1)": "a,b"}


def test_the_part_of_a_striped_volume_on_each_disk_is_unknown():
    stores = by_name(frame_of({"a": Guest(Image("253:2"), 80), "b": Guest(Image("253:0"), 5)}, LVM))
    assert (stores["sda+sdb"].ios_per_s, stores["sda+sdb"].below) == (80, "sda,sdb")
    shared = stores["sda"]
    assert (shared.vms, shared.ios_per_s, shared.measured_ios_per_s) == ("a,b", None, 5)


def test_a_sum_with_an_unmeasured_vm_is_unknown():
    frame = production_frame()
    store = by_name(frame)["sda"]
    assert (store.ios_per_s, store.bytes_per_s, store.queue_depth) == (None, None, None)
    assert (store.measured_ios_per_s, store.unmeasured_disks, store.own_ios_per_s) == (80, 1, 95)
    assert {row.ios_pct for row in frame.store_users if row.store == "sda"} == {None}


def test_choosing_a_vm_leaves_its_neighbours_in_the_sums():
    guests = {"a": Guest(Image("253:0"), 100), "b": Guest(Image("253:1"), 300)}
    frame = frame_of(guests, LVM, vm_patterns=["a"])
    assert [row.vm for row in frame.vm_disks] == ["a"]
    assert [row.ios_pct for row in frame.store_users] == [25, 75]


def test_a_vm_counts_on_each_store_of_a_stack(report):
    devices = LVM | {"dm-3": disk("253:3", "dm", ("sda", "sdb")), "dm-4": disk("253:4", "dm")}
    report(
        Store("thin", "thin", "vg/pool", ("dm-4",), disks=("dm-3",), health=HEALTHY),
        Store("mp", "multipath", "mpatha", ("dm-3",), disks=("sda", "sdb"), health=DEGRADED),
        Store("lun", "iscsi", "iqn lun 1", ("sda", "sdb"), health=HEALTHY),
        Store("md", "md", "md9", health=DEGRADED),
    )
    frame = frame_of({"a": Guest(Image("253:4"), 7)}, devices)
    assert [(s.name, s.below, s.ios_per_s, s.health) for s in frame.stores] == [
        ("vg/pool", "mpatha", 7, "ok"),
        ("mpatha", "iqn lun 1", 7, "degraded"),
        ("iqn lun 1", None, 7, "ok"),
        ("md9", None, 0, "degraded"),
    ]
    assert [s.key for s in frame.store_tables.under(("a", "vda"))] == ["thin", "mp", "lun"]


def test_stores_that_lie_on_each_other_end_the_walk(report):
    report(
        Store("a", "md", "a", ("sda",), disks=("sdb",)),
        Store("b", "md", "b", ("sdb",), (), ("sda",)),
    )
    assert users(frame_of({"vm": Guest(Image("8:0"))}, LVM)) == {"a": "vm", "b": "vm"}


@pytest.mark.parametrize(
    ("space", "health"),
    [
        (Volumes({"8:1": Space(1 << 40, 1 << 30)}, ()), "ok"),
        (Volumes({"8:1": Space(1 << 40, 1 << 20)}, ()), "full"),
        (Volumes({}, ("8:1",)), "stalled"),
    ],
)
def test_a_filesystems_health_follows_its_space(space, health):
    assert frame_of({"a": Guest(ON_XFS)}, LVM, space=space).stores[0].health == health


@pytest.mark.parametrize(
    ("before", "stall", "health"),
    [
        (4, Stall(True, 990 * SECOND), "stalled"),
        (0, Stall(True, 990 * SECOND), "ok"),  # An idle disk has just got a request.
        (4, Stall(False, None), "ok"),
        (4, Stall(None, None), None),
    ],
)
def test_a_disk_stalls_when_its_requests_are_stuck(before, stall, health):
    now = disk(in_flight=4)
    guests, stuck = {"a": Guest(Image("8:0"))}, Disk(now.number, now.counters, now.layout, stall)
    frame = last_frame(
        host(1, guests, {"sda": disk(in_flight=before)}), host(2, guests, {"sda": stuck})
    )
    assert frame.stores[0].health == health


def test_a_datasets_space_is_not_taken_for_its_pools(report):
    report(Store("z", "zfs", "tank", volumes=("0:44",), health=HEALTHY))
    guests = {"a": Guest(Image(None, "/tank", "zfs", "0:44"))}
    (store,) = frame_of(guests, space=Volumes({"0:44": Space(1 << 30, 0)}, ())).stores
    assert (store.used_pct, store.health) == (None, "ok")


@pytest.mark.parametrize(("missing", "health"), [((), "ok"), ((3,), "degraded"), (None, None)])
def test_btrfs_lies_on_all_its_devices(missing, health):
    guests = {"a": Guest(Image("8:1", "/srv", "btrfs", "0:40")), "b": Guest(Image("8:16"))}
    frame = frame_of(guests, LVM, btrfs=Btrfs({"id": BtrfsDevices(("sda1", "sdb"), missing)}))
    assert users(frame) == {"/srv (sda1+sdb)": "a", "sdb": "a,b"}
    assert frame.stores[0].health == health


@pytest.mark.parametrize(
    ("name", "status", "health"),
    [
        ("sda", "unused", "ok"),
        ("sda", "stale", None),
        ("vda", "stale", "ok"),
        ("nbd0", "unused", None),
    ],
)
def test_a_disk_that_may_be_remote_is_not_called_healthy(name, status, health):
    frame = frame_of(
        {"a": Guest(Image("8:0"))}, {name: disk()}, remote_disks=Reading(status=status)
    )
    assert frame.stores[0].health == health


def test_what_is_not_understood_is_unchecked():
    guests = {
        "a": Guest(Image(None, "/pool", "lustre", "0:77")),
        "b": Guest(Remote("vhost-user", (Server(socket="/run/spdk"),))),
        "c": Guest("/nowhere.img"),
        "d": Guest(Image(None, "/dev/shm", "tmpfs", "0:22")),
        "e": Guest("null-co://"),
    }
    assert unchecked(frame_of(guests)) == [
        ("/pool: no source tells the state of this lustre filesystem", "a"),
        ("/run/spdk: no source tells the state of this vhost-user store", "b"),
        ("cannot tell what a disk lies on", "c"),
    ]
    assert [vms for _, vms in unchecked(frame_of(guests, vm_patterns=["b", "d"]))] == ["b"]


def test_images_of_a_ceph_pool_share_it_within_their_cluster():
    guests = {
        "a": Guest(rbd("vms", "a", "10.0.0.1", "10.0.0.2")),
        "b": Guest(rbd("vms/tenant", "b", "10.0.0.2")),
        "c": Guest(rbd("vms", "c")),
        "d": Guest(rbd("ssd", "d", "10.0.0.1")),
    }
    frame = frame_of(guests)
    assert users(frame) == {"vms": "a,b,c", "ssd": "d"}
    assert by_name(frame)["vms"].images == "vms/a,vms/c,vms/tenant/b"
    guests["c"] = Guest(rbd("vms", "c", "10.9.0.1"))
    assert users(frame_of(guests)) == {"10.0.0.1/vms": "a,b", "10.9.0.1/vms": "c", "ssd": "d"}


def test_librbd_and_the_kernel_share_a_pool(report):
    report(Store("rbd:1/vms", "rbd", "vms", ("rbd0",), health=DEGRADED, ios_per_s=5))
    guests = {"a": Guest(rbd("vms", "a"), 20), "b": Guest(Image("251:0"), 5)}
    (store,) = frame_of(guests, {"rbd0": disk("251:0")}).stores
    assert (store.vms, store.ios_per_s, store.own_ios_per_s) == ("a,b", 25, None)
    assert store.health == "degraded"


@pytest.mark.parametrize(
    ("file", "kind", "name", "image"),
    [
        ("rbd:fast/vm-1-disk-0", "rbd", "fast", "fast/vm-1-disk-0"),
        ("nbd://nas:10809/a", "nbd", "nas", "nas/a"),
        ("nbd://[fd00::1]:99/a", "nbd", "[fd00::1]:99", "[fd00::1]:99/a"),
        ("nbd:nas", "nbd", "nas", "nas"),
        ("iscsi://san/iqn.2001-04.x:y/3", "iscsi", "iqn.2001-04.x:y", "iqn.2001-04.x:y/3"),
        ("gluster+tcp://g1/vol/dir/a.img", "gluster", "vol", "vol/dir/a.img"),
        ("https://mirror/a.iso", "https", "mirror", "mirror/a.iso"),
    ],
)
def test_an_earlier_releases_file_names_give_stores(file, kind, name, image):
    (store,) = frame_of({"a": Guest(file)}).stores
    assert (store.kind, store.name, store.images, store.health) == (kind, name, image, None)


def test_the_topology_is_kept_while_nothing_changes():
    frame = production_frame()
    model, sample = frame._model, frame.sample
    assert model.advance(sample).store_tables.topology is frame.store_tables.topology


def test_a_device_of_an_unknown_driver_has_no_health():
    devices = LVM | {
        "drbd0": disk("147:0", below=("dm-0",)),
        "bcache0": disk("252:0", below=("sdb",)),
    }
    guests = {"a": Guest(Image("147:0")), "b": Guest(Image("252:0", "/srv", "xfs", "252:0"))}
    frame = frame_of(guests, devices)
    health = {store.name: store.health for store in frame.stores}
    assert health == {"drbd0": None, "bcache0": None, "/srv (bcache0)": HEALTHY}
    why = "vmtop does not know the state of this kind of device"
    assert sorted(unchecked(frame)) == [(f"bcache0: {why}", "b"), (f"drbd0: {why}", "a")]


def test_a_loop_device_lies_on_the_export_that_holds_its_file(report):
    report(Store("nfs:nas", "nfs", "nas:/vms", volumes=("0:50",)))
    loop = Disk("7:0", counters(), DiskLayout("loop", "/mnt/a.img", volume="0:50"))
    frame = frame_of({"a": Guest(Image("7:0"), 70)}, {"loop0": loop})
    assert (by_name(frame)["loop0"].below, by_name(frame)["nas:/vms"].ios_per_s) == ("nas:/vms", 70)


@pytest.mark.parametrize("head_counts", [False, True])
def test_a_local_nvme_disk_with_a_hidden_path_is_a_disk(head_counts):
    def devices(tick):
        return {
            "nvme0c0n1": disk("0:0", writes=90 * tick),
            "nvme0n1": disk("259:1", "multipath", ("nvme0c0n1",), writes=90 * tick * head_counts),
            "nvme0n1p1": disk("259:2", "partition", ("nvme0n1",), writes=40 * tick * head_counts),
        }

    guests = {"a": Guest(Image("259:1")), "b": Guest(Image("259:2", "/srv", "xfs", "259:2"))}
    remote_disks = Reading(status="unused")
    frame = last_frame(*(host(t, guests, devices(t), remote_disks=remote_disks) for t in (1, 2)))
    assert {s.name: (s.kind, s.health, s.own_ios_per_s) for s in frame.stores} == {
        "nvme0n1": ("disk", HEALTHY, 90),
        "/srv (nvme0n1p1)": ("xfs", HEALTHY, 40 if head_counts else None),
    }
