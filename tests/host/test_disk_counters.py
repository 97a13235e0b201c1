"""Per-disk counters of QEMU 9.0 and later, which vmtop asks for whatever thread serves a disk."""

import contextlib

import pytest
from msgspec.structs import astuple

from tests.support.hypervisor import domains
from tests.support.hypervisor.host import spare_disk
from tests.support.hypervisor.qemu_state import Qemu
from vmtop.recording.files import FileRecording
from vmtop.recording.reader import Reader

RELAXED_LIMITS = True
SETUPS = (("threads", False), ("native", True), ("io_uring", True))  # With an iothread?
NAMES = ("rd_operations", "rd_bytes", "rd_total_time_ns", "wr_operations", "wr_bytes")
NAMES += ("wr_total_time_ns", "flush_operations", "flush_total_time_ns")


class OverQmp:
    source = "qmp"

    def __init__(self, host, name, file, aio, iothread):
        self._qemu = Qemu(
            host,
            name,
            *("-m", "32", "-object", "iothread,id=iothread1", "-drive"),
            f"if=none,id=vda,file={file},format=raw,cache=none,aio={aio}",
            *("-device", f"virtio-blk-pci,drive=vda{',iothread=iothread1' * iothread}"),
        )
        self.stop = self._qemu.stop

    def paused_counters(self):
        _, reply = self._qemu.replies(("stop", {}), ("query-blockstats", {}))
        return reply["return"][0]["stats"]


class UnderLibvirt:
    source = "libvirt"

    def __init__(self, host, name, file, aio, iothread):
        self._host, self._name = host, name
        driver = f"type='raw' cache='none' io='{aio}'" + " iothread='1'" * iothread
        disk = domains.disk(file, driver=driver)
        domains.domain(host, name, disk, more="<iothreads>1</iothreads>")

    def paused_counters(self):
        lines = self._host.sh(f"virsh -q suspend {self._name}; virsh domblkstat {self._name} vda")
        stats = dict(line.split()[1:] for line in lines.splitlines() if line.startswith("vda"))
        names = (n.replace("d_operations", "d_req").replace("r_operations", "r_req") for n in NAMES)
        values = (int(stats[name.replace("time_ns", "times")]) for name in names)
        return dict(zip(NAMES, values, strict=True))

    def stop(self):
        self._host.sh(f"virsh -q destroy {self._name}")


@pytest.fixture(scope="module")
def host(hypervisor):
    hypervisor.sh(f"mkfs.ext4 -q -E nodiscard {spare_disk('a')}; mount {spare_disk('a')} /mnt")
    domains.boot_sector(hypervisor, "/srv/worker", "write", hz=2)
    return hypervisor


def a_frozen_disk_is_still_counted(host, watch, name):
    """With aio=native, the iothread itself blocks in io_submit until the filesystem thaws."""
    host.sh("fsfreeze -f /mnt")
    try:
        host.until("ps -eLo stat,comm | grep '^D.* IO io'", "a hang")
        watch.until(lambda f: f.row("vm_disks", vm=name)["ios_per_s"] == 0)
        watch.fresh()  # Longer than the time between two queries.
        watch.until(lambda f: f.vm(name)["monitor_status"] == "ok")
    finally:
        host.sh("fsfreeze -u /mnt")


@pytest.mark.parametrize("manager", [OverQmp, UnderLibvirt], ids=lambda each: each.source)
def test_counters_are_qemus_own_in_every_aio_mode(host, manager):
    setups = {f"{manager.source}-{aio}": (aio, iothread) for aio, iothread in SETUPS}
    host.sh("; ".join(f"cp /srv/worker /mnt/{name}" for name in setups))
    with contextlib.ExitStack() as stack:
        truth = {}
        with host.watch(interval_s=4) as watch:
            for name, (aio, iothread) in setups.items():  # One runs at a time: the host is slow.
                guest = manager(host, name, f"/mnt/{name}", aio, iothread)
                stack.callback(guest.stop)
                frame = watch.until(lambda f, vm=name: f.row("vm_disks", vm=vm)["writes_per_s"] > 0)
                served_by = "iothread1" if iothread else "main loop"
                assert frame.row("vm_storage", vm=name, aio=aio, iothread=served_by)
                if iothread and aio == "native":
                    a_frozen_disk_is_still_counted(host, watch, name)
                truth[name] = guest.paused_counters()
        host.vmtop("record", file := host.lab.path(".vmtop"), "-n", 5, "-d", 4)
    *_, last = Reader(FileRecording(str(file))).read()
    vms, monitors = (last.sample.sources[name].data.vms for name in ("vms", manager.source))
    assert {vm.name: astuple(monitors[key].io["vda"])[:8] for key, vm in vms.items()} == {
        name: tuple(counters[each] for each in NAMES) for name, counters in truth.items()
    }
