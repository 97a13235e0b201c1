"""What is done to a real guest shows in `vmtop dump` and on the dashboard."""

import os
import socket

import pytest

from tests.support import devices, guests, overlay
from tests.support.cgroups import Cgroup
from tests.support.core import run, wait_for
from tests.support.needs import need
from tests.support.watch import DumpAndDashboard, Watch

MODES = ("none", "writeback", "writethrough", "directsync", "unsafe")
BLOCKING = ("--blocking-queries",)


def idle_with(lab, name, *arguments, **options):
    return guests.rom_guest(lab, name, "idle", *arguments, **options)


def test_all_five_cache_modes_and_a_guest_that_switches_its_cache_off(lab):
    drives = [
        f"file={guests.boot_disk(lab)},format=raw,if=virtio,id={m}-d,cache={m}" for m in MODES
    ]
    idle_with(lab, "five", *(word for drive in drives for word in ("-drive", drive)))
    guests.disk_guest(lab, "bios", guests.boot_disk(lab, "read", hz=19))  # SeaBIOS does that.
    both = DumpAndDashboard(lab, "storage", options=BLOCKING)

    def named(frame):
        for mode in MODES:
            row = frame.row("vm_storage", name=f"{mode}-d")
            assert (row["cache_mode"], row["effective_cache_mode"]) == (mode, mode)
        assert "loses data" in frame.row("vm_storage", name="unsafe-d")["safety"]
        return frame.row(
            "vm_storage", vm="bios", cache_mode="none", effective_cache_mode="directsync"
        )

    rows = (rf"five +{mode}-d .* {mode} +{mode}" for mode in MODES)
    both.until(named, *rows, "none, switched to directsync: every write is flushed")


@pytest.mark.slow
def test_the_chain_to_the_device_and_both_kinds_of_snapshot(lab):
    point, base = devices.filesystem(lab), guests.boot_disk(lab)
    image, top = point / "db.qcow2", point / "after.qcow2"
    run("cp", guests.qcow2(lab, base), image)
    guest = idle_with(
        lab, "db", "-object", "iothread,id=io1",
        "-drive", f"file={image},if=none,id=d,aio=native,cache=none",
        "-device", "virtio-blk-pci,drive=d,iothread=io1,num-queues=3",
    )  # fmt: skip
    both = DumpAndDashboard(lab, "storage", options=BLOCKING)
    frame = both.until(
        lambda f: f.row("vm_storage")["free_bytes"],
        "ext4 at .* on loop",
        "io1, aio native, queues 3",
    )
    row, found = frame.row("vm_storage"), os.statvfs(point)
    assert (row["format"], row["backing"], row["size_bytes"]) == ("qcow2", str(base), 64 << 20)
    assert (row["mount"], row["free_bytes"]) == (str(point), found.f_bavail * found.f_frsize)
    guest.qmp("blockdev-snapshot-internal-sync", device="d", name="monday")
    both.until(lambda frame: frame.row("vm_storage", snapshots="monday"), "Snapshots +monday")
    guest.qmp("blockdev-snapshot-sync", **{"device": "d", "snapshot-file": str(top)})
    both.until(
        lambda frame: frame.row(
            "vm_storage", file=str(top), backing=f"{image} < {base}", filesystem="ext4"
        ),
        r"Backing +\S+/db.qcow2 < ",
    )
    both.logs("db got snapshot monday of d", "db got an external snapshot: d now writes to")


