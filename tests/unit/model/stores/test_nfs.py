"""NFS exports, from mountstats to stores."""

import pytest

from tests.support.remote_stores import RemoteHost, mountstats, requests
from vmtop.model.stores.nfs import derive_nfs_operations

NAME = "nas:/vms"
MOUNT = f"0:55 /mnt/vms nfs4 {NAME} rw,vers=4.2,addr=192.0.2.7"


@pytest.fixture
def nas(host, monkeypatch):
    nas = RemoteHost(host, monkeypatch)
    nas.mount(MOUNT)
    return nas


def after(nas, *transports, seconds=1, **operations):
    nas.write("proc/mountstats", mountstats(NAME, "/mnt/vms", *transports, **operations))
    return nas.step(seconds)[NAME]


def queue(nas, length, linked=True):
    switch = "sys/kernel/sunrpc/xprt-switches/switch-3"
    nas.write(f"{switch}/xprt_switch_info", f"num_xprts=1\nqueue_len={length}\n")
    nas.write(f"{switch}/xprt-3-tcp/dstaddr", "192.0.2.7\n")
    client = nas.files.root / "sys/fs/nfs/0:55/nfs_client"
    if linked and not client.exists():
        client.mkdir(parents=True)
        (client / "switch").symlink_to("../xprt-switches/switch-3")


def test_a_host_without_network_stores_has_unused_sources(host, monkeypatch):
    plain = RemoteHost(host, monkeypatch)
    plain.mount("8:1 / ext4 /dev/sda1 rw", "0:40 /var/lib/lxcfs fuse.lxcfs lxcfs rw")
    assert plain.step() == {}
    assert {plain.reading(n).status for n in ("nfs", "remote_fs", "remote_disks")} == {"unused"}


def test_the_totals_time_reads_and_writes_and_count_every_retransmit(nas):
    assert after(nas, (10, 10), WRITE=requests(10, 800, 20)).ios_per_s is None
    store = after(
        nas,
        (70, 70),
        WRITE=requests(40, 800, 20, repeated=2, timeouts=1, errors=1),
        READ_PLUS=requests(10, 400, 20),
        LOOKUP=requests(20, repeated=3, errors=20),
    )
    assert (store.key, store.volumes, store.health) == ("nfs:nas:/vms", ("0:55",), "ok")
    assert (store.ios_per_s, store.bytes_per_s) == (40, 160_000)
    assert (store.await_ms, store.queue_ms, store.rtt_ms) == (720, 20, 700)
    assert (store.retransmits_per_s, store.timeouts_per_s, store.errors_per_s) == (5, 1, 1)
    assert [(each.name, each.address) for each in store.members] == [("nas", "192.0.2.7")]
    rows = {row.operation: row for row in derive_nfs_operations(nas.frame.spans)}
    assert {name: (row.ops_per_s, row.rtt_ms, row.errors_per_s) for name, row in rows.items()} == {
        "WRITE": (30, 800, 1),
        "READ_PLUS": (10, 400, 0),
        "LOOKUP": (20, 1, 20),
    }


def test_an_interval_without_requests_has_no_latency(nas):
    store = after(nas, (5, 5), seconds=2, WRITE=requests(5))
    assert (store.ios_per_s, store.await_ms, store.errors_per_s) == (0, None, 0)
    assert nas.samples[-1].sources["nfs"].data == nas.samples[-2].sources["nfs"].data


@pytest.mark.parametrize("count", [5, 9])
def test_a_kernel_that_counts_no_errors_leaves_them_unknown(nas, count):
    after(nas, (5, 5), WRITE=requests(5, errors=None))
    store = after(nas, (9, 9), WRITE=requests(count, errors=None))
    assert (store.ios_per_s, store.errors_per_s) == (count - 5, None)


@pytest.mark.parametrize("fresh", [{"WRITE": requests(3)}, {"GETATTR": requests(3)}])
def test_a_remount_under_the_same_number_gives_no_rate(nas, fresh):
    after(nas, (500, 500), WRITE=requests(500))
    assert after(nas, (3, 3), **fresh).ios_per_s is None


def test_a_superblock_that_is_mounted_twice_counts_once(nas):
    places = {"nas:/vms/a": r"/mnt/my\040vms", "nas:/vms/b": "/mnt/b"}
    nas.mount(*(f"0:55 {point} nfs4 {source} rw" for source, point in places.items()))
    for count in (10, 30):
        blocks = (mountstats(*place, (1, 1), WRITE=requests(count)) for place in places.items())
        nas.write("proc/mountstats", "".join(blocks))
        stores = nas.step()
    assert {name: store.ios_per_s for name, store in stores.items()} == {NAME: 20}


def test_superblocks_of_one_export_are_summed_even_if_one_covers_the_other(nas):
    nas.mount(MOUNT, MOUNT.replace("0:55", "0:56"))
    for count in (10, 30):
        blocks = (mountstats(NAME, "/mnt/vms", WRITE=requests(count * n)) for n in (1, 10))
        nas.write("proc/mountstats", "".join(blocks))
        store = nas.step()[NAME]
    assert (store.volumes, store.ios_per_s) == (("0:55", "0:56"), 220)


