"""Histograms, the waterfall, the block map and run queues, through BPF and through ftrace."""

import json
import math
import os
import subprocess
from pathlib import Path

import pytest

from tests.support import devices, guests
from tests.support.core import run, wait_for
from tests.support.needs import need
from tests.support.watch import Watch
from vmtop.model.tracing.latency import between
from vmtop.playback.agent_link import AgentLink
from vmtop.sample.trace import BPF, BUCKETS_PER_OCTAVE, FTRACE
from vmtop.sample.wire.protocol import Settings
from vmtop.sample.wire.tree import Inflater


def layers(frame, vm):
    return {row["layer"]: row for row in frame.rows("layers", vm=vm)}


def test_percentiles_agree_with_fio_within_one_bucket(lab, tracer):
    device = devices.slow_device(lab, latency_ms=50)
    number = Path(f"/sys/block/{device.name}/dev").read_text().strip()
    source = BPF if tracer.name == "bpf" else FTRACE
    settings = Settings(interval_s=0.5, trace_budget_pct=100, bpf=source is BPF)
    link = lab.enter_context(AgentLink(settings))
    link.wait_until_up()
    traces = (sample.reading(source).data for sample in map(Inflater(), link.trees()))
    blocks = (trace.block for trace in traces if trace and trace.block)
    options = ("--iodepth=4", "--time_based=0", "--number_ios=300", "--lat_percentiles=1")

    def agree():
        """fio's own wait for a CPU is in its figures, so on a busy machine it takes some tries."""
        before = [next(blocks) for _ in range(2)][-1].uses.get(number)
        fio = devices.start_fio(
            lab, device, *options, "--output-format=json", stdout=subprocess.PIPE
        )
        while fio.poll() is None:
            next(blocks)
        ours = between(
            before and before.host, [next(blocks) for _ in range(2)][-1].uses[number].host
        )
        theirs = json.loads(fio.stdout.read())["jobs"][0]["read"]["lat_ns"]
        ratios = [ours.mean_ms / theirs["mean"]]
        ratios += [
            ours.percentiles_ms(p / 100)[0] / theirs["percentile"][f"{p}.000000"]
            for p in (50, 90, 99)
        ]
        buckets_off = max(abs(math.log2(ratio * 1e6)) * BUCKETS_PER_OCTAVE for ratio in ratios)
        return buckets_off <= 1 and abs(ours.size - 300) <= 6

    wait_for(agree, "the same figures as fio's")


def test_a_storm_is_sampled_and_a_slow_device_beside_it_is_not(lab, tracer):
    fast, slow = devices.slow_device(lab, latency_ms=0), devices.slow_device(lab, latency_ms=200)
    budget, *rate = {"bpf": ("0.4", "--rate_iops=2000"), "ftrace": ("2",)}[tracer.name]
    devices.start_fio(lab, fast, "--iodepth=32", *rate)
    devices.start_fio(lab, slow)
    watch = tracer.watch(lab, "--trace-budget", budget, interval_s=1)

    def settled(frame):
        stormy, calm = frame.disk(fast.name), frame.disk(slow.name)
        row = frame.row("latencies", name=fast.name, measure="device")
        assert (stormy["sampled"], row["source"]) == (True, f"{tracer.name}-sampled")
        assert (calm["sampled"], calm["p50_ms"]) == (False, pytest.approx(200, rel=0.1))
        return "sampling block requests" in frame.source(tracer.name)["detail"]

    watch.until(settled)


def test_a_slow_device_shows_in_the_device_and_a_throttle_in_qemu(lab, tracer):
    slow, fast = devices.slow_device(lab, latency_ms=30), devices.limited_device(lab)
    boot = guests.boot_disk(lab, "read", second_disk=True)
    guests.disk_guest(
        lab, "slow", boot, "-drive", f"file={slow.path},format=raw,if=virtio,cache=none"
    )
    image = guests.boot_disk(lab, "read", onto=fast.path)
    guests.disk_guest(lab, "limited", image, drive="cache=none,throttling.iops-total=20")

    def placed(frame):
        delayed, throttled = layers(frame, "slow"), layers(frame, "limited")
        assert delayed["device"]["mean_us"] == pytest.approx(30_000, rel=0.2)
        assert (delayed["device"]["share_pct"] > 75, delayed["device"]["source"]) == (
            True,
            tracer.name,
        )
        assert (throttled["qemu"]["share_pct"] > 75, throttled["qemu"]["source"]) == (True, "qmp")
        assert sum(row["share_pct"] for row in throttled.values()) == pytest.approx(100, abs=1)
        assert frame.row("latencies", name="slow", measure="device")["p50_ms"] > 28
        return frame.row("disk_users", device=slow.name, name="slow")["ios_pct"] == 100

    tracer.watch(lab, "--trace-budget", "100", interval_s=1).until(placed)


def test_requests_beyond_the_depth_of_a_device_show_as_queue_time(lab, tracer):
    device = devices.slow_device(lab, latency_ms=100)
    devices.use_scheduler(lab, device, "mq-deadline")
    devices.start_fio(lab, device, "--iodepth=250")

    def queued(frame):
        times = {r["measure"]: r["mean_ms"] for r in frame.rows("latencies", name=device.name)}
        assert times["host"] == pytest.approx(times["queue"] + times["device"], rel=0.1)
        assert times["host"] == pytest.approx(frame.disk(device.name)["await_ms"], rel=0.2)
        return times["queue"] > 30

    tracer.watch(lab, "--trace-budget", "100", interval_s=1).until(queued)


