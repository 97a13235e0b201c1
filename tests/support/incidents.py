"""Real incidents, and healthy hosts as controls.

Each case is a generator: it sets up a healthy host, yields, and then starts the incident.
"""

import os
import random
import signal
from typing import NamedTuple

from tests.support import devices, guests
from tests.support.cgroups import Cgroup
from tests.support.core import Lab, run, wait_for

FLOOD = "00:00:00:00:00:00"


class Expected(NamedTuple):
    kind: str | None = None
    victim: str | None = None
    culprit: str | None = None


class Stage(Lab):
    """With a seed, the host and the loads differ from those on which the rules were tuned."""

    def __init__(self, seed=None):
        super().__init__()
        self._random = None if seed is None else random.Random(seed)

    def vary(self, number):
        return round(number * self._random.uniform(0.7, 1.8)) if self._random else number

    def size(self):
        return ("-smp", self._random.choice((2, 4, 8))) if self._random else ()

    def add_bystanders(self):
        for number in range(self._random.randint(8, 24) if self._random else 0):
            guests.rom_guest(self, f"tenant-{number}", "idle", *self.size())


CASES = {}


def case(*expected):
    def register(stage):
        CASES[stage.__name__.replace("_", "-")] = stage, Expected(*expected)
        return stage

    return register


def pinned():
    return "taskset", "--cpu-list", max(os.sched_getaffinity(0))


def worker(lab, name, io="read", hz=19, sectors=8, onto=None, **options):
    hz = hz and max(lab.vary(hz), 19)  # The lowest rate of the guest's timer.
    image = guests.boot_disk(lab, io, sectors, hz, onto=onto)
    return guests.disk_guest(lab, name, image, *lab.size(), **options)


def looping_guest(lab, name, mode, *arguments, **options):
    return guests.rom_guest(lab, name, mode, *arguments, *lab.size(), **options)


def second_disk_reader(lab, name, device, sectors=8, hz=None, options=""):
    """The guest starts paused."""
    boot = guests.boot_disk(lab, "read", sectors, hz, second_disk=True)
    disk = f"file={device.path},format=raw,if=virtio,cache=none,file.locking=off{options}"
    guest = guests.disk_guest(lab, name, boot, "-drive", disk)
    guest.qmp("stop")
    return guest


def throttle(guest, **limits):
    unlimited = dict.fromkeys(("bps", "bps_rd", "bps_wr", "iops", "iops_rd", "iops_wr"), 0)
    guest.qmp("block_set_io_throttle", device="virtio0", **unlimited | limits)


@case("disk-neighbour", "db-1", "backup-3")
def a_vm_saturates_a_store(lab, network):
    store = devices.limited_device(lab, bytes_per_s=lab.vary(900_000))
    worker(lab, "db-1", "write", onto=store.path)
    backup = second_disk_reader(lab, "backup-3", store, 127)
    yield
    backup.qmp("cont")


@case("disk-neighbour", "ledger", "fio")
def a_process_saturates_a_store(lab, network):
    store = devices.limited_device(lab, iops=lab.vary(400))
    worker(lab, "ledger", hz=40, onto=store.path)
    yield
    devices.start_fio(lab, store, f"--iodepth={lab.vary(24)}")


@case("disk-saturated", "warehouse", None)
def a_vm_outgrows_its_store(lab, network):
    guest = second_disk_reader(lab, "warehouse", devices.limited_device(lab, iops=lab.vary(20)))
    yield
    guest.qmp("cont")


@case("disk-stalled", "mail", None)
def a_device_hangs(lab, network):
    store = devices.limited_device(lab)
    worker(lab, "mail", onto=store.path)
    lab.callback(store.daemon.send_signal, signal.SIGCONT)
    yield
    store.daemon.send_signal(signal.SIGSTOP)


@case("disk-stalled", "wiki", None)
def a_filesystem_is_frozen(lab, network):
    point = devices.filesystem(lab, 256 << 20)
    run("cp", guests.boot_disk(lab, "write", hz=19), point / "wiki.img")
    guests.disk_guest(lab, "wiki", point / "wiki.img")
    yield
    lab.enter_context(devices.frozen(point))


@case("disk-throttled", "search", None)
def a_qemu_limit_holds_a_vm(lab, network):
    guest = worker(lab, "search", hz=100)
    yield
    throttle(guest, iops=lab.vary(30))


@case("disk-throttled", "queue-2", None)
def a_cgroup_limit_holds_a_vm(lab, network):
    cgroup, store = Cgroup(lab, "blkio"), devices.limited_device(lab)
    worker(lab, "queue-2", hz=100, onto=store.path, prefix=cgroup.prefix)
    yield
    cgroup.limit_reads(store, lab.vary(20))


