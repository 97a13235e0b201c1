"""BPF on Linux 6.12 with bcc 0.31: real exits, stacked devices, and a host that outgrows its maps."""

import json

import pytest

from tests.support.core import wait_for
from tests.support.exit_counts import check_counts, count_exits, mean_us
from tests.support.hypervisor import domains
from tests.support.hypervisor.host import spare_disk
from tests.support.hypervisor.image import SLOW_S

EVERY_EVENT = ("--trace-budget", "100")
_NVMET = "/sys/kernel/config/nvmet"
_STACKS = f"""
    modprobe -a nvme-loop dm_multipath dm_round_robin null_blk
    addpart {spare_disk("a")} 1 2048 262144
    dmsetup create linear --table '0 262144 linear {spare_disk("b")} 4096'
    mdadm -q --create /dev/md0 --run --level=1 --raid-devices=2 --assume-clean --size=128M \\
        --bitmap=none {spare_disk("c")} {spare_disk("d")}
    dmsetup create paths \\
        --table '0 262144 multipath 0 0 1 1 round-robin 0 1 1 {spare_disk("slow")} 1'
    truncate -s 64M /dev/shm/namespace; mkdir -p {_NVMET}/{{subsystems/lab/namespaces/1,ports/1}}
    cd {_NVMET}/subsystems/lab; echo 1 >attr_allow_any_host; cd namespaces/1
    echo 1 >buffered_io; printf /dev/shm/namespace >device_path; echo 1 >enable
    cd {_NVMET}/ports/1; echo loop >addr_trtype; ln -s {_NVMET}/subsystems/lab subsystems/
    systemctl set-property machine.slice CPUQuota=50%
    nvme connect -t loop -n lab; udevadm settle
"""


def test_exits_agree_with_debugfs(hypervisor):
    domains.boot_sector(hypervisor, "/srv/db.img", "read")
    hypervisor.sh("""
        qemu-system-x86_64 -name db,debug-threads=on -accel kvm -m 16 -nodefaults -display none \\
            -daemonize -pidfile /run/db.pid -qmp unix:/run/db.qmp,server=on,wait=off \\
            -drive file=/srv/db.img,format=raw,if=virtio -debugcon file:/run/db.started
    """)
    hypervisor.until("[ -s /run/db.started ]", "the guest")
    output = hypervisor.sh(count_exits("/run/db.qmp", "/run/db.pid"), timeout_s=1200)
    hypervisor.sh("kill $(cat /run/db.pid)")
    for event in ("exit", "userspace_exit"):
        text = hypervisor.sh(f"cat /sys/kernel/tracing/events/kvm/kvm_{event}/format")
        hypervisor.save(f"x86-kvm_{event}.txt", text)
    print(output)
    for found in check_counts(output, halt_exits="hlt"):
        assert mean_us(found["exits"]["hlt"]) > 1000


def test_requests_belong_to_their_vm_through_partitions_dm_md_and_nvme(hypervisor):
    hypervisor.sh(_STACKS)

    def name_of(path):
        return hypervisor.sh(f"basename $(realpath {path})").strip()

    # For each VM: the device that it uses, and those on which its requests are allocated.
    stacks = {
        "part": (f"/dev/{name_of(spare_disk('a'))}1", [spare_disk("a")]),
        "linear": ("/dev/mapper/linear", [spare_disk("b")]),
        "mirror": ("/dev/md0", [spare_disk("c"), spare_disk("d")]),
        "paths": ("/dev/mapper/paths", ["/dev/mapper/paths"]),
        "nvme": ("/dev/nvme0n1", ["/sys/block/nvme0c0n1"]),
    }
    for vm, (path, _) in stacks.items():
        domains.disk_domain(hypervisor, vm, path, hz=19)
    pairs = [(vm, name_of(device)) for vm, (_, below) in stacks.items() for device in below]

    def attributed(frame):
        for vm, device in pairs:
            user, disk = frame.row("disk_users", device=device, name=vm), frame.disk(device)
            assert (user["source"], user["ios_pct"]) == ("bpf", 100)
            assert user["bytes_per_s"] == pytest.approx(disk["write_bytes_per_s"], rel=0.1)
        return {(row["name"], row["device"]) for row in frame.rows("disk_users", kind="vm")} == {
            *pairs
        }

    with hypervisor.watch(*EVERY_EVENT, tracing=True, interval_s=5) as watch:
        frame = watch.until(attributed)
    assert frame.disk(name_of(spare_disk("slow")))["p50_ms"] > 0  # The path has no submitter.
    assert frame.disk("md0")["p50_ms"] is None
    hypervisor.sh(f"for vm in {' '.join(stacks)}; do virsh destroy $vm; done")


# The entries and the capacity of the agent's map of patterns, which alone has values of this size.
_PATTERNS = """
import glob, json, re, sys
from vmtop.collectors.tracing.bpf import kernel
for path in glob.glob(f"/proc/{sys.argv[1]}/fdinfo/*"):
    try:
        info = dict(re.findall(r"(\\w+):\\s+(\\d+)", open(path).read()))
    except OSError:
        continue
    if info.get("value_size") == "312":
        fd = kernel._bpf(14, kernel._attributes("=III", int(info["map_id"]), 0, 0))
        keys = [key for (key,), _ in kernel.Map(fd, "I", info["value_size"] + "x", print).items()]
        print(json.dumps([len(keys), int(info["max_entries"])]))
"""


def test_maps_grow_with_the_host_and_forget_devices_that_have_gone(hypervisor):
    hypervisor.write("/tmp/patterns.py", _PATTERNS)
    hypervisor.sh("rmmod null_blk || :; systemctl stop 'systemd-udevd*'")
    read_all = "for d in glob.glob('/dev/nullb*'): os.read(os.open(d, os.O_RDONLY), 512)"

    def patterns():
        found = hypervisor.sh("python3 /tmp/patterns.py $(pgrep -nf 'vmtop [a]gent')")
        return json.loads(found.splitlines()[-1])

    with hypervisor.watch(*EVERY_EVENT, tracing=True, interval_s=2) as watch:
        watch.until(lambda frame: "stands by" in frame.source("ftrace")["detail"])
        assert patterns()[1] == 128
        hypervisor.sh("modprobe null_blk nr_devices=150 gb=1")
        hypervisor.sh(f'python3 -Sc "import glob, os\n{read_all}"')
        frame = watch.until(lambda frame: frame.source("bpf")["status"] == "partial")
        assert "the map of patterns was full at 128 entries" in frame.source("bpf")["detail"]

        wait_for(lambda: patterns()[1] > 300, "larger maps", SLOW_S)
        watch.until(lambda frame: frame.source("bpf")["status"] == "ok")
        hypervisor.sh(f'python3 -Sc "import glob, os\n{read_all}"')
        wait_for(lambda: patterns()[0] >= 150, "the new devices", SLOW_S)
        assert watch.fresh().source("bpf")["status"] == "ok"
        hypervisor.sh("rmmod null_blk")
        wait_for(lambda: patterns()[0] < 20, "their entries to be removed", SLOW_S)
