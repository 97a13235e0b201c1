import errno
import os
import time

import msgspec
import pytest

from tests.support.kernel_log import MESSAGES, NEW_OOM, OLD_OOM, FakeLog
from tests.support.samples import SECOND, sample
from tests.support.stepped_host import VCPU, SteppedHost
from vmtop.collectors.base import Unavailable
from vmtop.collectors.host.kmsg import records
from vmtop.collectors.host.kmsg.clock import LogClock
from vmtop.collectors.host.kmsg.entries import MAX_ENTRIES
from vmtop.collectors.host.kmsg.ports import FormerPorts
from vmtop.recording.anonymize import Anonymizer
from vmtop.sample.kernel_log import FormerPort, MemoryHolder

_NOT_NAMES = {"kind", "time_ns", "last_ns", "is_old", "text", "unknown_text"}


def test_each_message_gives_its_kind_and_names(host):
    log = FakeLog(host)
    for age, (_, _, text) in enumerate(MESSAGES):
        log.add(text, ago_s=1000 - age)
    for entry, (kind, names, text) in zip(log.entries(), MESSAGES, strict=True):
        found = {f"{k}={v}" for k, v in msgspec.to_builtins(entry).items() if k not in _NOT_NAMES}
        assert (entry.kind, found) == (kind, set(filter(None, names.split(",")))), text


def test_ordinary_messages_and_those_of_user_space_are_left_out(host):
    log = FakeLog(host).add(NEW_OOM + "I/O error, dev sda, sector 1", priority=8 + 3)
    log.add("kvm [1]: IPA Size Limit: 44 bits\nata2: SATA link down (SStatus 0)", priority=6)
    log.add("pcieport 0000:00:1c.0: pciehp: Slot(1): Link Down", priority=6)
    log.add(r"x\x0anfs: server a OK (7): drop_caches: 3", priority=6)
    assert log.entries() == []


def test_the_links_whose_last_message_is_that_of_leaving_a_bridge():
    ports = FormerPorts()
    messages = (
        "device eno1 entered promiscuous mode",
        "vmbr0: port 1(eno1) entered forwarding state",
        "device eno1 left promiscuous mode",
        "vmbr0: port 1(eno1) entered disabled state",
        "vmbr1: port 1(eno2) entered disabled state",  # It moves to Open vSwitch, and leaves that.
        "ixgbe 0000:3b:00.1 eno2: entered promiscuous mode",
        "ixgbe 0000:3b:00.1 eno2: left promiscuous mode",
        "vmbr2: port 1(bond0.7) entered disabled state",
        "vmbr2: port 1(bond0.7) entered forwarding state",
        "bond1: left promiscuous mode",
        "vmbr0: port 2(tap100i0) entered disabled state",
    )
    for time_ns, text in enumerate(messages):
        ports.take(text, time_ns)
    assert ports.latest == {
        "eno1": FormerPort(3, "vmbr0", 0),
        "eno2": FormerPort(6, None, 5),
        "bond1": FormerPort(9),
    }


def test_the_rest_of_a_report_makes_no_entries(host):
    report = (
        "INFO: task a:1 blocked for more than 120 seconds.\n      Not tainted 6.1\nkvm_amd: rip: 1"
    )
    assert [entry.kind for entry in FakeLog(host).add(report).entries()] == ["hung-task"]


def test_an_oom_report_of_linux_4_18_with_64k_pages(host):
    (entry,) = FakeLog(host).add(OLD_OOM).entries()
    assert (entry.pid, entry.task, entry.vm, entry.vm_name) == (700, "qemu-kvm", None, "erp-7")
    oom = entry.oom
    assert (oom.scope, oom.cgroup, oom.limit_bytes) == ("cgroup", "/machine.slice", 4 << 30)
    assert oom.holders == (
        MemoryHolder(700, "qemu-kvm", oom.rss_bytes, 10 << 16),
        MemoryHolder(801, "12 backup", 20000 << 16),
    )


def test_an_oom_report_that_spans_two_reads_and_a_kill_without_one(host):
    first, _, rest = NEW_OOM.partition("[    801]")
    log = FakeLog(host).add(first)
    assert log.entries() == []
    log.add(
        f"[    801]{rest}"
        "Memory cgroup out of memory: Killed process 9 (a) b) total-vm:8kB, anon-rss:4kB"
    )
    full, bare = log.entries()
    assert (full.vm_name, full.oom.scope, full.oom.cgroup) == ("104", "host", None)
    assert [(h.name, h.rss_bytes >> 12) for h in full.oom.holders] == [
        ("payroll", 600000),
        ("kvm", 500000),
    ]
    assert (bare.task, bare.oom.scope, bare.oom.rss_bytes, bare.oom.holders) == (
        "a) b",
        "cgroup",
        4096,
        (),
    )


def test_a_thread_of_a_vm_that_has_just_gone_is_tied_to_it(host, monkeypatch):
    stepped = SteppedHost(host, monkeypatch)
    pid, log = stepped.vm("db").pid, FakeLog(host, stepped._guests)
    stepped.sources = lambda _: {"kmsg": log.collector.read().data}
    key = stepped.run(2)[-1].vms[0].key
    del stepped.vms["db"]
    host.end(pid)
    assert stepped.run(1)[0].vms == []
    (entry,) = log.add(f"CPU 0/KVM[{pid + VCPU}]: segfault at 0 ip 1 sp 2 error 4").entries()
    assert (entry.vm, entry.vm_name, entry.is_old) == (key, "db", False)