def thin_writer(lab, name, size_bytes):
    point = devices.filesystem(lab, size_bytes)
    run("cp", "--sparse=always", guests.boot_disk(lab, "write", 64, hz=30), point / "thin.img")
    guest = guests.disk_guest(lab, name, point / "thin.img")
    guest.qmp("stop")
    return guest, point


@case("io-error", "logs", None)
def a_full_store_pauses_a_vm(lab, network):
    guest, point = thin_writer(lab, "logs", lab.vary(32) << 20)
    yield
    found = os.statvfs(point)
    run("fallocate", "-l", found.f_bavail * found.f_frsize - 65536, point / "filler")
    guest.qmp("cont")


@case("disk-filling", "uploads", "uploads")
def a_store_fills_up(lab, network):
    guest, _ = thin_writer(lab, "uploads", lab.vary(48) << 20)
    yield
    guest.qmp("cont")


@case("unsafe-cache", "scratch", None)
def a_vm_ignores_flushes(lab, network):
    yield
    worker(lab, "scratch", drive="cache=unsafe")


@case("cpu-bound", "vault", "qemu-storage-da")
def encryption_takes_a_core(lab, network):
    store = devices.encrypted_device(lab)
    worker(lab, "vault", hz=100, onto=store.path)
    yield
    devices.start_fio(lab, store, f"--bs={lab.vary(128) * 4}k", "--iodepth=2")


@case("lock-bound", "builder", "fio")
def writers_contend_for_a_file(lab, network):
    image = guests.boot_disk(lab, "write", hz=40)
    run("truncate", "--size=256M", image)
    first, *_, last = sorted(os.sched_getaffinity(0))
    apart = ("nice", "-n", "-15", "taskset", "--cpu-list", first)  # Only the lock delays it.
    guests.disk_guest(lab, "builder", image, drive="cache=writeback", prefix=apart)
    yield
    options = (
        "--direct=0",
        "--ioengine=psync",
        "--rw=write",
        "--bs=8m",
        "--offset=128m",
        "--size=64m",
        f"--cpus_allowed={last}",
    )
    devices.start_fio(
        lab, devices.Device(image), *options, f"--numjobs={lab.vary(8)}", "--invalidate=0"
    )


@case("cpu-starved", "api", "miner")
def vms_overcommit_a_cpu(lab, network):
    looping_guest(lab, "api", "spin", prefix=pinned())
    miner = looping_guest(lab, "miner", "spin", prefix=("nice", "-n", "-5", *pinned()))
    miner.qmp("stop")
    yield
    miner.qmp("cont")


@case("cpu-starved", "render", "sha256sum")
def a_process_takes_a_cpu(lab, network):
    looping_guest(lab, "render", "spin", prefix=pinned())
    yield
    for _ in range(lab.vary(2)):
        lab.spawn(*pinned(), "sha256sum", "/dev/zero")


@case("cpu-quota", "batch", None)
def a_quota_holds_a_vm(lab, network):
    cgroup = Cgroup(lab, "cpu")
    looping_guest(lab, "batch", "spin", prefix=cgroup.prefix)
    yield
    cgroup.limit_cpu(lab.vary(30))


@case("iothread-starved", "files", "sha256sum")
def a_main_loop_is_starved(lab, network):
    first, *_, last = sorted(os.sched_getaffinity(0))
    guest = worker(lab, "files", hz=100, prefix=("taskset", "--cpu-list", first))
    os.sched_setaffinity(guest.pid, {last})
    os.sched_setscheduler(guest.pid, os.SCHED_BATCH, os.sched_param(0))
    yield
    for _ in range(lab.vary(3)):
        lab.spawn(*pinned(), "sha256sum", "/dev/zero")


@case("iothread-starved", "archive", None)
def a_main_loop_is_saturated(lab, network):
    """QEMU decrypts each request several times, once for each copy in a quorum."""
    image, copies = devices.luks_image(lab), range(lab.vary(32))
    layers = [*devices.LUKS_KEY]
    for copy in copies:
        file = f"file.driver=file,file.filename={image}"
        layers += ["-blockdev", f"luks,node-name=copy{copy},key-secret=key,read-only=on,{file}"]
    children = ",".join(f"children.{copy}=copy{copy}" for copy in copies)
    disk = f"driver=quorum,vote-threshold=1,{children},if=virtio,read-only=on"
    boot = guests.boot_disk(lab, "read", 127, second_disk=True)
    guest = guests.disk_guest(lab, "archive", boot, *layers, "-drive", disk)
    guest.qmp("stop")
    yield
    guest.qmp("cont")


