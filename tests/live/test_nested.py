"""A stock kernel: real exit reasons, debugfs, Secure Boot's lockdown, md and dm."""

import json
import statistics
import sys

import pytest

from tests.lab import guests
from tests.lab.needs import need
from tests.lab.nested import run_nested
from tests.lab.watch import Frame

# Each line that it prints is a frame, with KVM's own count of exits at that moment.
_ORACLE = """
import json, socket, sys, time
client = socket.socket(socket.AF_UNIX)
client.connect("/dev/shm/oracle")
talk = client.makefile("rw")
talk.readline()
def ask(command, **arguments):
    print(json.dumps({"execute": command, "arguments": arguments}), file=talk, flush=True)
    return json.loads(talk.readline())["return"]
ask("qmp_capabilities")
for line in sys.stdin:
    stats = {s["name"]: s["value"] for s in ask("query-stats", target="vcpu")[0]["stats"]}
    print(json.dumps(json.loads(line) | {"exits_now": stats["exits"], "now_s": time.monotonic()}))
"""


def watch_nested(lab, setup, *kernel_arguments):
    """vmtop cannot use the oracle's socket, so it has only the kernel's sources."""
    (lab.directory / "oracle.py").write_text(_ORACLE)
    script = f"""
        mkdir -p /dev/shm
        {setup}
        qemu-system-x86_64 -name storm -accel kvm -m 16 -nodefaults -display none -daemonize \\
            -bios {guests.rom(lab, "pio")} -qmp unix:/dev/shm/oracle,server,nowait
        {sys.executable} -m vmtop dump --format json -d 2 -n 10 |
            {sys.executable} oracle.py > frames
        mount -t tracefs none /sys/kernel/tracing
        ls /sys/kernel/tracing/instances > instances
    """
    run_nested(lab, script, *kernel_arguments)
    assert (lab.directory / "instances").read_text() == ""
    frames = [
        Frame(json.loads(line)) for line in (lab.directory / "frames").read_text().splitlines()
    ]
    first, last = frames[3], frames[-1]
    truth = (last["exits_now"] - first["exits_now"]) / (last["now_s"] - first["now_s"])
    return [frame for frame in frames[4:] if frame.vm("storm")["exits_per_s"]], truth


def mean_exits(frames):
    return statistics.mean(frame.vm("storm")["exits_per_s"] for frame in frames)


def test_debugfs_counters_exit_reasons_and_a_stack_of_devices(lab):
    need("dmsetup", "mdadm")
    setup = """
        addpart /dev/vda 1 0 1000000; addpart /dev/vda 2 1000000 1000000
        mount -t tmpfs none /run
        mdadm --build /dev/md0 --level=0 --raid-devices=2 /dev/vda1 /dev/vda2
        dmsetup create vg-data --noudevsync --table '0 1900000 linear /dev/md0 0'
        dd if=/dev/dm-0 of=/dev/null bs=4k iflag=direct &
    """
    frames, truth = watch_nested(lab, setup)
    assert mean_exits(frames) == pytest.approx(truth, rel=0.15)
    frame = frames[-1]
    assert frame.vm("storm")["exits_source"] == "debugfs"
    assert any(each.rows("exits", reason="io", port="0x80") for each in frames)
    mapped, bottom = frame.disk("dm-0"), frame.disk("vda")
    assert (mapped["label"], mapped["below"], mapped["p99_ms"]) == ("vg-data", "md0", None)
    assert (frame.disk("md0")["below"], frame.disk("vda1")["below"]) == ("vda1,vda2", "vda")
    assert mapped["reads_per_s"] == pytest.approx(bottom["reads_per_s"], abs=2)
    assert frame["system"][0]["disk_ios_per_s"] == bottom["ios_per_s"] > 0


def test_a_locked_down_kernel_gives_exits_through_tracepoints(lab):
    frames, truth = watch_nested(lab, "", "lockdown=integrity")
    assert frames[-1].source("debugfs")["status"] == "denied"
    assert frames[-1].vm("storm")["exits_source"] == "perf"
    assert frames[-1].row("exits", vm="storm")["source"] == "ftrace-sampled"
    assert frames[-1].row("exits", vm="storm")["reason"] == "io"
    assert mean_exits(frames) == pytest.approx(truth, rel=0.15)