def test_a_message_from_before_a_vm_started_is_not_tied_to_it(host, monkeypatch):
    stepped = SteppedHost(host, monkeypatch)
    host.qemu(700, "db", start=400_000 * os.sysconf("SC_CLK_TCK"))
    stepped._collectors[0].read()
    log = FakeLog(host, stepped._guests)
    for ago_s in (200_000, 50):
        log.add("INFO: task kvm:700 blocked for more than 120 seconds.", ago_s)
    assert [entry.vm_name for entry in log.entries()] == [None, "db"]


def test_a_bus_address_is_tied_to_its_disk(host):
    host.write("sys/class/ata_port/ata3/device/host2/target2:0:0/2:0:0:0/block/sdc/dev", "")
    host.write("sys/class/scsi_device/4:0:0:1/device/block/sdd/dev", "")
    text = "ata3: hard resetting link\nata4: hard resetting link\nsd 4:0:0:1: Device offlined"
    log = FakeLog(host).add(text)
    assert [entry.device for entry in log.entries()] == ["sdc", None, "sdd"]
    assert [entry.count for entry in log.add(text).entries()] == [2, 2, 2]


def test_old_messages_keep_their_time_and_new_ones_correct_the_clock(host, monkeypatch):
    monkeypatch.setattr(time, "monotonic_ns", lambda: 1000 * SECOND)
    log = FakeLog(host).add("nfs: server a OK", ago_s=3600)
    log.entries()
    old, new = log.add("nfs: server b OK", ago_s=300).entries()
    assert (old.time_ns, old.is_old, new.time_ns, new.is_old) == (
        -2600 * SECOND,
        True,
        1000 * SECOND,
        False,
    )


def test_the_kernels_own_clock_comes_from_ftrace(host, monkeypatch):
    monkeypatch.setattr(time, "monotonic_ns", lambda: 1000 * SECOND)
    host.write(
        "sys/kernel/tracing/per_cpu/cpu0/stats", "oldest event ts: 1.0\nnow ts:   940.500000\n"
    )
    for clocks, offset_s in (("[local] global", 59.5), ("local [x86-tsc]", 0)):
        host.write("sys/kernel/tracing/trace_clock", clocks)
        assert LogClock(host.fs, is_own_kernel=True).offset_ns == offset_s * SECOND


def test_a_flood_is_counted_and_pushes_out_no_other_kind(host):
    log = FakeLog(host).add(NEW_OOM, ago_s=9)
    log.add("\n".join(f"nfs: server s{n} OK" for n in range(300)), ago_s=5)
    entries = log.add("\n".join(f"I/O error, dev sda, sector {n}" for n in range(500))).entries()
    assert (len(entries), entries[0].kind, entries[-1].count) == (MAX_ENTRIES, "oom-kill", 500)
    assert log.collector.read().data.entries is log.collector.read().data.entries


def test_overwritten_records_are_counted(monkeypatch):
    answers = [b"3,5,1,-;a\n", BrokenPipeError(), b"3,9,2,-;b\n", BlockingIOError()]

    def read(fd, size):
        if isinstance(answer := answers.pop(0), OSError):
            raise answer
        return answer

    device = records.Device(os.devnull)
    with monkeypatch.context() as patch:
        patch.setattr(os, "read", read)
        assert ([r.text for r in device.read()], device.lost) == (["a", "b"], 3)
    device.close()


def test_a_refusal_names_dmesg_restrict(host, monkeypatch):
    def refuse(path):
        raise PermissionError(errno.EPERM, "", path)

    log = FakeLog(host)
    host.write("proc/sys/kernel/dmesg_restrict", "1\n")
    monkeypatch.setattr("vmtop.collectors.host.kmsg.collector.open_log", refuse)
    with pytest.raises(Unavailable, match="dmesg_restrict") as error:
        log.entries()
    assert error.value.status == "denied"


def test_another_kind_of_file_is_not_opened(host):
    log = FakeLog(host)
    os.unlink(host.root / "dev/kmsg"), os.mkfifo(host.root / "dev/kmsg")
    with pytest.raises(Unavailable, match="not the kernel's log"):
        log.entries()


def test_no_name_is_left_after_anonymizing(host):
    log = FakeLog(host).add(OLD_OOM + NEW_OOM, ago_s=2000)
    for age, (_, _, text) in enumerate(MESSAGES):
        log.add(text, ago_s=1000 - age)
    for task in (" payroll1", " payroll2"):
        log.add(f"{task}: page allocation failure: order:4")
    text = str(Anonymizer().tree(sample(1, kmsg=log.collector.read().data)))
    secrets = ("payroll", "secret", "erp-7", "x2derp", "backup", "10.7.7.7", "52:54", "0b1e2a44")
    assert [word for word in secrets if word in text] == []
    assert "not responding, still trying" in text