@case("exit-storm", "legacy", "legacy")
def a_guest_hammers_a_port(lab, network):
    guest = looping_guest(lab, "legacy", "pio")
    guest.qmp("stop")
    yield
    guest.qmp("cont")


@case("swapping", "cache", None)
def a_guests_memory_is_reclaimed(lab, network):
    cgroup, file = Cgroup(lab, "memory"), lab.path(".ram")
    run("dd", "if=/dev/zero", f"of={file}", "bs=1M", "count=256", "oflag=direct")
    backend = f"memory-backend-file,id=ram,size=256M,mem-path={file},share=on"
    memory = ("-m", "256", "-object", backend, "-machine", "memory-backend=ram")
    looping_guest(lab, "cache", "roam", *memory, prefix=cgroup.prefix)
    yield
    cgroup.limit_memory((256 - lab.vary(100)) << 20)


@case("unresponsive", "dns", None)
def a_qemu_is_stopped(lab, network):
    guest = worker(lab, "dns")
    yield
    guest.process.send_signal(signal.SIGSTOP)


@case("migration-stuck", "redis", None)
def a_migration_does_not_converge(lab, network):
    path, rom = lab.path(".migration"), guests.rom(lab, "dirty")
    source = guests.start_guest(lab, "redis", "-bios", rom)
    guests.start_guest(lab, "redis-next", "-bios", rom, "-incoming", f"unix:{path}", wait=False)
    wait_for(path.exists, "the target")
    source.qmp(
        "migrate-set-parameters", **{"max-bandwidth": lab.vary(1 << 20), "downtime-limit": 10}
    )
    yield
    source.qmp("migrate", uri=f"unix:{path}")


@case("net-drops", "proxy", None)
def a_guest_takes_no_packets(lab, network):
    host = network.near
    host.ip("tuntap add tap0 mode tap", "link set tap0 master br0 txqueuelen 50 up")
    nic = (
        "-netdev",
        "tap,id=n,ifname=tap0,script=no,downscript=no",
        "-device",
        "virtio-net,netdev=n",
    )
    guests.rom_guest(lab, "proxy", "idle", *nic, prefix=host.prefix)
    yield
    host.talker("crawler", "tap1", "52:54:00:00:00:07", hz=lab.vary(300))


@case("mac-flapping", "web-1", None)
def two_guests_share_a_mac(lab, network):
    network.near.talker("web-1", "tap0", "52:54:00:00:00:01", hz=19)
    yield
    network.far.talker("web-clone", "tap0", "52:54:00:00:00:01", hz=19)


@case("fdb-missing", "app", None)
def a_vxlan_has_nowhere_to_flood(lab, network):
    network.near.talker("app", "tap0", "52:54:00:00:00:01", hz=19)
    yield
    network.near.bridge(f"fdb del {FLOOD} dev vxlan100")


@case("mtu", "stream", None)
def the_underlay_is_too_small(lab, network):
    network.near.talker("stream", "tap0", "52:54:00:00:00:01", hz=19)
    yield
    network.near.ip("link set eth0 mtu 1500")


@case()
def idle_guests(lab, network):
    for number in range(4):
        guests.rom_guest(lab, f"idle-{number}")
    yield


@case()
def a_guest_computes(lab, network):
    worker(lab, "bystander")
    yield
    looping_guest(lab, "solver", "spin")


@case()
def a_guest_reads_flat_out(lab, network):
    worker(lab, "bystander")
    yield
    worker(lab, "scanner", hz=None, sectors=64)


@case()
def a_process_saturates_another_store(lab, network):
    store = devices.limited_device(lab, iops=lab.vary(200))
    worker(lab, "bystander", "write")
    yield
    devices.start_fio(lab, store, "--iodepth=16")


@case()
def a_guest_stays_within_its_limits(lab, network):
    cgroup = Cgroup(lab, "cpu")
    guest = worker(lab, "modest", hz=19, prefix=cgroup.prefix)
    yield
    cgroup.limit_cpu(80)
    throttle(guest, iops=100)


@case()
def a_guest_moves_to_another_host(lab, network):
    here = network.near.talker("mover", "tap0", "52:54:00:00:00:01")
    network.near.talker("peer", "tap1", "52:54:00:00:00:02")
    yield
    here.qmp("stop")
    network.far.talker("mover-there", "tap0", "52:54:00:00:00:01")


@case()
def writers_have_a_file_each(lab, network):
    worker(lab, "bystander", drive="cache=writeback")
    yield
    options = (
        "--direct=0",
        "--ioengine=psync",
        "--rw=write",
        "--bs=1m",
        "--size=16m",
        "--rate=20m",
    )
    for _ in range(4):
        devices.start_fio(lab, devices.Device(lab.path(".data")), *options)
