"""BPF on Linux 6.12 with bcc 0.31: stacked devices, and real exits."""

import struct
from pathlib import PurePath

import pytest

from tests.support.hypervisor import domains
from tests.support.hypervisor.host import spare_disk
from tests.support.hypervisor.image import SLOW_S

_NVMET = "/sys/kernel/config/nvmet"
_MBR = struct.pack("<450xB3xII48xH", 0x83, 2048, 262144, 0xAA55)  # With one partition.
_STACKS = f"""
    systemctl stop 'systemd-udevd*'  # It would read every new device.
    modprobe -a nvme-loop dm_multipath dm_round_robin
    mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
    dd if=/tmp/mbr of={spare_disk("a")} conv=fsync; blockdev --rereadpt {spare_disk("a")}
    dmsetup create --noudevsync linear --table '0 262144 linear {spare_disk("b")} 4096'
    MDADM_NO_UDEV=1 mdadm -q --create /dev/md0 --run --level=1 --raid-devices=2 \\
        --assume-clean --size=128M --bitmap=none {spare_disk("c")} {spare_disk("d")}
    dmsetup create --noudevsync paths \\
        --table '0 262144 multipath 0 0 1 1 round-robin 0 1 1 {spare_disk("slow")} 1'
    truncate -s 64M /dev/shm/namespace; mkdir -p {_NVMET}/{{subsystems/lab/namespaces/1,ports/1}}
    cd {_NVMET}/subsystems/lab; echo 1 >attr_allow_any_host; cd namespaces/1
    echo 1 >buffered_io; printf /dev/shm/namespace >device_path; echo 1 >enable
    cd {_NVMET}/ports/1; echo loop >addr_trtype; ln -s {_NVMET}/subsystems/lab subsystems/
    nvme connect -t loop -n lab; until [ -b /dev/nvme0n1 ]; do sleep 1; done
"""


@pytest.fixture(scope="module")
def watch(hypervisor):
    """One agent for all tests, because an emulated CPU takes minutes to compile."""
    for event in ("exit", "userspace_exit"):
        path = f"/sys/kernel/tracing/events/kvm/kvm_{event}/format"
        hypervisor.save(f"x86-kvm_{event}.txt", hypervisor.sh(f"cat {path}"))
    with hypervisor.watch(tracing=True, interval_s=6, timeout_s=2 * SLOW_S) as watch:
        yield watch


def test_exits_agree_with_debugfs(hypervisor, watch):
    domains.boot_sector(hypervisor, "/dev/shm/db.img", None)
    hypervisor.sh("""
        systemd-run -q --unit db --nice 19 qemu-system-x86_64 -name db,debug-threads=on \\
            -accel kvm -m 16 -nodefaults -display none \\
            -drive file=/dev/shm/db.img,format=raw,if=virtio
    """)

    def agree(frame):
        vm, rows = frame.vm("db"), frame.rows("vcpu_exits", vm="db", source="bpf")
        assert (vm["exits_source"], frame.source("bpf")["status"]) == ("debugfs", "ok")
        assert sum(row["per_s"] for row in rows) == pytest.approx(vm["exits_per_s"], rel=0.03)
        halt = frame.row("vcpu_exits", vm="db", reason="hlt")
        return halt["halt_ms"] > 1 and halt["cost_pct"] is None

    try:
        watch.until(agree)
    finally:
        hypervisor.sh("systemctl stop db")


def start_writer(host, name, paths):
    """A paused VM, whose monitor is told to write to each of its disks twice a second."""
    drives = " ".join(
        f"-drive file={path},id=d{n},format=raw,if=none,cache=none" for n, path in enumerate(paths)
    )
    writes = " ".join(f"'qemu-io d{n} \"write -q 0 8k\"'" for n in range(len(paths)))
    host.write(
        f"/tmp/{name}",
        f"while printf '%s\\n' {writes}; do sleep 0.5; done | qemu-system-x86_64 -name {name} -S "
        f"-m 16 -nodefaults -display none -monitor stdio {drives} >/dev/null",
    )
    host.sh(f"systemd-run -q --unit {name} bash /tmp/{name}")


def test_requests_belong_to_their_vm_through_partitions_dm_md_and_nvme(hypervisor, watch):
    hypervisor.write("/tmp/mbr", _MBR)
    disks = " ".join(map(spare_disk, ("a", "b", "c", "d", "slow")))
    paths = hypervisor.sh(f"{_STACKS}\nrealpath {disks}").split()[-5:]
    a, b, c, d, path = (PurePath(each).name for each in paths)
    start_writer(hypervisor, "web", (f"/dev/{a}1", "/dev/md0", "/dev/dm-1"))
    start_writer(hypervisor, "mail", ("/dev/dm-0", "/dev/nvme0n1"))
    pairs = {
        ("web", a),
        ("web", c),
        ("web", d),
        ("web", "dm-1"),
        ("mail", b),
        ("mail", "nvme0c0n1"),
    }
    agreed = set()

    def attributed(frame):
        users = frame.rows("disk_users", kind="vm", source="bpf")
        assert {(row["name"], row["device"]) for row in users} == pairs
        for user in users:
            # md's own thread writes the superblocks.
            traced = sum(r["bytes_per_s"] for r in frame.rows("disk_users", device=user["device"]))
            if traced == pytest.approx(frame.disk(user["device"])["write_bytes_per_s"], rel=0.1):
                agreed.add((user["name"], user["device"]))
        return agreed == pairs

    try:
        frame = watch.until(attributed)
    finally:
        hypervisor.sh("systemctl stop web mail")
    assert frame.disk(path)["p50_ms"] > 0
    assert not frame.rows("disk_users", device=path)
    assert (frame.disk("md0")["p50_ms"], frame.disk("dm-0")["p50_ms"]) == (None, None)