def test_a_mount_in_a_vms_own_namespace_is_read_there(nas):
    name = "[2001:db8::7]:/pvc 1"
    source = name.replace(" ", r"\040")
    nas.mount("8:1 / ext4 /dev/sda1 rw")
    address = "2001:0db8:0000:0000:0000:0000:0000:0007"
    nas.vm(100, "pod", "/disks/disk.img", f"0:90 /disks nfs {source} rw,port=2050,addr={address}")
    for count in (10, 30):
        nas.write("proc/100/mountstats", mountstats(source, "/disks", READ=requests(count)))
        store = nas.step()[name]
    assert (store.ios_per_s, store.members[0].address) == (20, "[2001:db8::7]:2050")


def test_a_mount_without_statistics_is_named_and_its_health_unknown(nas):
    store = nas.step(2)[NAME]
    assert (store.health, store.ios_per_s, nas.reading("nfs").status) == (None, None, "partial")


def test_a_bad_line_costs_one_operation(nas):
    for count in (10, 30):
        store = after(nas, (1, 1), READ="7 x", WRITE=requests(count))
    assert (store.ios_per_s, nas.reading("nfs").detail) == (20, "lines not understood: 1")


@pytest.mark.parametrize(("lease_expired", "health"), [(0, "ok"), (None, None)])
def test_an_idle_mount_is_not_stalled(nas, lease_expired, health):
    store = after(nas, (5, 5), seconds=10, lease_expired=lease_expired, WRITE=requests(5))
    assert (store.health, store.in_flight) == (health, 0)


def test_unanswered_requests_on_any_connection_are_a_stall_until_a_reply_comes(nas):
    after(nas, (5, 5), (5, 5), WRITE=requests(10))
    assert after(nas, (6, 6), (6, 6), WRITE=requests(12)).health == "ok"
    assert after(nas, (6, 6), (9, 6), seconds=2, WRITE=requests(12)).health == "ok"
    store = after(nas, (6, 6), (9, 6), WRITE=requests(12))
    assert (store.health, store.in_flight, store.members[0].connections) == ("stalled", 3, 2)
    assert store.detail == "the server has not answered for 2s (3 waiting)"
    assert after(nas, (6, 6), (9, 9), WRITE=requests(15)).health == "ok"


def test_a_load_of_constant_depth_stalls_without_its_queue_growing(nas):
    for count in (100, 200, 300):
        assert after(nas, (count + 8, count), WRITE=requests(count, 80)).health != "stalled"
    assert after(nas, (308, 300), seconds=3, WRITE=requests(300, 80)).health == "stalled"


def test_requests_that_were_sent_twice_in_an_earlier_outage_do_not_wait(nas):
    store = after(nas, (104, 100), seconds=10, WRITE=requests(100, repeated=4))
    assert (store.health, store.in_flight) == (None, 0)
    assert after(nas, (105, 100), seconds=3, WRITE=requests(100, repeated=4)).health == "stalled"


def test_requests_that_a_former_mount_left_unanswered_are_forgotten_after_a_reply(nas):
    after(nas, (104, 100), STATFS=requests(1))
    assert after(nas, (105, 101), seconds=10, STATFS=requests(2)).health == "ok"


def test_a_soft_mount_that_only_times_out_is_stalled(nas):
    queue(nas, 1)
    for count in range(4):
        store = after(nas, (10 + count, 9), WRITE=requests(9 + count, timeouts=count))
    assert store.health == "stalled"


def test_an_expired_lease_shows_a_server_that_refuses_connections(nas):
    store = after(nas, (5, 5), seconds=3, lease_expired=29, WRITE=requests(5))
    assert (store.health, store.detail[-15:]) == ("stalled", "(lease expired)")


@pytest.mark.parametrize("linked", [True, False])
def test_sysfs_counts_the_requests_that_wait_for_a_connection(nas, linked):
    queue(nas, 0, linked)
    assert after(nas, (9, 5), seconds=5, WRITE=requests(5)).health is None
    queue(nas, 2, linked)
    store = after(nas, (9, 5), seconds=3, WRITE=requests(5))
    assert (store.health, store.in_flight) == ("stalled", 2)


def test_a_server_that_answers_everything_but_io_is_stalled(nas):
    queue(nas, 1)
    healths = [
        after(nas, (n + 6, n + 5), WRITE=requests(5), STATFS=requests(n)).health
        for n in range(1, 8)
    ]
    assert healths == [None, *["ok"] * 4, "stalled", "stalled"]


def test_many_mounts_are_read_less_often_and_keep_their_rates(nas):
    names = [f"nas:/pvc{n}" for n in range(600)]
    nas.mount(*(f"0:{n} /mnt/{n} nfs4 {name} rw" for n, name in enumerate(names)))
    for count in range(1, 7):
        line = requests(count * 10)
        blocks = (mountstats(name, f"/mnt/{n}", WRITE=line) for n, name in enumerate(names))
        nas.write("proc/mountstats", "".join(blocks))
        stores = nas.step()
    assert {store.ios_per_s for store in stores.values()} == {10}
    assert len({each.sources["nfs"].time_ns for each in nas.samples}) == 2
