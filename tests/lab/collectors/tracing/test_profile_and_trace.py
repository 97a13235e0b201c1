"""Profiles and single events, and that no probe outlives vmtop."""

import json
import os
import re
import signal
from pathlib import Path

import psutil
import pytest

from tests.support import devices, guests
from tests.support.core import VMTOP, Namespace, vmtop, wait_for
from tests.support.needs import need
from tests.support.terminal import Terminal
from tests.support.watch import Frame, Watch
from vmtop.collectors.tracing.bpf import kernel
from vmtop.collectors.tracing.ftrace.markers import TopMarkers


def test_a_profile_of_one_vm_has_its_stacks_and_system_calls(lab):
    need("bcc", "kvm")
    guests.rom_guest(lab, "storm", "pio")
    guests.rom_guest(lab, "other", "spin")
    folded = lab.path(".folded")
    done = vmtop("profile", "storm", "--seconds", 2, "--format", "json", "-o", folded)
    assert done.returncode == 0, done.stderr
    frame, lines = Frame(json.loads(done.stdout)), folded.read_text().splitlines()
    assert all(re.fullmatch(r"storm;.* \d+", line) for line in lines)
    assert any(re.match(r"storm;vCPU 0;.*ioctl;.*kvm_vcpu_ioctl_\[k\]", line) for line in lines)
    assert sum(row["samples"] for row in frame["symbols"]) == sum(int(x.split()[-1]) for x in lines)
    assert max(row["cumulative_pct"] for row in frame["symbols"]) == pytest.approx(100)
    calls = frame.row("syscalls", vm="storm", thread="vCPU 0", call="ioctl")
    assert calls["count"] > 1000
    assert calls["mean_ms"] <= calls["max_ms"] <= calls["total_ms"] < 2500


def test_a_host_profile_finds_a_contended_lock_and_is_recorded(lab):
    need("bcc", "fio")
    file, recording = devices.filesystem(lab) / "shared", lab.path(".vmtop")
    devices.start_fio(
        lab, devices.Device(file), "--direct=0", "--ioengine=psync", "--rw=randwrite",
        "--bs=256k", "--size=16m", "--numjobs=8",
    )  # fmt: skip
    lab.spawn(*VMTOP, "record", recording, "--profile", "--seconds", 2)
    text = wait_for(lambda: vmtop("profile", "--from", recording).stdout, "the profile")
    assert re.search(r"Lock waits\n.*\next4_\w*write\w* +\w*down_write", text), text
    assert "\nfio;" in "\n" + vmtop("profile", "--from", recording, "--format", "folded").stdout
    shared = lab.path(".vmtop")
    assert vmtop("cut", recording, "-o", shared, "--anonymize").returncode == 0
    stacks = vmtop("profile", "--from", shared, "--format", "folded").stdout
    assert ("anon-program" in stacks, "fio;" in stacks) == (True, False)


def test_a_profile_that_cannot_be_taken_is_one_line(lab):
    guests.rom_guest(lab, "db", accel="tcg")
    done = vmtop("profile", "dv")
    assert (done.returncode, done.stderr) == (1, "vmtop: no profile: no VM is called dv\n")
    assert "--no-bpf" in vmtop("profile", "--no-bpf").stderr


def top_level_tracing(lab):
    """A mount of our own, in which to write markers as QEMU's ftrace backend does."""
    space = Namespace(lab, "mount")
    if not Path("/sys/kernel/tracing").is_mount():
        space.run("mount", "-t", "tracefs", "none", "/sys/kernel/tracing")
    return Path(f"/proc/{space.pid}/root/sys/kernel/tracing")


def test_the_trace_has_kvm_block_and_qemus_markers_by_vm(lab):
    need("root", "kvm")
    guests.rom_guest(lab, "storm", "pio")
    guests.disk_guest(lab, "db", guests.boot_disk(lab, "read", hz=19))
    marker = top_level_tracing(lab) / "trace_marker"
    writer = f"while :; do echo virtio_queue_notify n 0 >&3; sleep 0.1; done 3>{marker}"
    lab.spawn("sh", "-c", writer)

    def whole(frame):
        assert frame.row("trace", vm="storm", event="kvm_pio")["text"].endswith(
            "0x80 size 1 count 1"
        )
        assert frame.rows("trace", vm="db", event="block_rq_complete")
        clocks = [row["clock_us"] for row in frame["trace"]]
        assert clocks == sorted(clocks)
        copies = (marker.parent / "options/copy_trace_marker").exists()
        return frame.rows("trace", event="tracing_mark_write") or not copies

    Watch(lab, "--trace").until(whole)


def test_markers_are_read_from_the_top_without_consuming_them(lab, monkeypatch):
    need("root")
    monkeypatch.setattr("vmtop.collectors.tracing.ftrace.markers.BUDGET", 1e9)
    top = top_level_tracing(lab)
    markers, word = TopMarkers(str(top)), f"mark-{os.getpid()}-{id(lab)}"
    (top / "trace_marker").write_text("before")
    assert markers.read() == b""
    (top / "trace_marker").write_text(word)
    assert markers.read().decode().endswith(f"tracing_mark_write: {word}\n")
    assert word.encode() not in markers.read()
    assert word in (top / "trace").read_text()


def programs_of(process):
    found = (
        re.search(r"prog_id:\s+(\d+)", f.read_text())
        for f in Path(f"/proc/{process.pid}/fdinfo").iterdir()
    )
    return {int(match[1]) for match in found if match}


def is_loaded(program):
    try:
        os.close(
            kernel._bpf(13, kernel._attributes("=III", program, 0, 0))
        )  # BPF_PROG_GET_FD_BY_ID
    except FileNotFoundError:
        return False
    return True


def is_gone(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("ending", ["quit", "SIGTERM", "SIGHUP", "SIGKILL", "agent"])
def test_no_program_or_child_is_left(lab, ending):
    need("bcc")
    guests.disk_guest(lab, "db", guests.boot_disk(lab, "read", hz=19))
    terminal = Terminal(lab, *VMTOP, "--view", "waterfall")
    terminal.until("bpf")
    terminal.type("l")
    terminal.until("The finer layers are on")
    viewer = psutil.Process(terminal.process.pid)
    (agent,) = viewer.children()
    programs = programs_of(agent)
    assert len(programs) > 15
    terminal.type("p")
    compilers = wait_for(lambda: terminal.pump(0) or agent.children(), "bcc to start")
    if ending == "quit":
        terminal.type("q")
    elif ending == "agent":
        agent.kill()
    else:
        viewer.send_signal(getattr(signal, ending))
    terminal.until(lambda _: all(map(is_gone, (agent, *compilers))))
    wait_for(lambda: not any(map(is_loaded, programs)), "the programs to be unloaded")


def test_a_killed_compiler_is_started_again(lab):
    need("bcc")
    watch = Watch(lab)
    viewer = psutil.Process(watch.process.pid)
    wait_for(lambda: viewer.children(recursive=True)[1:], "bcc to start")[0].kill()
    watch.until(lambda frame: frame.source("bpf")["status"] == "ok")
