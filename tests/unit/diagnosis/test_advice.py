"""The commands for hosts that the lab lacks: systemd, cgroup v2, Proxmox and Incus."""

import subprocess

import pytest
from msgspec.structs import replace

from tests.support.fake_host import stat_line
from tests.support.loads import diagnosed, host_samples
from tests.support.samples import last_frame, sample
from vmtop.collectors.host.controls import ControlsCollector
from vmtop.collectors.vms.guest import Guests
from vmtop.diagnosis.advice import cpu, disks, targets
from vmtop.diagnosis.suspects import Suspects
from vmtop.model.storage.disk_users import DiskUserRow
from vmtop.model.storage.drive_setup import QEMU, LimitRow
from vmtop.sample.controls import Autogroup, ControlGroup, Controlled, Controls
from vmtop.sample.resources import Quota
from vmtop.sample.vms import Vms
from vmtop.sample.wire.protocol import Request

CALM = {"db": (50, 1), "backup": (0, 0)}
STORM = {"db": (30, 30), "backup": (400, 35, 65536)}
VICTIM, HOG_VM, PROGRAM = 100, 101, 900
DB_SCOPE, USERS = "/machine.slice/db.scope", "/user.slice/user@0.service"
QEMU_SCOPE = "/machine.slice/machine-qemu.scope"


def process(name, path, effective=None, **facts):
    cgroup = ControlGroup("/sys/fs/cgroup", path, True, effective or path)
    return Controlled(name, 10**9, cpu=cgroup, io=cgroup, **facts)


def frame_with(processes, manager=None, has_systemd=True, schedulers=None):
    *_, before, now = host_samples([CALM] * 3 + [STORM] * 3)
    vms = now.sources["vms"].data.vms
    vms = {key: replace(vm, manager=manager, id=manager and str(vm.pid)) for key, vm in vms.items()}
    processes = {VICTIM: process("qemu", DB_SCOPE)} | processes
    added = {"vms": Vms(vms), "controls": Controls(processes, schedulers or {}, has_systemd)}
    return last_frame(
        *(replace(s, sources=s.sources | sample(s.seq, **added).sources) for s in (before, now))
    )


def vm(frame, name):
    return next(row for row in frame.vms if row.name == name)


@pytest.mark.parametrize(
    ("facts", "command", "undo"),
    [
        (
            process("xz", "/system.slice/backup.service", "/system.slice"),
            "systemctl set-property --runtime -- backup.service CPUQuota=20%",
            "systemctl set-property --runtime -- backup.service CPUQuota=",
        ),
        (
            process("xz", f"{USERS}/app.slice/x.scope", quota_pcts={USERS: 400}),
            "systemctl set-property --runtime -- user@0.service CPUQuota=20%",
            "systemctl set-property --runtime -- user@0.service CPUQuota=400%",
        ),
        (
            process("xz", "/system.slice/backup.service", "/", nice=5),
            "renice 19 --pid $(ls /proc/900/task)",
            "renice 5 --pid $(ls /proc/900/task)",
        ),
        (
            process("xz", "/", autogroup=Autogroup(7, 0)),
            "echo 19 > /proc/900/autogroup",
            "echo 0 > /proc/900/autogroup",
        ),
    ],
)
def test_nice_is_advised_only_where_it_has_an_effect(facts, command, undo):
    frame = frame_with({PROGRAM: facts})
    assert cpu.relieve(frame, "xz", vm(frame, "db"))[1:] == (command, undo)


@pytest.mark.parametrize(
    ("manager", "command"),
    [
        ("libvirt", "virsh schedinfo --domain 101 --live --set cpu_shares={}"),
        ("proxmox", "qm set 101 --cpuunits {}"),
    ],
)
def test_a_vms_weight_is_lowered_by_its_manager_and_can_be_restored(manager, command):
    scope = "/machine.slice/backup.scope"
    hog = process("qemu", f"{scope}/emulator", weights={f"{scope}/emulator": 100, scope: 300})
    frame = frame_with({HOG_VM: hog}, manager)
    advice = cpu.relieve(frame, vm(frame, "backup").name, vm(frame, "db"))
    assert advice[1:] == (command.format(10), command.format(300))


