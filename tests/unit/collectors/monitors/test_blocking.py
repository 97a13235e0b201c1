"""Which VMs are not asked for their exits or their disk counters."""

import pytest

from vmtop.collectors.monitors import blocking
from vmtop.collectors.vms.facts import Roles
from vmtop.collectors.vms.guest import Guests

SWAPS = "Filename\tType\tSize\tUsed\tPriority\n"
STATS_FD = {12: "anon_inode:kvm-vcpu-stats:0"}


def guest_with(host, monkeypatch, line, fds=None, filesystem="xfs"):
    host.qemu(100, "db", *line.split(), fds=fds)
    host.write("proc/100/fdinfo/20", "flags:\t02\nmnt_id:\t1\n")
    host.write("proc/100/mountinfo", f"1 0 0:31 / /memory rw - {filesystem} none rw\n")
    return host.finder(monkeypatch)()["db"]


@pytest.mark.parametrize(
    ("swap", "line", "fds", "filesystem", "blocks"),
    [
        (False, "", {}, "xfs", False),
        (True, "", {}, "xfs", True),
        (True, "", STATS_FD, "xfs", False),
        (False, "-mem-path /memory", {20: "/memory/qemu_back_mem.1 (deleted)"}, "nfs4", True),
        (False, "-object memory-backend-file,mem-path=/memory/a", {20: "/memory/a"}, "xfs", True),
        (False, "-mem-path /memory", {20: "/memory/qemu_back_mem.1"}, "hugetlbfs", False),
    ],
)
def test_exits_are_not_asked_for_if_a_vcpu_can_wait_for_a_page(
    host, monkeypatch, swap, line, fds, filesystem, blocks
):
    host.write("proc/swaps", SWAPS + "/dev/sda2 partition 1024 0 -2\n" * swap)
    guest = guest_with(host, monkeypatch, line, fds, filesystem)
    assert blocking.exits_may_block(guest, blocking.host_has_swap(host.fs)) == blocks


@pytest.mark.parametrize(
    ("aio", "devices", "blocks"),
    [
        ("native", "-device virtio-blk-pci,drive=d,iothread=io", True),
        ("io_uring", "-device virtio-scsi-pci,iothread=io -device scsi-hd,drive=d", True),
        ("threads", "-device virtio-blk-pci,drive=d,iothread=io", False),
        ("native", "-device virtio-blk-pci,drive=d", False),
    ],
)
def test_an_iothread_blocks_if_it_submits_requests_itself(host, monkeypatch, aio, devices, blocks):
    line = f"-object iothread,id=io -drive file=/a.img,if=none,id=d,aio={aio} {devices}"
    guest = guest_with(host, monkeypatch, line)
    assert blocking.iothread_may_block(guest, Roles(), guest.vm.drives.values()) == blocks


@pytest.mark.parametrize(("file", "may"), [("/a.img", True), ("gluster://filer/vms/a.img", False)])
def test_a_vm_on_gluster_gets_no_storage_query(host, monkeypatch, file, may):
    guest = guest_with(host, monkeypatch, f"-drive file={file},if=virtio")
    assert blocking.may_query_storage(Guests(), guest, ()) == may
