"""VMs that end: which have died, why, and which have only been stopped."""

import signal
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from tests.support.failing_host import GIB
from tests.support.samples import SECOND
from tests.support.stepped_host import found
from vmtop.diagnosis import mutes
from vmtop.diagnosis.advice import managers
from vmtop.diagnosis.caveats import caveats_of
from vmtop.diagnosis.verdict import judge
from vmtop.diagnosis.vms import deaths
from vmtop.sample.kernel_log import CRASH, OOM_KILL, LogEntry, MemoryHolder, OomKill
from vmtop.sample.monitor import Job

PROXMOX = ("-id", "101")
LIBVIRT = ("-chardev", "socket,id=charmonitor,fd=30,server=on,wait=off")
INCUS = ("-readconfig", "/run/incus/db/qemu.conf")


def outcome(failing, status=None, seconds=2):
    failing.end("db", status)
    frames = failing.run(seconds)
    (row,) = frames[-1].ended_vms
    return row, frames[-1].findings


def watched(failing, *arguments):
    vm = failing.server("db", *arguments)
    failing.run(3)
    return vm


@pytest.mark.parametrize(
    ("arguments", "status", "ending", "command"),
    [
        ((), signal.SIGSEGV | 0x80, "crashed", "coredumpctl list 100"),
        ((), 1 << 8, "crashed", "coredumpctl list 100"),
        ((), signal.SIGKILL, "killed", "journalctl --since=-2min"),
        (PROXMOX, signal.SIGKILL, "killed", "qm start 101"),
        (LIBVIRT, signal.SIGABRT, "crashed", "virsh start --domain db"),
        (INCUS, signal.SIGSEGV, "crashed", "incus start --project=default -- db"),
        (INCUS, signal.SIGKILL, "unknown", None),
        ((), signal.SIGTERM, "stopped", None),
        ((), None, "unknown", None),
    ],
)
def test_the_exit_status_tells_a_death(failing, arguments, status, ending, command):
    watched(failing, *arguments)
    row, findings = outcome(failing, status and int(status))
    assert row.ending == ending
    expected = [("guest-died", "critical", "db", command)] if command else []
    assert [(f.kind, f.severity, f.victim, f.command) for f in findings] == expected


def test_an_ended_vm_keeps_its_last_figures_outside_the_table_of_vms(failing):
    watched(failing)
    failing.end("db")
    frame = failing.run(3)[-1]
    (row,) = frame.ended_vms
    assert (row.ios_per_s, row.net_bytes_per_s, row.rss_bytes) == (50, 60 * 99, 2 << 20)
    assert (row.age_s, row.last_state, row.uptime_s, frame.vms) == (2, "running", 5002, [])
    assert "ended for an unknown reason: db" in caveats_of(frame)
    failing.tick += 600
    assert failing.run(1)[-1].ended_vms == []


@pytest.mark.parametrize(
    ("reported", "status", "ending"),
    [
        ({"state": "postmigrate"}, 9, "migrated"),
        ({"jobs": {"migration": Job("migration", "active")}}, None, "migrated"),
        ({"jobs": {"migration": Job("migration", "active")}}, 6, "crashed"),
        ({"jobs": {"migration": Job("migration", "failed")}}, None, "unknown"),
        ({"jobs": {"migration": Job("migration", "completed")}}, 11, "crashed"),
        ({"state": "shutdown"}, 9, "exited"),
        ({"state": "inmigrate"}, 1 << 8, "not-started"),
    ],
)
def test_the_last_state_tells_a_migration_or_a_shutdown(failing, reported, status, ending):
    failing.reported["db"] = reported
    watched(failing)
    row, findings = outcome(failing, status)
    assert (row.ending, bool(findings)) == (ending, ending == "crashed")


def libvirt_log(failing, *lines):
    def stamp(age_s):
        return f"{datetime.fromtimestamp(failing.wall_s - age_s, UTC):%Y-%m-%d %H:%M:%S}.000+0000"

    text = "".join(f"{stamp(age_s)}: {line}\n" for age_s, line in lines)
    failing.host.write("var/log/libvirt/qemu/db.log", text)


EARLIER_RUN = (90, "shutting down, reason=crashed"), (80, "starting up libvirt version: 9.0.0")


@pytest.mark.parametrize(
    ("reason", "status", "ending"),
    [
        ("destroyed", 9, "stopped"),
        ("shutdown", None, "exited"),
        ("migrated", None, "migrated"),
        ("crashed", None, "crashed"),
        ("crashed", 9, "killed"),
    ],
)
def test_libvirts_log_is_waited_for(failing, reason, status, ending):
    watched(failing, *LIBVIRT)
    libvirt_log(failing, *EARLIER_RUN)
    row, findings = outcome(failing, status)
    assert (row.is_settled, findings) == (False, [])
    libvirt_log(failing, *EARLIER_RUN, (0, f"shutting down, reason={reason}"), (0, "starting up"))
    frame = failing.run(1)[-1]
    assert (frame.ended_vms[0].ending, bool(frame.findings)) == (ending, reason == "crashed")