def test_images_and_their_sizes_are_known_without_asking_qemu(lab):
    raw, linked, device = lab.path(".img"), guests.boot_disk(lab), devices.limited_device(lab)
    raw.write_bytes(b"x" * (1 << 20))
    os.truncate(raw, 64 << 20)
    (link := lab.path("-link")).symlink_to(linked)
    files = {"file": raw, "link": link, "device": device.path}
    drives = (f"file={file},format=raw,if=virtio,id={name}" for name, file in files.items())
    guest = idle_with(lab, "db", *(word for drive in drives for word in ("-drive", drive)))
    watch = Watch(lab, "--trace-budget", "0")
    frame = watch.until(lambda f: f.row("vm_storage", name="file", backing_depth=0)["size_bytes"])
    row = frame.row("vm_storage", name="file")
    assert (row["size_bytes"], row["allocated_bytes"]) == (64 << 20, 1 << 20)
    assert (row["effective_cache_mode"], row["snapshot_count"]) == (None, None)
    assert frame.row("vm_storage", name="device")["size_bytes"] == devices.SIZE_BYTES
    assert frame.row("vm_storage", name="link", file=str(link))["size_bytes"] == 64 << 20
    top = str(lab.path(".qcow2"))
    guest.qmp("blockdev-snapshot-sync", **{"device": "file", "snapshot-file": top})
    watch.until(lambda frame: frame.row("vm_storage", name="file", file=top, size_bytes=None))


def test_a_snapshot_is_followed_without_asking_qemu(lab):
    top = lab.path(".qcow2")
    guest = idle_with(lab, "db", "-drive", f"file={guests.qcow2(lab)},if=virtio,id=d")
    early = Watch(lab, "--trace-budget", "0")
    early.until(lambda frame: frame.row("vm_storage", backing_depth=0))
    guest.qmp("blockdev-snapshot-sync", **{"device": "d", "snapshot-file": str(top)})
    early.until(lambda frame: frame.row("events", text=f"db disk d is now {top}"))
    for watch in (early, Watch(lab, "--trace-budget", "0")):
        watch.until(lambda frame: frame.row("vm_storage", file=str(top), backing_depth=None))


def test_a_mirror_to_nbd(lab):
    need("qemu-nbd")
    image, target, path = lab.path(".img"), guests.qcow2(lab), lab.path(".nbd")
    image.write_bytes(os.urandom(1 << 20) * 64)
    lab.spawn("qemu-nbd", "--socket", path, "--persistent", target)
    wait_for(path.exists, "the NBD server")
    guest = idle_with(lab, "db", "-drive", f"file={image},format=raw,if=virtio,id=d")
    both = DumpAndDashboard(lab, "jobs")
    copy = {
        "device": "d",
        "target": f"nbd+unix://?socket={path}",
        "sync": "full",
        "mode": "existing",
    }
    guest.qmp("drive-mirror", **copy, format="raw", speed=1 << 20, **{"buf-size": 65536})

    def paced(frame):
        job = frame.row("jobs", vm="db", kind="mirror", disk="d", status="running", converges=True)
        assert job["bytes_per_s"] == pytest.approx(1 << 20, rel=0.3)
        return job["eta_s"] == pytest.approx(64 * (1 - job["done_pct"] / 100), rel=0.4)

    both.until(paced, r"db +mirror +d +running .*s +yes", r"db mirror +■.* left")
    guest.qmp("block-job-set-speed", device="d", speed=0)
    both.until(lambda frame: frame.row("jobs", status="ready")["done_pct"] == 100, "ready +100")
    guest.qmp("block-job-complete", device="d")
    both.logs(
        "db mirror of d: running", "db mirror of d: ended", "db disk d is now on another image"
    )


def test_a_live_migration_that_does_not_converge_until_it_may_go_faster(lab):
    need("kvm")  # Under TCG this guest does not hold a migration back.
    path, rom = lab.path(".migration"), guests.rom(lab, "dirty")
    source = guests.start_guest(lab, "db", "-bios", rom)
    guests.start_guest(lab, "db-there", "-bios", rom, "-incoming", f"unix:{path}", wait=False)
    wait_for(path.exists, "the target")
    both = DumpAndDashboard(lab, "jobs")
    both.until(lambda frame: frame.vm("db-there")["state_reason"] == "migrating here")
    source.qmp("migrate-set-parameters", **{"max-bandwidth": 1 << 20, "downtime-limit": 10})
    source.qmp("migrate", uri=f"unix:{path}")
    frame = both.until(
        lambda frame: frame.row("jobs", vm="db", status="active", converges=False, eta_s=None),
        r"db +migration .*active .* no ",
    )
    assert (frame.vm("db")["state"], frame.vm("db")["state_reason"]) == ("running", "migrating")
    source.qmp("migrate-set-parameters", **{"max-bandwidth": 1 << 30, "downtime-limit": 1000})
    both.until(lambda frame: frame.vm("db-there")["state"] == "running", "migration .*completed")
    both.logs("db migration: completed", "db went from running to postmigrate: migrated away")


