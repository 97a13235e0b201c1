"""Which open files are a VM's images, and which of them each disk has."""

import os

import pytest

from vmtop.collectors.monitors.qmp.open_images import Disk, OpenImages
from vmtop.collectors.vms import paths
from vmtop.collectors.vms.facts import Devices, MonitorFacts, ReportedNic
from vmtop.model.storage.images import find_image
from vmtop.sample.vms import Drive, Image, Vm

READ, WRITE = os.O_RDONLY | os.O_CLOEXEC, os.O_RDWR | os.O_CLOEXEC
LOCK = "lock:\t1: OFDLCK ADVISORY  READ -1 08:01:12 100 101\n"
MOUNTS = {
    "/": "8:1 / / rw - ext4 /dev/sda1",
    "/dev": "0:5 / /dev rw - devtmpfs udev",
    "/data": "8:17 / /data rw - xfs /dev/sdb1",
    "/nfs": "0:41 / /nfs rw - nfs4 filer:/x",
    "/huge": "0:42 / /huge rw - hugetlbfs none",
}
MONITOR = ("-chardev", "socket,id=charmonitor,fd=28,server=on,wait=off")


class Qemu:
    """A made-up process whose fdinfo is as complete as the kernel's."""

    def __init__(self, host, monkeypatch, line, name="db"):
        self.host, self._monkeypatch, self._fds = host, monkeypatch, {}
        host.qemu(10, name, *line.split())
        for fd in (9, 10, 11):
            host.write(f"proc/10/fdinfo/{fd}", f"flags:\t{WRITE:o}\n")
        lines = (f"{number} 0 {mount} rw" for number, mount in enumerate(MOUNTS.values(), 1))
        host.write("proc/10/mountinfo", "\n".join(lines))

    def open(self, path, flags=WRITE, locked=True, more=""):
        fd = self._fds[path] = max(self._fds.values(), default=19) + 1
        (self.host.root / f"proc/10/fd/{fd}").symlink_to(path)
        top = f"/{path.split('/')[1]}"
        mount = list(MOUNTS).index(top if top in MOUNTS else "/") + 1
        info = f"flags:\t{flags:o}\nmnt_id:\t{mount}\n{LOCK * locked}{more}"
        self.host.write(f"proc/10/fdinfo/{fd}", info)
        return fd

    def device(self, name, number):
        self.host.write(f"sys/class/block/{name}/dev", number)
        self.open(f"/dev/{name}")

    def link(self, path, target, root="."):
        (link := self.host.root / root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target)

    def guest(self, reported=None):
        tick = self.host.finder(self._monkeypatch)
        (guest,) = tick().values()
        if reported:
            facts = MonitorFacts(images_generation=1, devices=reported)
            table = tick.guests.libvirt if guest.config.libvirt else tick.guests.qmp
            table.claim().publish(guest.key, facts)
            (guest,) = tick().values()
        return guest

    def paths(self, reported=None):
        vm = self.guest(reported).vm
        return [vm.open_path(drive.file) for drive in vm.drives.values()]


@pytest.fixture
def qemu(host, monkeypatch):
    return lambda *files, more="", **options: Qemu(
        host,
        monkeypatch,
        " ".join([*(f"-drive file={f},if=virtio" for f in files), more]),
        **options,
    )


def test_each_link_in_dev_leads_to_its_own_device(qemu):
    links = {
        "/dev/pve/vm-100-disk-0": ("../dm-91", "253:91"),
        "/dev/zvol/tank/vm-100-disk-0": ("../../zd916", "230:916"),
        "/dev/rbd/pool/vm-100-disk-0": ("/dev/rbd93", "252:48"),
        "/dev/disk/by-id/wwn-0x5000": ("../../sdzz", "65:160"),
    }
    vm = qemu(*links)
    for link, (target, number) in links.items():
        vm.link(link, target)
        vm.device(os.path.basename(target), number)
    found = vm.guest().vm
    assert [find_image(found, link).device for link in links] == [n for _, n in links.values()]
    assert len(found.images) == 4


def test_links_are_those_of_the_vms_own_mount_namespace(qemu, host):
    vm = qemu("/dev/vg/a", "/dev/vg/b")
    (host.root / "proc/10/root").symlink_to(host.root / "private")
    for name, own, hosts in (("a", "dm-91", "dm-92"), ("b", "dm-92", "dm-91")):
        vm.link(f"/dev/vg/{name}", f"/dev/{own}", "private")
        vm.link(f"/dev/vg/{name}", f"/dev/{hosts}")
        vm.device(own, f"253:{own[3:]}")
    assert vm.paths() == ["/dev/dm-91", "/dev/dm-92"]


def test_without_dev_the_mapper_names_tell(qemu, host):
    vm = qemu("/dev/my-vg/vm-1-disk-0", "/dev/mapper/mpatha")
    for device, name in (("dm-91", "my--vg-vm--1--disk--0"), ("dm-92", "mpatha")):
        vm.device(device, f"253:{device[3:]}")
        host.write(f"sys/block/{device}/dm/name", name)
    assert vm.paths() == ["/dev/dm-91", "/dev/dm-92"]


