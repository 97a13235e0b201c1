"""On a sick host vmtop keeps ticking, shows no false figure, says what is wrong, and recovers."""

import os
import re
import resource
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support import devices, fake_qmp, guests, overlay
from tests.support.churn import Churn
from tests.support.core import VMTOP, end, run, wait_for
from tests.support.needs import need
from tests.support.terminal import Terminal
from tests.support.watch import CheckedWatch

HZ = 40
UNTRACED = ("--trace-budget", "0")


def steady(lab, **options):
    return guests.disk_guest(lab, "steady", guests.boot_disk(lab, "read", hz=HZ), **options)


class Audit(CheckedWatch):
    """Also checks the I/O rate of the guest named "steady"."""

    def next(self):
        frame = super().next()
        for vm in frame.rows("vms", name="steady"):
            assert (vm["ios_per_s"] or 0) <= 4 * HZ
        return frame

    def recovers(self):
        self.fresh()
        return self.until(
            lambda frame: (
                frame.vm("steady")["ios_per_s"] == pytest.approx(HZ, rel=0.3)
                and frame.vm("steady")["cpu_pct"] > 0
                and not any(row["status"] in ("error", "stale") for row in frame["sources"])
            )
        )

    @property
    def agent(self):
        return psutil.Process(self.process.pid).children()[0]


def test_vms_disks_and_links_that_come_and_go(lab):
    host = overlay.start_overlay(lab).near
    steady(lab, prefix=host.prefix)
    watch = Audit(lab, interval_s=0.2, prefix=host.prefix)
    disks = {disk["name"] for disk in watch.recovers()["disks"]}
    churn, kinds = Churn(lab, host), set()
    while churn.is_alive() and (churn.rounds < 16 or not kinds >= {"vm-ended", "link"}):
        frame = watch.next()
        kinds |= {event["kind"] for event in frame["events"]}
        assert not frame.rows("sources", status="error")
        assert frame.vm("steady")
    churn.stop()
    watch.recovers()
    frame = watch.until(
        lambda frame: "brief" not in str([frame[t] for t in ("vms", "links", "fdb")])
    )
    assert disks <= {disk["name"] for disk in frame["disks"]}


def test_a_pid_that_is_reused_between_two_ticks(lab):
    need("root")
    old, rom = guests.rom_guest(lab, "old", "spin"), guests.rom(lab, "idle")
    watch = Audit(lab, *UNTRACED)
    watch.until(lambda frame: frame.vm("old")["cpu_pct"] > 20)
    (agent := watch.agent).suspend()
    end(old.process)

    def reuse():
        Path("/proc/sys/kernel/ns_last_pid").write_text(str(old.pid - 1))
        new = guests.start_guest(lab, "new", "-bios", rom)
        return new.pid == old.pid or end(new.process)

    wait_for(reuse, "the same pid")
    agent.resume()
    frame = watch.until(lambda frame: frame.vm("new")["cpu_pct"] is not None)
    assert (frame.vm("new")["pid"], frame.rows("vms", name="old")) == (old.pid, [])
    assert frame.vm("new")["cpu_pct"] < 20


def test_an_agent_that_is_killed_is_started_again(lab):
    steady(lab)
    watch = Audit(lab, *UNTRACED, stderr=subprocess.PIPE)
    terminal = Terminal(lab, *VMTOP, *UNTRACED, "-d", "600", size=(120, 30))
    terminal.until("steady")
    terminal.type("d0.2\r")
    terminal.until("own CPU")
    watch.recovers()
    psutil.Process(terminal.process.pid).children()[0].kill()
    terminal.until("killed by signal 9; trying again. These figures are old.")
    terminal.until(lambda text: "are old" not in text and "own CPU" in text)
    watch.agent.kill()
    assert b"killed by signal 9; trying again" in watch.process.stderr.readline()
    watch.recovers()


def test_qmp_peers_that_talk_nonsense(lab):
    refusals = {
        "garbage": "does not speak QMP",
        "half": "no answer",
        "endless": "over 8 MiB|large replies at once",
        "flood": "more than 10000 events",
        "nested": "nested too deeply",
        "swollen": "over 200,000 values|large replies at once",
        "huge": "over 64 bits",
    }
    steady(lab)
    watch = Audit(lab, *UNTRACED)
    watch.recovers()
    rss_bytes = watch.agent.memory_info().rss
    (program := lab.directory / "qemu-system-x86_64").symlink_to(os.path.realpath(sys.executable))
    for mode in refusals:
        (file := lab.directory / mode).write_text(mode)
        for copy in range(8 if mode == "endless" else 1):
            options = ("-name", mode, "-qmp", f"unix:{file}-{copy},server,nowait")
            lab.spawn(program, "-I", "-S", fake_qmp.__file__, file, *options)
    for mode, words in refusals.items():
        vm = watch.until(lambda f, m=mode, w=words: re.search(w, f.vm(m)["monitor_detail"])).vm(
            mode
        )
        assert vm["ios_per_s"] is None
    watch.until(lambda frame: frame.vm("steady")["ios_per_s"] > 0)
    peak_kib = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{watch.agent.pid}/status").read_text())
    assert int(peak_kib[1]) * 1024 < rss_bytes + (100 << 20)
    for mode in refusals:
        (lab.directory / mode).write_text("well")
    watch.until(lambda frame: all(frame.vm(mode)["state"] == "running" for mode in refusals))