def test_sequential_and_random_loads_are_told_apart(lab, tracer):
    streamed, scattered = (devices.slow_device(lab, latency_ms=10) for _ in range(2))
    devices.start_fio(lab, streamed, "--rw=write", "--numjobs=2", "--offset_increment=256m")
    devices.start_fio(lab, scattered)
    tracer.watch(lab, "--trace-budget", "100").until(
        lambda frame: (
            frame.disk(streamed.name)["sequential_pct"] > 90
            and frame.disk(scattered.name)["sequential_pct"] < 10
        )
    )


def test_a_starved_vm_names_the_vm_and_the_process_that_had_its_cpu(lab, tracer):
    pinned = ("taskset", "--cpu-list", str(max(os.sched_getaffinity(0))))
    for name in ("victim", "rival"):
        guests.rom_guest(lab, name, "spin", prefix=pinned)
    lab.spawn(*pinned, "sha256sum", "/dev/zero")

    def named(frame):
        held = {row["holder"]: row for row in frame.rows("cpu_holders", vm="victim")}
        assert (held["rival"]["kind"], held["sha256sum"]["kind"]) == ("vm", "process")
        waited_pct = sum(row["held_pct"] for row in held.values())
        assert waited_pct == pytest.approx(frame.vm("victim")["steal_pct"], rel=0.2)
        assert min(held[name]["share_pct"] for name in ("rival", "sha256sum")) > 25
        return frame.row("latencies", name="victim", measure="runq")["p99_ms"] > 1

    tracer.watch(lab, interval_s=1).until(named)


def test_the_time_that_exits_spend_in_qemu_is_measured_for_each_vcpu(lab, tracer):
    need("kvm")
    guests.rom_guest(lab, "storm", "pio")

    def timed(frame):
        row = next(r for r in frame["vcpu_exits"] if r["reason"] in ("io", "IO_INSTRUCTION"))
        assert (row["vm"], row["vcpu"]) == ("storm", 0)
        return 0 < row["user_us"] * row["per_s"] < 1e6

    tracer.watch(lab).until(timed)


@pytest.mark.slow
def test_the_finer_layers_see_a_starved_main_loop_and_end_by_themselves(lab):
    need("bcc")
    image = guests.boot_disk(lab, "read", hz=25)
    guest = guests.disk_guest(lab, "db", image, accel="kvm")
    cpu = max(os.sched_getaffinity(0))
    os.sched_setaffinity(guest.pid, {cpu})  # The main loop alone.
    os.sched_setscheduler(guest.pid, os.SCHED_BATCH, os.sched_param(0))  # It never preempts.
    lab.spawn("taskset", "--cpu-list", cpu, "sha256sum", "/dev/zero")
    watch = Watch(lab, "--layers", "db", "--seconds", "8", interval_s=1)

    def seen(frame):
        found = layers(frame, "db")
        assert (found["wake"]["source"], found["qemu"]["source"]) == ("uprobes", "qmp, uprobes")
        assert frame.row("latencies", name="db", measure="qemu")["per_s"] > 0
        return found["wake"]["mean_us"] > 300

    watch.until(seen)
    watch.until(lambda frame: frame.source("layers")["status"] == "unused" and layers(frame, "db"))
    assert "wake" not in layers(watch.fresh(), "db")


def test_perf_stat_still_counts_every_event(lab):
    need("bcc", "perf", "unshare")
    device = devices.slow_device(lab, latency_ms=0)
    watch = Watch(lab, "--trace-budget", "100", interval_s=0.1)
    watch.until(lambda frame: "stands by" in frame.source("ftrace")["detail"])
    major, minor = Path(f"/sys/block/{device.name}/dev").read_text().split(":")
    only = f"--filter 'dev == {int(major) << 20 | int(minor)}'"
    events = " ".join(f"-e block:block_{e} {only}" for e in ("getrq", "rq_issue", "rq_complete"))
    fio = f"fio --name=x --filename={device.path} --direct=1 --ioengine=libaio --iodepth=16"
    script = f"""mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing
        perf stat -a -x , -o counts {events} -- {fio} --rw=randread --number_ios=20000"""

    def requests():
        return int(Path(f"/sys/block/{device.name}/stat").read_text().split()[0])

    before = requests()
    run("unshare", "--mount", "sh", "-c", script, cwd=lab.directory)
    lines = (lab.directory / "counts").read_text().splitlines()
    getrq, issued, completed = (int(line.split(",")[0]) for line in lines if "block:" in line)
    assert getrq >= issued == completed == requests() - before >= 19_000
    watch.until(lambda frame: frame.row("disk_users", device=device.name)["source"] == "bpf")


def test_without_bcc_it_says_how_to_get_it_and_ftrace_stands_in(lab):
    need("bcc", "unshare")
    package = run("/usr/bin/python3", "-I", "-c", "import bcc; print(bcc.__path__[0])").strip()
    hide = ("unshare", "--mount", "sh", "-c", f'mount -t tmpfs none {package}; exec "$@"', "sh")
    device = devices.slow_device(lab, latency_ms=100)  # Too few requests to need sampling.
    devices.start_fio(lab, device)
    watch = Watch(lab, prefix=hide)
    frame = watch.until(lambda frame: frame.source("bpf")["status"] == "missing")
    assert "python3-bpfcc" in frame.source("bpf")["fix"]
    watch.until(lambda frame: frame.row("latencies", name=device.name)["source"] == "ftrace")