@pytest.mark.parametrize(
    ("task", "finished_s_ago", "ending"),
    [
        ("qmstop:101", None, "stopped"),
        ("qmshutdown:101", 0, "exited"),
        ("qmstop:101", 60, "killed"),
        ("qmstop:1011", None, "killed"),
        ("vncproxy:101", None, "killed"),
    ],
)
def test_proxmox_may_have_sent_the_sigkill(failing, task, finished_s_ago, ending):
    watched(failing, *PROXMOX)
    end = "0" if finished_s_ago is None else f"1 {failing.wall_s - finished_s_ago:08X} OK"
    upid = f"UPID:hv-9:0001E240:00BC614E:6B49D1C0:{task}:root@pam:"
    failing.host.write("var/log/pve/tasks/active", f"{upid} {end}\n")
    assert outcome(failing, 9)[0].ending == ending


def counters(failing, host, own=None, limit_hits=0):
    failing.host.write("proc/vmstat", f"oom_kill {host}\n")
    failing.host.write("sys/fs/cgroup/cgroup.controllers", "memory")
    if own is not None:
        events = f"oom {limit_hits}\noom_kill {own}\n"
        failing.host.write("sys/fs/cgroup/vms/db/memory.events", events)
        failing.host.write("sys/fs/cgroup/vms/db/memory.max", str(2 * GIB))


def in_a_cgroup(failing):
    counters(failing, 7, 0)
    failing.server("db")
    failing.host.write("proc/100/cgroup", "0::/vms/db/emulator\n")
    failing.run(3)


def test_a_cgroups_counters_tell_that_its_limit_killed(failing):
    in_a_cgroup(failing)
    counters(failing, 8, 1, limit_hits=1)
    (finding,) = outcome(failing, 9)[1]
    assert (finding.kind, finding.severity) == ("memory-oom-kill", "critical")
    assert finding.summary.endswith("its cgroup reached its limit of 2.0G.")


def test_without_the_kernels_log_the_largest_process_is_found(failing):
    in_a_cgroup(failing)
    failing.host.process(900, ["java"])
    failing.host.write("proc/900/status", f"VmRSS:\t{40 << 20} kB\n")
    counters(failing, 8, 1)
    (finding,) = outcome(failing)[1]
    summary = "db was probably killed for memory just now: the host ran out, and java held 40G."
    assert (finding.summary, finding.culprit) == (summary, "java")


@pytest.mark.parametrize("limit_hits", [0, 1])
def test_zfs_is_evidence_only_if_the_host_ran_out(failing, limit_hits):
    in_a_cgroup(failing)
    counters(failing, 8, 1, limit_hits)
    failing.end("db", 9)
    frame = failing.run(2)[-1]
    frame.system[0].arc_bytes = 32 * GIB
    (symptom,) = deaths.oom_kills(frame)
    assert any(line.endswith("now holds 32G") for line in symptom.evidence) != bool(limit_hits)


def test_a_kill_in_another_cgroup_is_not_the_vms(failing):
    in_a_cgroup(failing)
    counters(failing, 8, 0)
    assert outcome(failing)[1] == []


def test_an_earlier_kill_in_its_cgroup_is_not_the_vms(failing):
    in_a_cgroup(failing)
    counters(failing, 8, 1, limit_hits=1)
    failing.run(5)
    assert outcome(failing)[1] == []


def kill_entry(time_ns, pid, *holders, task="qemu-system-x86", **fields):
    kill = OomKill("host", 8 * GIB, holders=holders)
    return LogEntry(OOM_KILL, time_ns, time_ns, pid=pid, task=task, oom=kill, **fields)


def test_the_log_may_show_that_another_process_was_killed(failing):
    counters(failing, 7)
    watched(failing)
    counters(failing, 8)
    failing.log.append(kill_entry(failing.now_ns, 555, task="java"))
    assert outcome(failing)[1] == []


@pytest.mark.parametrize(
    ("holders", "culprit"),
    [
        ([MemoryHolder(n, "php-fpm", 6 * GIB) for n in (7, 8, 9)], "php-fpm"),
        ([MemoryHolder(7, "ceph-osd", 6 * GIB)], None),
        ([MemoryHolder(7, "kvm", 30 * GIB, vm="7@1", vm_name="big")], "big"),
    ],
)
def test_the_kernels_table_names_who_held_the_memory(failing, holders, culprit):
    watched(failing)
    failing.server("web")
    failing.run(1)
    failing.end("web")
    failing.log += [kill_entry(failing.now_ns, pid, *holders) for pid in (100, 200)]
    failing.end("db")
    (finding,) = failing.run(2)[-1].findings
    assert (set(finding.victims), finding.culprit) == ({"db", "web"}, culprit)
    assert (holders[0].vm_name or holders[0].name) in finding.evidence