@pytest.mark.parametrize("name", ["db", "db,debug-threads=on"])
@pytest.mark.slow
def test_a_vcpu_and_a_disk_are_plugged_in(lab, name):
    guest = idle_with(lab, name, "-smp", "1,maxcpus=4")
    both = DumpAndDashboard(lab, "setup")
    both.until(
        lambda frame: frame.row("vm_setup", vcpus=1, max_vcpus=4) and frame["vcpus"], "db +1 +4 "
    )
    slot = guest.qmp("query-hotpluggable-cpus")[0]
    guest.qmp("device_add", driver=slot["type"], id="cpu", **slot["props"])
    both.until(lambda frame: frame.row("vm_setup", vcpus=2, max_vcpus=4), "db +2 +4 ")
    image = guests.boot_disk(lab)
    guest.qmp("blockdev-add", driver="file", filename=str(image), **{"node-name": "n"})
    guest.qmp("device_add", driver="virtio-blk-pci", id="data", drive="n")
    both.until(lambda frame: frame.row("vm_storage", name="data", file=str(image)))
    both.logs("db went from 1 to 2 vCPUs", "db got disk data")


def test_a_pause_on_a_full_disk(lab):
    point = devices.filesystem(lab, 8 << 20)
    run(
        "cp", "--sparse=always", guests.boot_disk(lab, "write", sectors=64, hz=40), point / "db.img"
    )
    guest = guests.disk_guest(lab, "db", point / "db.img", "-S", wait=False)
    wait_for(guest.socket.exists, "the socket")
    both = DumpAndDashboard(lab, "vms")
    guest.qmp("cont")
    frame = both.until(
        lambda f: f.vm("db")["state_reason"] == "no space for virtio0", "io-error +no space for"
    )
    row = frame.row("vm_storage", io_status="nospace")
    assert (row["free_pct"] < 2, row["allocated_bytes"] < row["size_bytes"]) == (True, True)
    both.logs("db went from .* to io-error: .*(no space for virtio0|a full disk)")


def test_displays_shares_the_agent_and_the_balloon(lab):
    host, agent = overlay.Host(lab), lab.path(".agent")
    host.ip("link set lo up")
    idle_with(
        lab, "db", "-vnc", "127.0.0.1:7,websocket=on", "-device", "virtio-balloon",
        "-spice", "port=5930,addr=127.0.0.1,disable-ticketing=on",
        "-virtfs", f"local,path={lab.directory},mount_tag=home,security_model=none",
        "-chardev", f"socket,id=ga,path={agent},server=on,wait=off", "-device", "virtio-serial",
        "-device", "virtserialport,chardev=ga,name=org.qemu.guest_agent.0", prefix=host.prefix,
    )  # fmt: skip
    both = DumpAndDashboard(lab, "setup", host.prefix)
    both.terminal.type("\r")

    def services(frame):
        return {row["kind"]: (row["address"], row["connected"]) for row in frame["vm_services"]}

    expected = {
        "agent": (None, False),
        "9p": (str(lab.directory), None),
        "spice": ("127.0.0.1:5930", False),
    }
    expected |= {"vnc": ("127.0.0.1:5907", False), "websocket": ("127.0.0.1:5707", False)}
    frame = both.until(
        lambda f: services(f) == expected, "9p +home +/", r"agent .* no", "Balloon +leaves 32M"
    )
    assert frame.row("vm_setup")["balloon_bytes"] == 32 << 20
    handshake = (
        r"GET / HTTP/1.1\r\nHost: x\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        r"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n"
    )
    lab.spawn(
        *host.prefix,
        "bash",
        "-c",
        f"exec 3<>/dev/tcp/127.0.0.1/5707; printf '{handshake}' >&3; exec sleep 300",
    )
    both.until(
        lambda frame: services(frame) == expected | {"websocket": ("127.0.0.1:5707", True)},
        r"websocket .*127.0.0.1:5707 +yes +127.0.0.1",
    )