def test_a_vms_weight_cannot_help_a_victim_in_another_slice():
    victim, hog = process("qemu", "/system.slice/db.service"), process("qemu", DB_SCOPE)
    frame = frame_with({VICTIM: victim, HOG_VM: hog}, "libvirt")
    advice = cpu.relieve(frame, vm(frame, "backup").name, vm(frame, "db"))
    assert advice.command == "systemctl set-property --runtime -- db.scope CPUQuota=20%"


@pytest.mark.parametrize(
    ("cgroup", "command"),
    [
        (f"{QEMU_SCOPE}/libvirt/vcpu1", "--set vcpu_quota=-1"),
        (f"{QEMU_SCOPE}/libvirt/iothread1", "--set iothread_quota=-1"),
        (f"{QEMU_SCOPE}/libvirt", "--set global_quota=-1"),
        (QEMU_SCOPE, "machine-qemu.scope CPUQuota="),
    ],
)
def test_a_quota_is_lifted_by_whoever_has_set_it(monkeypatch, cgroup, command):
    monkeypatch.setattr(cpu, "_throttling", lambda *_: (cgroup, Quota(20_000, 100_000, 9, 9, 1)))
    frame = frame_with({}, "libvirt")
    assert cpu.lift_quota(frame, vm(frame, "db")).command.endswith(command)


@pytest.mark.parametrize(
    ("path", "around", "at"),
    [
        ("/qemu.slice/104.scope", "104.scope", "104.scope"),
        ("/machine.slice", "machine.slice", "machine.slice"),
        ("/system.slice/_cpu.service", "cpu.service", "cpu.service"),
        (f"{DB_SCOPE}/libvirt/vcpu0", "db.scope", None),
        (f"{USERS}/app.slice/x.scope", "user@0.service", None),
        ("/lxc.payload.web/system.slice/nginx.service", None, None),
        ("/a.slices/b.service", None, None),
        ("/init.scope", None, None),
        ("/", None, None),
    ],
)
def test_only_the_systems_own_units_are_named(path, around, at):
    unit = targets.unit_around(path)
    assert (unit and unit.name, targets.unit_at(path)) == (around, at)


def test_a_program_is_limited_through_its_unit_on_the_device_that_it_uses():
    frame = frame_with(
        {
            PROGRAM: process("tar", "/system.slice/a b.service", devices=("8:0",), io_bytes=1),
            PROGRAM + 1: process("tar", "/system.slice/other.service", io_bytes=10**9),
        }
    )
    _, command, undo = disks.slow_down(frame, "tar", None, frame.disks[0])
    assert command.startswith(
        "systemctl set-property --runtime -- 'a b.service' 'IOReadBandwidthMax=/dev/sda "
    )
    assert undo.endswith("'a b.service' IOReadBandwidthMax= IOWriteBandwidthMax=")


def test_a_program_that_no_limit_can_reach_is_paused():
    frame = frame_with({PROGRAM: process("tar", "/")}, has_systemd=False)
    advice = disks.slow_down(frame, "tar", None, frame.disks[0])
    assert advice[1:] == ("kill -STOP 900", "kill -CONT 900")


@pytest.mark.parametrize(("queue_ms", "command"), [(25, "ionice --class idle"), (1, "kill -STOP")])
def test_ionice_is_advised_only_if_the_victim_waits_in_the_scheduler(queue_ms, command):
    frame = frame_with({PROGRAM: process("tar", DB_SCOPE, "/")}, schedulers={"sda": "bfq"})
    frame.disk_users = [
        DiskUserRow((name, "sda"), "sda", name, "", "bpf", 30, 4096, 0, queue_ms, 5)
        for name in ("tar", "db")
    ]
    assert disks.slow_down(frame, "tar", None, frame.disks[0]).command.startswith(command)