def test_files_of_one_name_are_told_apart_through_linked_directories(qemu):
    vm = qemu("/var/fast/disk.img", "/var/slow/disk.img")
    vm.link("/var/fast", "../data/vms")
    vm.link("/var/slow", "/nfs/vms")
    vm.open("/nfs/vms/disk.img"), vm.open("/data/vms/disk.img")
    assert vm.paths() == ["/data/vms/disk.img", "/nfs/vms/disk.img"]


def test_no_link_is_read_in_a_store(qemu, monkeypatch):
    asked, read_link = [], paths.read_link
    monkeypatch.setattr(paths, "read_link", lambda path: asked.append(path) or read_link(path))
    vm = qemu("/nfs/current/a/disk.img", "/data/current/b/disk.img", "/nfs/link")
    for path in ("/nfs/v2/a/disk.img", "/data/v2/b/disk.img", "/nfs/target.img"):
        vm.open(path)
    vm.open("/nfs/base/a/disk.img", READ)
    assert vm.paths() == ["/nfs/v2/a/disk.img", "/data/v2/b/disk.img", "/nfs/target.img"]
    assert asked
    assert not [path for path in asked if "/nfs" in path or "/data" in path]


def test_two_links_in_a_store_are_not_guessed(qemu):
    vm = qemu("/nfs/one", "/nfs/two")
    vm.open("/nfs/a.img"), vm.open("/data/b.img")
    assert vm.paths() == [None, None]
    assert vm.guest().vm.devices == ("8:17",)


def test_a_loop_of_links_and_a_deleted_image(qemu):
    vm = qemu("/loop/a.img", "/data/gone.img")
    vm.link("/loop", "loop")
    vm.open("/data/gone.img (deleted)")
    assert vm.paths() == [None, "/data/gone.img (deleted)"]


def test_an_unplugged_device_is_left_although_its_link_remains(qemu, host):
    vm = qemu("/dev/vg/a")
    vm.link("/dev/vg/a", "../dm-91")
    host.write("sys/class/block/dm-91/dev", "253:91")
    assert vm.guest().vm.devices == ()


def test_fds_and_fdsets_lead_to_their_files(qemu):
    vm = qemu("/dev/fd/20", "/dev/fdset/1", "/dev/fdset/2")
    fds = [vm.open(f"/data/{name}.img") for name in "abc"]
    assert vm.paths() == ["/data/a.img", None, None]
    fdsets = (("/dev/fdset/1", str(fds[2])), ("/dev/fdset/2", str(fds[1])))
    assert vm.paths(Devices(fdsets=fdsets)) == ["/data/a.img", "/data/c.img", "/data/b.img"]


def test_a_disk_that_libvirt_attached_later_is_followed_through_its_link(qemu):
    vm = qemu("/data/a.img", more=" ".join(MONITOR))
    vm.open("/data/a.img")
    for name, device in (("x", "dm-91"), ("y", "dm-92")):
        vm.link(f"/dev/vg/{name}", f"../{device}")
        vm.device(device, f"253:{device[3:]}")
    found = vm.guest(Devices(("/data/a.img", "/dev/vg/x", "/dev/vg/y"))).vm
    assert found.open_as == {"/dev/vg/x": "/dev/dm-91", "/dev/vg/y": "/dev/dm-92"}


@pytest.mark.parametrize("locks", [True, False])
def test_flash_and_stray_files_put_a_vm_on_no_device(qemu, locks):
    vm = qemu(
        "/nfs/disk.img",
        more="-drive if=pflash,file=/dev/pve/vm-1-efi -drive if=pflash,file=/data/code.bin"
        " -object memory-backend-file,id=m,mem-path=/data/ram,size=1G"
        " -virtfs local,path=/data/share,mount_tag=t,security_model=none",
    )
    vm.open("/nfs/disk.img", locked=locks), vm.open("/nfs/base.img", READ, locks)
    vm.link("/dev/pve/vm-1-efi", "../dm-91")
    vm.device("dm-91", "253:91"), vm.open("/data/code.bin", READ)
    strays = {
        "/data/ram": WRITE,
        "/huge/qemu_back_mem.pc.ram.x (deleted)": WRITE,
        "/data/serial": WRITE | os.O_APPEND,
        "/data/console": os.O_WRONLY | os.O_CLOEXEC,
        "/data/db.pid": WRITE,
        "/data/metrics": WRITE | os.O_NONBLOCK,
        "/data/tpm2-00.permall": WRITE,
        "/data/inherited.img": os.O_RDWR,
        "/data/share": READ | os.O_DIRECTORY,
        "/data/share/guests-own.img": WRITE,
        "/var/lib/sss/mc/passwd": READ,
    } | ({"/data/anything": WRITE} if locks else {})
    for path, flags in strays.items():
        vm.open(path, flags, locked=False)
    found = vm.guest().vm
    assert (sorted(found.images), found.devices) == (["/nfs/base.img", "/nfs/disk.img"], ())


