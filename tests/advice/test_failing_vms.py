"""Real VMs that die, hang or run out of files: what vmtop says, and whether its command helps."""

import contextlib
import os
import resource
import signal

import pytest

from benchmarks.blind.failures.deaths import use_up_files
from tests.support import guests
from tests.support.core import run, wait_for
from tests.support.libvirt import Libvirt
from tests.support.needs import need
from tests.support.watch import Watch
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms.endings.exit_status import ProcessEvents, open_exit_statuses

NAME = "failing-vm"
OPTIONS = ("--trace-budget", "0", "--no-bpf", "--vm", NAME)
# A boot sector that reports a panic only the first time. CMOS byte 0x50 outlives a reset.
PANICS_ONCE = bytes.fromhex(
    "b050 e670 e471 84c0 750e b050 e670 b001 e671 ba0505 ee 9090 fa f4 ebfd"
)


@pytest.mark.parametrize("open_source", [ProcessEvents, lambda: open_exit_statuses(HostFs())])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGABRT])
def test_the_exit_status_is_the_parents(lab, open_source, number):
    need("root")
    guest = guests.rom_guest(lab, NAME, prefix=("prlimit", "--core=0"))
    with contextlib.closing(open_source()) as statuses:
        statuses.watch(guest.pid)
        statuses.poll()
        assert statuses.status_of(guest.pid) is None
        guest.process.send_signal(number)
        code = guest.process.wait()
        wait_for(lambda: statuses.poll() or statuses.status_of(guest.pid) is not None, "its status")
        assert os.waitstatus_to_exitcode(statuses.status_of(guest.pid)) == code


def test_prlimit_lets_a_qemu_without_files_answer_again(lab):
    guest = guests.rom_guest(lab, NAME)
    use_up_files(guest, 1)
    limits = resource.prlimit(guest.pid, resource.RLIMIT_NOFILE)
    watch = Watch(lab, *OPTIONS)
    frame = watch.until(lambda frame: frame.row("findings", kind="guest-out-of-files"))
    assert frame.row("vm_health")["open_files"] == len(os.listdir(f"/proc/{guest.pid}/fd"))
    assert frame.vm(NAME)["cpu_pct"] < 5  # vmtop has left no client for it to spin on.
    (finding,) = trouble(frame)
    run("sh", "-c", finding["command"])
    assert guest.qmp("query-status")["running"]
    watch.until(lambda frame: frame.vm(NAME)["monitor_status"] == "ok" and not trouble(frame))
    run("sh", "-c", finding["undo"])
    assert resource.prlimit(guest.pid, resource.RLIMIT_NOFILE) == limits


def defined(lab, libvirt, code=b"\xfa\xf4\xeb\xfd", **parts):
    image = lab.path(".img")
    image.write_bytes((code.ljust(510, b"\0") + b"\x55\xaa").ljust(1 << 20, b"\0"))
    pid = libvirt.create(NAME, image, **parts)
    (xml := lab.path(".xml")).write_text(libvirt.virsh("dumpxml", NAME))
    libvirt.virsh("define", xml)
    return pid


def trouble(frame):
    """Leaves out what a busy machine causes."""
    rows = (row for row in frame["findings"] if row["severity"] != "info")
    return [row for row in rows if row["kind"].startswith("guest-")]


def test_virsh_starts_a_killed_domain_and_a_destroyed_one_raises_nothing(lab):
    libvirt = Libvirt(lab)
    pid, watch = defined(lab, libvirt), Watch(lab, *OPTIONS, prefix=libvirt.prefix)
    watch.until(lambda frame: frame.vm(NAME)["cpu_pct"] is not None)
    libvirt.virsh("destroy", NAME)
    frame = watch.until(lambda frame: frame.row("ended_vms", pid=pid, ending="stopped"))
    assert trouble(frame) == []
    libvirt.virsh("start", NAME)
    pid = watch.until(lambda frame: frame.vm(NAME)["cpu_pct"] is not None).vm(NAME)["pid"]
    os.kill(pid, signal.SIGKILL)
    (finding,) = trouble(watch.until(trouble))
    assert (finding["kind"], finding["severity"]) == ("guest-died", "critical")
    libvirt.run("sh", "-c", finding["command"])
    watch.until(lambda frame: frame.row("ended_vms", pid=pid, ending="killed")["runs_again"])


def test_virsh_resets_a_guest_that_has_panicked(lab):
    libvirt = Libvirt(lab)
    parts = {"more": "<on_crash>preserve</on_crash>", "devices": "<panic model='isa'/>"}
    defined(lab, libvirt, PANICS_ONCE, **parts)
    watch = Watch(lab, *OPTIONS, prefix=libvirt.prefix)
    (finding,) = trouble(watch.until(trouble))
    assert finding["kind"] == "guest-dead"
    libvirt.run("sh", "-c", finding["command"])
    watch.until(lambda frame: frame.vm(NAME)["state"] == "running" and not trouble(frame))


def test_an_internal_error_is_found_although_libvirt_has_no_state_for_it(lab):
    need("kvm")
    libvirt, rom = Libvirt(lab), lab.path(".rom")
    # Its idle loop becomes a jump to an address without memory, from which KVM cannot fetch.
    loop, jump = bytes.fromhex("b042 e6e9 f4 ebfd"), bytes.fromhex("b8 00002000 ffe0")
    rom.write_bytes(guests.rom(lab, "idle").read_bytes().replace(loop, jump))
    defined(lab, libvirt, rom=rom)
    (finding,) = trouble(Watch(lab, *OPTIONS, prefix=libvirt.prefix).until(trouble))
    assert finding["kind"] == "guest-halted"
    assert "KVM internal error" in libvirt.run("sh", "-c", finding["command"])


def test_a_qemu_that_may_not_use_kvm_falls_back_to_tcg(lab):
    no_kvm = ("unshare", "--mount", "sh", "-c", 'mount --bind /dev/null /dev/kvm; exec "$@"', "sh")
    options = ("-name", NAME, "-machine", "accel=kvm:tcg", "-nodefaults", "-display", "none")
    lab.spawn(*no_kvm, "qemu-system-x86_64", *options, "-bios", guests.rom(lab, "idle"))
    frame = Watch(lab, *OPTIONS).until(lambda frame: frame.row("findings", kind="guest-emulated"))
    assert "fell back" in frame.row("findings", kind="guest-emulated")["summary"]