@pytest.mark.parametrize(
    ("fields", "age_s", "expected"),
    [
        ({"vm_name": "104", "task": "kvm"}, 300, ["critical qm start 104"]),
        ({"vm_name": "mydb"}, 300, ["warning dmesg"]),
        ({"vm_name": "web"}, 601, []),
        ({}, 60, ["warning dmesg"]),
        ({}, 300, ["info dmesg"]),
        ({"task": "swtpm", "vm_name": "web"}, 60, []),
    ],
)
def test_a_kill_before_vmtop_started(failing, fields, age_s, expected):
    failing.server("my_db", *LIBVIRT)
    failing.log.append(kill_entry(failing.now_ns - age_s * SECOND, 77, is_old=True, **fields))
    findings = failing.run(2)[-1].findings
    assert [f"{f.severity} {f.command}".partition(" --")[0] for f in findings] == expected


def test_a_segfault_in_the_log_tells_a_crash(failing):
    watched(failing)
    text = "CPU 0/KVM[102]: segfault at 0"
    failing.log.append(LogEntry(CRASH, failing.now_ns, failing.now_ns, vm="100@100", text=text))
    row, (finding,) = outcome(failing)
    assert row.ending == "crashed"
    assert text in finding.evidence


def test_the_parent_of_a_qemu_that_daemonizes_is_no_vm_that_ended(failing):
    failing.reported["db"] = {"state": None}
    failing.server("db")
    failing.host.process(900, ["/usr/bin/qemu-system-x86_64", "-name", "db", "-daemonize"])
    assert len(failing.run(3)[-1].vms) == 2
    failing.host.end(900)
    assert failing.run(2)[-1].ended_vms == []


def test_a_vm_that_runs_again_is_only_a_warning(failing):
    watched(failing, *PROXMOX)
    outcome(failing, 11)
    failing.server("db", *PROXMOX)
    (finding,) = failing.run(8)[-1].findings
    assert (finding.severity, finding.undo) == ("warning", None)


def test_a_vm_that_dies_again_and_again_is_one_victim(failing):
    for run in range(3):
        watched(failing, *PROXMOX)
        failing.end("db", 11)
        failing.vms[f"run {run}"] = failing.vms["db"]  # So that the next has another pid.
        frame = failing.run(2)[-1]
    (finding,) = frame.findings
    assert finding.summary.endswith("SIGSEGV. It has died 3 times in 10 minutes.")
    assert (finding.victims, finding.undo) == (("db",), "qm shutdown 101")


@pytest.mark.parametrize(
    ("fields", "command"),
    [
        ({"manager": "proxmox", "id": "101"}, "qm reset 101 && qm resume 101"),
        ({"manager": "incus", "project": "team"}, "incus restart --force --project=team -- db"),
        ({"manager": "nova", "uuid": "a-b"}, "openstack server reboot --hard -- a-b"),
        ({}, ""),
    ],
)
def test_a_dead_guest_is_not_asked_to_shut_down(failing, fields, command):
    failing.server("db")
    assert managers.reboot(replace(failing.run(2)[-1].vms[0], **fields)) == command


@pytest.mark.parametrize(
    ("reported", "kind"),
    [
        ({"state": "internal-error"}, "guest-dead"),
        ({"state": "guest-panicked"}, "guest-dead"),
        ({"state": "watchdog"}, "guest-dead"),
        ({"state": "paused", "reason": "unknown"}, "guest-halted"),
        ({"state": "paused", "reason": "user"}, None),
        ({"state": "shutdown"}, None),
    ],
)
def test_states_in_which_the_guest_is_dead(failing, reported, kind):
    failing.server("db")
    failing.reported["db"] = reported
    assert found(failing.run(5)) == ({(kind, "db")} if kind else set())


def test_a_muted_dead_guest_is_still_not_ok(failing, monkeypatch):
    monkeypatch.setattr(mutes, "MUTES", [mutes.Mute("guest-dead")])
    failing.server("db")
    failing.reported["db"] = {"state": "watchdog"}
    assert "dead-vm" in [doubt.reason for doubt in judge(failing.run(3)[-1], []).doubts]


@pytest.mark.parametrize(
    "junk", ["\0\udcff" * 99, "9999-99-99 99:99:99.999+0000: shutting down, reason=\x1b[1m\n"]
)
def test_junk_in_libvirts_log_is_no_reason(failing, junk):
    watched(failing, *LIBVIRT)
    failing.host.write("var/log/libvirt/qemu/db.log", junk)
    row, findings = outcome(failing, seconds=4)
    assert (row.ending, row.is_settled, findings) == ("unknown", True, [])
