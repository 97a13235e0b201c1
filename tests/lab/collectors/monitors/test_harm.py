"""Guests run on beside vmtop while their storage hangs, and their managers keep their sockets."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.support import devices, guests
from tests.support.core import VMTOP, run, wait_for
from tests.support.libvirt import Libvirt
from tests.support.terminal import Terminal
from tests.support.watch import Watch, reads

SECOND_DISK = """<disk type='file'><driver name='qemu' type='raw'/>
  <source file='{path}'/><target dev='vdb' bus='virtio'/></disk>"""
NAMES = ("managed", "plain")
LONGER_THAN_A_ROUND_OF_DETAILS = 16  # Frames of half a second.


def read_calls(pid):
    return int(re.search(r"syscr: (\d+)", Path(f"/proc/{pid}/io").read_text())[1])


def assert_runs(pid):
    """A guest whose main loop waits completes no request to any disk, and reads nothing."""
    before = read_calls(pid)
    wait_for(lambda: read_calls(pid) > before + 20, f"the guest of process {pid} to run", 15)


def suspends(libvirt, name):
    command = [*libvirt.prefix, "virsh", "-c", "qemu:///system", "suspend", name]
    return subprocess.run(command, capture_output=True, timeout=15).returncode == 0


def dashboard(lab, libvirt):
    return Terminal(lab, *libvirt.prefix, *VMTOP, size=(150, 45))


def test_guests_run_on_through_a_storage_hang_beside_the_dashboard(lab):
    """Each reads a sound disk, and leaves alone its second one, which hangs."""
    stores = [devices.fuse_image(lab) for _ in NAMES]
    libvirt = Libvirt(lab)
    second = SECOND_DISK.format(path=stores[0].path)
    managed = libvirt.create("managed", guests.boot_disk(lab, "read", hz=40), devices=second)
    second = f"file={stores[1].path},format=raw,if=virtio,file.locking=off"
    plain = guests.disk_guest(lab, "plain", guests.boot_disk(lab, "read", hz=40), "-drive", second)
    early = dashboard(lab, libvirt)
    early.until(lambda text: all(re.search(rf"{name} .*running", text) for name in NAMES))
    with devices.stopped(*stores):
        early.until("hangs")
        late, watch = dashboard(lab, libvirt), Watch(lab, prefix=libvirt.prefix)
        late.until("hangs")
        for _ in range(LONGER_THAN_A_ROUND_OF_DETAILS):
            watch.next()
            early.pump(0), late.pump(0)
        assert_runs(managed)
        assert_runs(plain.pid)
        frame = watch.until(lambda frame: all(reads(name)(frame) for name in NAMES))
        found = " ".join(row["summary"] for row in frame.rows("findings", kind="disk-stalled"))
        assert all(store.path in found for store in stores)
        assert plain.qmp("query-status")["running"]
        assert suspends(libvirt, "managed")
        watch.process.terminate()  # Its own wait for the filesystem does not keep it alive.
        assert watch.process.wait(10) is not None
    early.until(lambda text: "hangs" not in text)


def blocked_threads(pid):
    states = (
        stat.read_text().rpartition(")")[2] for stat in Path(f"/proc/{pid}/task").glob("*/stat")
    )
    return sum(state.split()[0] == "D" for state in states)


def test_an_iothread_that_waits_in_io_submit_does_not_take_the_main_loop_with_it(lab):
    """Before QEMU 9.0 it waits with a lock held that query-blockstats takes too."""
    point, libvirt = devices.filesystem(lab, 256 << 20), Libvirt(lab)
    images = [point / f"{name}.img" for name in NAMES]
    for image in images:
        run("cp", "--sparse=never", guests.boot_disk(lab, "write", hz=40), image)
    driver, iothreads = "io='native' iothread='1'", "<iothreads>1</iothreads>"
    managed = libvirt.create("managed", images[0], more=iothreads, driver=driver)
    plain = guests.start_guest(
        lab, "plain", "-drive", f"file={images[1]},format=raw,if=none,id=d,cache=none,aio=native",
        "-object", "iothread,id=io", "-device", "virtio-blk-pci,drive=d,iothread=io", accel="tcg",
    )  # fmt: skip
    with devices.frozen(point):
        wait_for(lambda: blocked_threads(managed) and blocked_threads(plain.pid), "the writes")
        watch = Watch(lab, prefix=libvirt.prefix)
        frame = watch.until(lambda frame: frame.row("findings", kind="disk-stalled"))
        assert [frame.vm(name)["monitor_status"] for name in NAMES] == ["ok", "ok"]
        assert plain.qmp("query-status")["running"]
        if frame.vm("plain")["ios_per_s"] is None:
            assert "before QEMU 9.0" in frame.source("qmp")["detail"]
            assert "--blocking-queries" in frame.source("qmp")["fix"]
    asking = Watch(lab, "--blocking-queries", prefix=libvirt.prefix)
    asking.until(lambda frame: all(reads(name)(frame) for name in NAMES))


def logged_guest(lab, name, *arguments, **options):
    """Also returns a function that tells which QMP commands its QEMU has run."""
    log = lab.path(".trace")
    image, tracing = guests.boot_disk(lab, "read", hz=40), ("-trace", "qmp_enter_*", "-D", log)
    guest = guests.disk_guest(lab, name, image, *tracing, *arguments, **options)
    return guest, lambda: set(re.findall(r"qmp_enter_(\w+)", log.read_text()))


@pytest.mark.parametrize("options", [(), ("--blocking-queries",)])
def test_qemu_looks_at_its_images_only_on_request(lab, options):
    _, commands = logged_guest(lab, "db")
    Watch(lab, "--trace-budget", "0", *options).until(reads("db"))
    assert "query_blockstats" in commands()
    assert ("query_block" in commands()) == bool(options)


def test_the_socket_of_ganeti_is_left_alone(lab):
    control = lab.directory / "ganeti/kvm-hypervisor/ctrl"
    control.mkdir(parents=True)
    socket = f"unix:{control}/ldap.qmp,server,nowait"
    _, commands = logged_guest(lab, "ldap", "-qmp", socket, qmp=False)
    watch = Watch(lab, "--trace-budget", "0")
    watch.until(lambda frame: frame.vm("ldap")["cpu_pct"] > 0)
    assert watch.fresh().source("qmp")["detail"] == "ldap: its QMP socket is left to Ganeti"
    assert commands() == set()