def test_a_vmm_that_sets_no_cloexec_keeps_its_images(qemu, host):
    vm = qemu()
    host.write("proc/10/fdinfo/9", "flags:\t02\n")
    vm.open("/data/disk.img", os.O_RDWR, locked=False)
    assert vm.guest().vm.devices == ("8:17",)


def test_disks_that_a_pods_libvirt_attaches_and_detaches_are_followed(qemu):
    kubevirt = f"{' '.join(MONITOR)} -pidfile /var/run/kubevirt/pid"
    vm = qemu("/data/root/disk.img", "/old/disk.img", more=kubevirt, name="guest=ns_db")
    for path in ("/data/root/disk.img", "/nfs/a/new.img", "/nfs/b/new.img"):
        vm.open(path, WRITE | os.O_DIRECT)
    found = vm.guest().vm
    assert {name: drive.file for name, drive in found.drives.items()} == {
        "virtio0": "/data/root/disk.img",
        "/nfs/a/new.img": "/nfs/a/new.img",
        "/nfs/b/new.img": "/nfs/b/new.img",
    }
    assert found.buffered_images == ()


def test_an_older_recording_is_matched_by_the_ends_of_its_paths():
    images = {"/x/a/disk.img": Image("8:1"), "/x/b/disk.img": Image("8:2")}
    vm = Vm(1, "db", images=images)
    assert [find_image(vm, file) for file in ("b/disk.img", "disk.img")] == [Image("8:2"), None]


def files_of(tracker, vm, disks, has_jobs=False):
    """`disks` has each disk's configured file and its node. A node named `old` is the first."""
    known = {
        name: Disk(Drive(file), f"{name}-{node}", True, bool(file) and node != "old")
        for name, (file, node) in disks.items()
    }
    drives = tracker.current_drives(vm.guest(), known, has_jobs)
    return [drive.file for drive in drives.values()]


def test_disks_that_are_plugged_in_one_by_one_keep_their_images(qemu):
    vm, tracker, disks = qemu("/data/a.img"), OpenImages(), {"a": ("/data/a.img", "old")}
    vm.open("/data/a.img")
    expected = ["/data/a.img"]
    for name, flags in (("b", WRITE), ("c", WRITE), ("iso", READ)):
        assert files_of(tracker, vm, disks) == expected
        vm.open(f"/nfs/{name}", flags)
        disks[name] = None, "new"
        expected.append(f"/nfs/{name}")
    assert files_of(tracker, vm, disks) == expected
    assert files_of(OpenImages(), vm, disks) == ["/data/a.img", None, None, None]


def test_a_mirrors_target_becomes_the_image_only_when_the_disk_moves(qemu):
    vm, tracker = qemu("/data/a.img"), OpenImages()
    vm.open("/data/a.img")
    disks = {"a": ("/data/a.img", "old")}
    assert files_of(tracker, vm, disks) == ["/data/a.img"]
    vm.open("/nfs/a.img")
    assert files_of(tracker, vm, disks, has_jobs=True) == ["/data/a.img"]
    assert files_of(tracker, vm, {"a": ("/data/a.img", "new")}) == ["/nfs/a.img"]


def nic(number, handle):
    return f"-netdev tap,id=net{number},{handle} -device e1000,netdev=net{number},mac={mac(number)}"


def mac(number):
    return f"52:54:00:00:00:0{number}"


@pytest.mark.parametrize(
    ("taps", "reported", "expected"),
    [
        # The new tap has the fd of the NIC that was unplugged.
        (["vnet0", "vnet7"], [(0, "vnet0", None), (7, "vnet7", None)], [0, 7]),
        (["a", "b"], [(0, None, "net0"), (7, None, "x")], [0, 7]),
        (["a", "b", "c"], [(0, None, "net0"), (7, None, "x"), (8, None, "y")], [0, None, None]),
        (["tap1i5", "tap1i4"], [(7, None, "net4"), (8, None, "net5")], [8, 7]),
    ],
)  # fmt: skip
def test_a_plugged_nic_gets_its_own_mac_or_none(qemu, taps, reported, expected):
    vm = qemu(more=f"{nic(0, 'fd=20')} {nic(1, 'fd=21')}")
    for tap in taps:
        vm.open("/dev/net/tun", locked=False, more=f"iff:\t{tap}\n")
    nics = tuple(ReportedNic(mac(number), tap, netdev) for number, tap, netdev in reported)
    found = vm.guest(Devices(nics=nics)).vm
    assert [found.nics[tap].mac for tap in taps] == [n if n is None else mac(n) for n in expected]
    assert found.macs == tuple(each.mac for each in nics)