@pytest.mark.parametrize(("read_only", "warns"), [((False, True), False), ((False, False), True)])
def test_incus_is_given_the_root_disk_with_a_warning_if_another_is_writable(read_only, warns):
    frame = frame_with({}, "incus")
    drive = next(each for each in frame.vm_disks if each.vm == "backup")
    (root,) = frame.storage_of({drive.key[0]})
    frame.storage_of = lambda _: [replace(root, read_only=each) for each in read_only]
    text, command, _ = disks.slow_down(frame, drive.vm, drive, frame.disks[0])
    assert "incus config device set --project=default -- backup root limits.max=" in command
    assert ("another of its disks" in text) == warns


def test_the_command_for_proxmox_keeps_the_rest_of_the_disks_line(tmp_path):
    frame = frame_with({}, "proxmox")
    drive = replace(next(d for d in frame.vm_disks if d.vm == "backup"), name="drive-scsi1")
    _, command, undo = disks.slow_down(frame, drive.vm, drive, frame.disks[0])
    config = "scsi10: x\nscsi1: lvm:vm-101-disk-1,mbps=9,size=8G\n\n[monday]\nscsi1: old\n"
    (tmp_path / "101.conf").write_text(config)
    script = f'qm() {{ echo "$@"; }}; {command}; {undo}'.replace("/etc/pve/qemu-server", ".")
    assert subprocess.check_output(["sh", "-c", script], text=True, cwd=tmp_path) == (
        "set 101 --scsi1 lvm:vm-101-disk-1,size=8G,mbps=6.250\n"
        "set 101 --scsi1 lvm:vm-101-disk-1,size=8G\n"
    )


def test_virsh_is_given_all_limits_of_a_unit_because_it_removes_the_others():
    frame = frame_with({}, "libvirt")
    drive = next(d for d in frame.vm_disks if d.vm == "backup")
    limits = {"read_bps": 1000, "write_bps": 10**9, "iops": 500}
    frame.io_limits = [
        LimitRow((*drive.key, QEMU, kind), drive.vm, "vda", QEMU, kind, limit, None, None)
        for kind, limit in limits.items()
    ]
    lowered = disks.slow_down(frame, drive.vm, drive, frame.disks[0])
    raised = disks.raise_limit(frame, vm(frame, "backup"), frame.io_limits[0])
    assert [each.split("--live ")[1] for each in (*lowered[1:], *raised[1:])] == [
        f"--read-bytes-sec {read} --write-bytes-sec {write}"
        for read, write in ((1000, 6553600), (1000, 10**9), (2000, 10**9), (1000, 10**9))
    ]


def test_the_agent_is_asked_about_a_culprit_before_its_finding_begins_and_not_for_ever():
    suspects = Suspects()
    frames = diagnosed(host_samples([CALM] * 6 + [STORM] * 5 + [CALM] * 70))
    asked = [suspects.after(frame) for frame in frames]
    assert not frames[6].findings
    assert (asked[5], asked[6], asked[40], asked[-1]) == ((), *[("backup", "db")] * 2, ())


def test_the_collector_reads_only_what_it_is_asked_for(host, monkeypatch):
    monkeypatch.setattr("psutil.PROCFS_PATH", host.fs.proc)
    unit = "/system.slice/backup.service"
    files = {
        "proc/900/comm": "tar\n",
        "proc/900/stat": stat_line(900, "tar"),
        "proc/900/cgroup": f"0::{unit}\n",
        "proc/900/io": "read_bytes: 5\nwrite_bytes: 7\ncancelled_write_bytes: 100\n",
        "proc/901/comm": "vim\n",
        "run/systemd/system/x": "",
        "sys/fs/cgroup/cgroup.controllers": "cpu io\n",
        "sys/fs/cgroup/system.slice/cpu.weight": "50\n",
        "sys/fs/cgroup/system.slice/cpu.max": "25000 50000\n",
    }
    for name, text in files.items():
        host.write(name, text)
    collector = ControlsCollector(host.fs, Guests())
    assert collector.read().data == Controls()
    collector.handle_request(Request(suspects=("tar", "gone")))
    controls = collector.read().data
    ((pid, tar),) = controls.processes.items()
    assert (pid, tar.io_bytes, controls.has_systemd) == (900, 12, True)
    assert tar.cpu == ControlGroup("/sys/fs/cgroup", unit, True, "/system.slice")
    assert tar.weights == tar.quota_pcts == {"/system.slice": 50}
