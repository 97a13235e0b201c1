"""A stock kernel: real exit reasons, debugfs, Secure Boot's lockdown, md and dm."""

import json
import re
import sys

import pytest

from tests.support import guests
from tests.support.core import vmtop
from tests.support.needs import need
from tests.support.nested import guest_initrd, kernel_image, run_nested
from tests.support.watch import Frame

# This kernel's pace swings with the load on the machine, so the oracle reads frames until vmtop's
# rate has agreed with KVM's own count three times in a row. It prints each, with the true rate.
_ORACLE = """
import json, socket, sys, time
client = socket.socket(socket.AF_UNIX)
client.connect("/dev/shm/oracle")
talk = client.makefile("rw")
talk.readline()
def ask(command, **arguments):
    print(json.dumps({"execute": command, "arguments": arguments}), file=talk, flush=True)
    return next(reply["return"] for reply in map(json.loads, talk) if "event" not in reply)
def count():
    stats = {s["name"]: s["value"] for s in ask("query-stats", target="vcpu")[0]["stats"]}
    return stats["exits"], time.monotonic()
ask("qmp_capabilities")
sys.stdin.readline()
ask("cont")
last, agreed = count(), 0
for line in sys.stdin:
    (exits, now_s), frame = count(), json.loads(line)
    frame["truth"], last = (exits - last[0]) / (now_s - last[1]), (exits, now_s)
    print(json.dumps(frame))
    ready = frame["exits"] and frame["vms"][0]["exits_source"] == sys.argv[1]
    close = ready and abs(frame["vms"][0]["exits_per_s"] - frame["truth"]) < 0.15 * frame["truth"]
    agreed = agreed + 1 if close else 0
    if agreed >= 3 and frame["exits"][0]["port"] and frame["exits"][0]["source"] != "debugfs":
        break
"""


def watch_nested(lab, source, setup, *kernel_arguments):
    """vmtop cannot use the oracle's socket, so it has only the kernel's sources."""
    (lab.directory / "oracle.py").write_text(_ORACLE)
    script = f"""
        mkdir -p /dev/shm
        {setup}
        nice -n 19 qemu-system-x86_64 -name storm -accel kvm -m 16 -nodefaults -display none \\
            -daemonize -S -bios {guests.rom(lab, "pio")} -qmp unix:/dev/shm/oracle,server,nowait
        {sys.executable} -m vmtop dump --no-bpf --format json -d 2 -n 60 |
            {sys.executable} oracle.py {source} > frames
        mount -t tracefs none /sys/kernel/tracing
        ls /sys/kernel/tracing/instances > instances
    """
    run_nested(lab, script, *kernel_arguments)
    assert (lab.directory / "instances").read_text() == ""
    frames = [
        Frame(json.loads(line)) for line in (lab.directory / "frames").read_text().splitlines()
    ]
    for frame in frames[-3:]:
        assert frame.vm("storm")["exits_source"] == source
        assert frame.vm("storm")["exits_per_s"] == pytest.approx(frame["truth"], rel=0.15)
    return frames[-1]


def test_debugfs_counters_exit_reasons_and_a_stack_of_devices(lab):
    need("dmsetup", "mdadm")
    setup = """
        addpart /dev/vda 1 0 1000000; addpart /dev/vda 2 1000000 1000000
        mount -t tmpfs none /run
        mdadm --build /dev/md0 --level=0 --raid-devices=2 /dev/vda1 /dev/vda2
        dmsetup create vg-data --noudevsync --table '0 1900000 linear /dev/md0 0'
        nice -n 19 dd if=/dev/dm-0 of=/dev/null bs=4k iflag=direct &
    """
    frame = watch_nested(lab, "debugfs", setup)
    assert frame.rows("exits", reason="io", port="0x80")
    mapped, bottom = frame.disk("dm-0"), frame.disk("vda")
    assert (mapped["label"], mapped["below"], mapped["p99_ms"]) == ("vg-data", "md0", None)
    assert (frame.disk("md0")["below"], frame.disk("vda1")["below"]) == ("vda1,vda2", "vda")
    assert mapped["reads_per_s"] == pytest.approx(bottom["reads_per_s"], abs=2)
    assert frame["system"][0]["disk_ios_per_s"] == bottom["ios_per_s"] > 0


def test_a_locked_down_kernel_gives_exits_through_tracepoints(lab):
    frame = watch_nested(lab, "perf", "", "lockdown=integrity")
    assert frame.source("debugfs")["status"] == "denied"
    assert frame.row("exits", vm="storm")["source"] == "ftrace-sampled"
    assert frame.row("exits", vm="storm")["reason"] == "io"