def test_pinning_and_the_limits_of_qemu_and_of_cgroups(lab):
    cpu, blkio, device = Cgroup(lab, "cpu"), Cgroup(lab, "blkio"), devices.limited_device(lab)
    cpu.limit_cpu(20)
    guests.rom_guest(lab, "capped", "spin", prefix=(*cpu.prefix, "taskset", "--cpu-list", "0"))
    image = guests.boot_disk(lab, "read", onto=device.path)
    guests.disk_guest(
        lab, "slow", image, drive="cache=none,throttling.bps-read=10000000", prefix=blkio.prefix
    )
    blkio.limit_reads(device, 30)
    both = DumpAndDashboard(lab, "setup")

    def limited(frame):
        setup = frame.row("vm_setup", vm="capped", quota_pct=20, pinning="all:0")
        assert (setup["throttled_pct"] > 50, setup["remote_memory_pct"] is not None) == (True, True)
        assert frame.row("vm_setup", vm="slow", pinning="none", throttled_pct=0)["thp_bytes"] >= 0
        assert frame.row("io_limits", set_by="qemu", kind="read_bps")["limit"] == 10_000_000
        return frame.row("io_limits", set_by="cgroup", kind="read_iops", limit=30)["used_pct"] > 80

    both.until(limited, r"capped +1 +1 +all:0 +20\.0")
    both.terminal.type("v/slow\r")
    both.until(bool, r"30 read_iops by cgroup, \d+(\.\d)?% used")


def test_another_client_is_never_kept_waiting_for_long(lab):
    guest = guests.disk_guest(lab, "db", guests.boot_disk(lab, "read", hz=40))
    watch = Watch(lab, interval_s=0.1)
    watch.until(lambda frame: frame.vm("db")["ios_per_s"] > 0)

    def greeted():
        with socket.socket(socket.AF_UNIX) as client:
            client.settimeout(30)
            client.connect(str(guest.socket))
            return b"QMP" in client.recv(4096)

    for _ in range(30):  # Even vmtop's shortest interval leaves the socket free between questions.
        watch.next()
        assert greeted()
    watch.until(lambda frame: frame.vm("db")["ios_per_s"] > 0)


def test_fdsets_a_nic_and_memory_that_are_plugged_in(lab):
    host, images = overlay.Host(lab), [guests.boot_disk(lab) for _ in range(3)]
    redirections = " ".join(f"{fd}<>{image}" for fd, image in enumerate(images, 5))
    drive = "file=/dev/fdset/{0},format=raw,if=virtio,auto-read-only=off,id=d{0}"
    guest = idle_with(
        lab, "db", "-m", "32,slots=1,maxmem=1G",
        *(w for fd in (5, 6) for w in ("-add-fd", f"fd={fd},set={fd}", "-drive", drive.format(fd))),
        prefix=(*host.prefix, "sh", "-c", f'exec "$@" {redirections}', "sh"),
    )  # fmt: skip
    guest.qmp("object-add", **{"qom-type": "memory-backend-ram", "id": "m", "size": 128 << 20})
    guest.qmp("device_add", driver="pc-dimm", memdev="m")
    guest.qmp("netdev_add", type="tap", id="n", ifname="late0", script="no", downscript="no")
    guest.qmp("device_add", driver="virtio-net-pci", netdev="n", mac="52:54:00:00:00:08")

    def followed(frame):
        assert frame.row("vms", name="db", memory_bytes=160 << 20, memory_source="qmp")
        assert frame.row("vm_nics", name="late0", mac="52:54:00:00:00:08")
        return [row["size_bytes"] for row in frame.rows("vm_storage", vm="db")] == [64 << 20] * 2

    Watch(lab, "--trace-budget", "0", prefix=host.prefix).until(followed)