def test_another_users_qemu_cannot_lead_root_to_a_socket_or_into_a_shell(lab):
    need("root", "setpriv")
    name = "=$(touch pwned);\x1b]0;x\x07`id`"
    lab.directory.chmod(0o777)
    (own := lab.directory / "own").mkdir(mode=0o777)
    own.chmod(0o777)
    (roots := lab.directory / "roots").mkdir()
    private = lab.enter_context(
        socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    )
    private.bind(str(roots / "q"))
    private.listen()
    nobody = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
    (image := guests.boot_disk(lab, "read", hz=19)).chmod(0o666)
    options = {"qmp": False, "prefix": nobody, "drive": "cache=unsafe"}
    guests.disk_guest(lab, f"guest={name}", image, "-qmp", f"unix:{own}/q,server,nowait", **options)
    watch = Audit(lab, *UNTRACED, interval_s=0.2)
    watch.until(lambda frame: frame.vm(name)["ios_per_s"] > 0 and frame["findings"])
    own.rename(lab.path("-moved"))
    own.symlink_to(roots)
    watch.until(lambda frame: "leads to another" in frame.vm(name)["monitor_detail"])
    with pytest.raises(BlockingIOError):
        private.accept()
    for form in ("text", "csv"):
        text = run(*VMTOP, "dump", "vms", "-n", 1, "-d", 0.1, "--format", form, *UNTRACED)
        assert "touch pwned" in text
        assert "\x1b" not in text
    assert not re.search(r'(^|,)"?=', text)
    assert not (lab.directory / "pwned").exists()


def test_every_core_is_busy(lab):
    steady(lab)
    watch = Audit(lab, *UNTRACED)
    hogs = [lab.spawn("sha256sum", "/dev/zero") for _ in range(6 * os.cpu_count())]
    watch.until(lambda f: f["system"][0]["cpu_pct"] > 90 and f.vm("steady")["ios_per_s"] > 0)
    assert all(watch.next().vm("steady")["cpu_pct"] != 0 for _ in range(4))
    for hog in hogs:
        hog.kill()
    watch.recovers()


def test_a_low_limit_on_open_files(lab):
    steady(lab)
    for number in range(6):
        guests.rom_guest(lab, f"idle-{number}", "idle", "-smp", "4")
    watch = Audit(lab, *UNTRACED, prefix=("prlimit", "--nofile=40:40"))
    watch.recovers()
    watch.until(lambda f: all(f.vm(f"idle-{n}")["steal_pct"] is not None for n in range(6)))
    watch.agent.rlimit(resource.RLIMIT_NOFILE, (3, 40))
    frame = watch.until(lambda frame: "may open no more files" in frame.source("threads")["detail"])
    assert frame.source("threads")["fix"] == "raise ulimit -n"
    watch.agent.rlimit(resource.RLIMIT_NOFILE, (40, 40))
    watch.recovers()


_SHIFTED_CLOCK = """
import os, time
real = time.time_ns
time.time_ns = lambda: real() + int(os.readlink({!r})) * 10**9
"""


def test_a_clock_that_jumps_and_a_host_that_sleeps(lab):
    """A test can neither set the clock nor suspend the machine. To vmtop, a suspend is a jump."""

    def shift(seconds):
        (draft := lab.path(".link")).symlink_to(str(seconds))
        draft.replace(lab.directory / "shift")

    shift(0)
    (lab.directory / "sitecustomize.py").write_text(_SHIFTED_CLOCK.format(f"{lab.directory}/shift"))
    steady(lab)
    watch = Audit(lab, *UNTRACED, env=os.environ | {"PYTHONPATH": str(lab.directory)})
    watch.recovers()
    for seconds, words in ((7200, "2h00m ahead, or the host was suspended"), (0, "back by 2h00m")):
        shift(seconds)
        frame = watch.until(lambda frame, w=words: w in frame.row("events", kind="clock")["text"])
        assert frame["interval_s"] < 60
        watch.recovers()


def test_a_frozen_filesystem_is_named_until_it_thaws(lab):
    point = devices.filesystem(lab, 128 << 20)
    run("cp", guests.boot_disk(lab, "write", hz=HZ), point / "a.img")
    guests.disk_guest(lab, "steady", point / "a.img")
    watch = Audit(lab, *UNTRACED)
    watch.until(lambda frame: frame.vm("steady")["ios_per_s"] > 0)
    with devices.frozen(point):
        frame = watch.until(lambda frame: frame.row("findings", kind="disk-stalled"))
        assert frame.vm("steady")["await_ms"] is None
    watch.until(lambda frame: frame.vm("steady")["ios_per_s"] > 0)