# Lets the guest run only while both tracers count, and prints their totals beside KVM's own.
# It runs in bursts that fit one read of trace_pipe, because this kernel's reader may fall behind.
_COUNTER = """
import glob, json, sys, time
import msgspec
from vmtop.sample.wire.tree import Inflater
from vmtop.sample.trace import BPF, FTRACE
from vmtop.sample.wire.protocol import Settings
from vmtop.playback.agent_link import AgentLink
def exits(source):
    link = AgentLink(Settings(trace_budget_pct=100, bpf=source is BPF))
    link.wait_until_up()
    traces = (sample.reading(source).data for sample in map(Inflater(), link.trees()))
    return (trace.exits for trace in traces if trace and trace.exits and trace.exits.open_ns > 2e9)
def tell(command):
    with open("/dev/shm/monitor.in", "w") as monitor:
        print(command, file=monitor)
def own():
    return int(open(glob.glob("/sys/kernel/debug/kvm/*-*/exits")[0]).read())
found = {}
for source in (BPF, FTRACE):
    readings = exits(source)
    next(readings)
    before = own()
    seen = 0
    for _ in range(3):
        began = own()
        tell("cont")
        while own() - began < 300:
            time.sleep(0.01)
        tell("stop")
        seen = next(reading.seen for reading in readings if reading.seen > seen)
    seen, reading = -1, next(readings)
    while not reading.seen or reading.seen != seen:
        seen, reading = reading.seen, [next(readings) for _ in range(3)][-1]
    found[source.name] = {"own": own() - before, "trace": msgspec.to_builtins(reading)}
json.dump(found, sys.stdout)
"""
_GUEST = """
mkdir /dev2 /t; mount -t devtmpfs none /dev2; mount -t tracefs none /t
echo x86-tsc > /t/trace_clock
for event in issue complete; do echo 1 > /t/events/block/block_rq_$event/enable; done
dd if=/dev2/vda of=/dev2/null bs=4k skip=1000 count=5 iflag=direct
grep block_rq /t/trace
"""


@pytest.mark.slow
def test_exact_exit_counts_a_trace_cmd_report_and_a_real_guests_trace(lab):
    """Three in one, because this kernel takes a minute to start."""
    need("bcc", "trace-cmd")
    (lab.directory / "counter.py").write_text(_COUNTER)
    qemu = "qemu-system-x86_64 -accel kvm -nodefaults -display none -daemonize"
    script = f"""
        mkdir -p /dev/shm; mkfifo /dev/shm/monitor.in /dev/shm/monitor.out
        mount -t debugfs none /sys/kernel/debug; mount -t tracefs none /sys/kernel/tracing
        {qemu} -m 16 -S -bios {guests.rom(lab, "pio")} -monitor pipe:/dev/shm/monitor
        {sys.executable} counter.py > counts
        echo quit > /dev/shm/monitor.in

        trace-cmd start -e kvm_exit -e block_rq_issue -e block_rq_complete
        dd if=/dev/vda of=/dev/null bs=4k count=20 iflag=direct
        trace-cmd stop; trace-cmd extract -o /dev/shm/dat
        trace-cmd report /dev/shm/dat > report.txt

        cd /sys/kernel/tracing; echo 1 > tracing_on; echo x86-tsc > trace_clock
        echo 1 > events/block/block_rq_issue/enable; echo 1 > events/block/block_rq_complete/enable
        cd {lab.directory}
        {qemu} -m 192 -no-shutdown -pidfile /dev/shm/pid -serial file:/dev/shm/console \\
            -kernel {kernel_image()} -initrd {guest_initrd(lab, _GUEST + "echo FINISHED")} \\
            -append 'console=ttyS0 quiet mitigations=off' \\
            -drive file=/dev/vda,format=raw,if=virtio,cache=none
        until grep -q FINISHED /dev/shm/console; do sleep 1; done
        cp /dev/shm/console guest.txt; cp /sys/kernel/tracing/trace host.txt
        cat /sys/kernel/debug/kvm/$(cat /dev/shm/pid)-*/vcpu0/tsc-offset > offset
    """
    run_nested(lab, script)

    for name, found in json.loads((lab.directory / "counts").read_text()).items():
        (vm,) = found["trace"]["vms"].values()
        assert sum(vm["reasons"].values()) == pytest.approx(found["own"], rel=0.02), (name, found)
        (vcpu,), (in_qemu,) = vm["threads"].values(), vm["user_threads"].values()
        means = [times["io"]["total_ns"] / times["io"]["timed"] for times in (in_qemu, vcpu)]
        assert 0 < means[0] < means[1], name

    report = (lab.directory / "report.txt").read_text()
    (disk,) = json.loads(vmtop("trace", "-", "--format", "json", input=report).stdout)["disks"]
    assert (disk["count"], disk["min_ms"] >= 5) == (20, True)

    offset = (lab.directory / "offset").read_text().strip()
    options = ("--guest", "guest.txt", "--tsc-offset", offset, "--format", "timeline")
    merged = vmtop("trace", "host.txt", *options, cwd=lab.directory).stdout
    for sector in range(8000, 8040, 8):
        steps = re.findall(rf"(guest|host) .* block_rq_(\w+): .* {sector} \+ 8 ", merged)
        assert [" ".join(step) for step in steps] == [
            *("guest issue", "host issue", "host complete", "guest complete")
        ]
