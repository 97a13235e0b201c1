"""Exits as the host tier saw them on arm64 and x86, and WFE, which its emulator never traps."""

import pytest

from tests.support import saved_hosts
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.tracing.bpf import formats
from vmtop.collectors.tracing.bpf.exits import ARM64_EXIT, REASON_WFE, ExitProbes, ReasonNames
from vmtop.collectors.tracing.bpf.tallies import Kind, Tally
from vmtop.collectors.tracing.ftrace.exits import ExitTracer
from vmtop.collectors.tracing.ftrace.instance import Chunk
from vmtop.collectors.tracing.totals.exits import MAX_ADDRESSES, ExitTotals
from vmtop.collectors.tracing.totals.owners import Owners
from vmtop.sample.trace import ExitTimes, VmExits

TRAP, WFX = 2, 1


def format_of(machine, event):
    return (saved_hosts.FIXTURES / f"{machine}-{event}.txt").read_text()


def names(machine):
    return ReasonNames(format_of(machine, "kvm_exit"), format_of(machine, "kvm_userspace_exit"))


@pytest.mark.parametrize(
    ("machine", "group", "number", "name"),
    [
        ("arm64", TRAP, WFX, "WFx"),
        ("arm64", TRAP, 0x24, "DABT_LOW"),
        ("arm64", TRAP, 0x3C, "BRK64"),
        ("arm64", TRAP, 0, "UNKNOWN"),
        ("arm64", TRAP, 0x3F, "0x3f"),
        ("arm64", 0, 0, "IRQ"),
        ("arm64", 1, 0, "SERROR"),
        ("arm64", 3, 0, "0x3"),
        ("x86", 1, 12, "HLT"),
        ("x86", 1, 1 << 31 | 33, "INVALID_STATE"),
        ("x86", 2, 0x78, "hlt"),
        ("x86", 2, 0x4E, "PF excp"),
        ("x86", 2, REASON_WFE, "0x100"),
    ],
)
def test_reasons_have_the_kernels_names(machine, group, number, name):
    assert names(machine).of_exit(group, number) == name
    assert names(machine).of_user_exit(6) == "mmio"


def test_the_event_of_arm64_becomes_a_struct_with_its_offsets():
    text = formats.as_struct(ARM64_EXIT.event, format_of("arm64", "kvm_exit"), ARM64_EXIT.fields)
    assert "char before_ret[8]; s32 ret; char before_esr_ec[0]; u32 esr_ec;" in text


def test_a_format_file_that_is_cut_short_gives_numbers_for_names():
    text = format_of("arm64", "kvm_exit")
    found = {ReasonNames(text[:end], "").of_exit(TRAP, 0x24) for end in range(0, len(text), 7)}
    assert found == {"0x24", "0x2", "DABT_LOW"}


def test_a_recorded_arm64_guest_has_reasons_and_times():
    """Each round of this guest has two accesses to a device, one hypercall, and perhaps a sleep."""
    frame = saved_hosts.frames("arm64-exits-ftrace")[-1]
    rows = {row["reason"]: row for row in frame.rows("exits", vm="web", source="ftrace")}
    device, call, halt = rows["DABT_LOW"], rows["HVC64"], rows["WFx"]
    assert device["per_s"] == pytest.approx(2 * call["per_s"], rel=0.1)
    assert 0 < device["user_us"] < device["mean_us"]
    assert (halt["halt_ms"] > 50, halt["mean_us"], halt["cost_pct"]) == (True, None, None)


def test_debugfs_alone_has_the_reasons_of_arm64():
    frame = saved_hosts.frames("arm64-exits-debugfs")[-1]
    rates = {row["reason"]: row["per_s"] for row in frame.rows("exits", source="debugfs")}
    assert rates["mmio"] == pytest.approx(2 * rates["hvc"], rel=0.1)
    assert 0 < rates["wfi"] < rates["hvc"]


@pytest.fixture
def owners(host, monkeypatch):
    host.qemu(10, "db")
    discover = host.finder(monkeypatch)
    discover()
    return Owners(HostFs(), discover.guests)


_SLEEP_AND_SPIN = {"WFx": ExitTimes(1, 1, 5_000_000), "WFE": ExitTimes(1, 1, 3000)}


def test_ftrace_tells_a_spin_from_a_halt(owners):
    trap = "kvm_exit: TRAP: HSR_EC: 0x0001 (WFx), PC: 0x54"
    events = (
        *((0, trap), (1, "kvm_wfx_arm64: guest executed wfi at: 0x54"), (5000, "kvm_entry: PC: 0")),
        *((6000, trap), (6001, "kvm_wfx_arm64: guest executed wfe at: 0x54")),
        (6003, "kvm_entry: PC: 0x58"),
    )
    text = "".join(f"{'CPU 0/KVM':>16}-12 [000] 1.{us:06}: {event}\n" for us, event in events)
    tracer = ExitTracer(None, 1, owners)
    tracer.account(Chunk(text.encode(), 0, 0), 1, 1)
    (vm,) = tracer.snapshot().vms.values()
    assert vm.threads == {12: _SLEEP_AND_SPIN}


def test_bpf_tells_a_spin_from_a_halt(owners):
    class Module:
        def format_of(self, hook):
            return format_of("arm64", hook.event.removeprefix("kvm/"))

    tallies = (
        (Kind.WFE, WFX, 1, 0),
        (Kind.EXIT, WFX, 2, 0),
        (Kind.EXIT_TIME, WFX, 1, 5_000_000),
        (Kind.EXIT_TIME, REASON_WFE, 1, 3000),
    )
    probes = ExitProbes(Module(), 1, owners)
    probes.account([Tally(k, 12, TRAP, b, n, ns, ns, 0, b"") for k, b, n, ns in tallies], 1, 1)
    (vm,) = probes.snapshot().vms.values()
    assert vm.threads == {12: _SLEEP_AND_SPIN}


def test_ftrace_counts_each_access_once_and_keeps_no_data(owners):
    events = (
        "kvm_mmio: mmio unsatisfied-read len 4 gpa 0xfed000f0 val 0x0",
        "kvm_mmio: mmio read len 4 gpa 0xfed000f0 val 0x5ec2e7",
        "kvm_mmio: mmio write len 4 gpa 0xfed000f0 val 0x5ec2e7",
        "kvm_fast_mmio: fast mmio at gpa 0xfe003000",
    )
    text = "".join(f"{'CPU 0/KVM':>16}-12 [000] 1.000001: {event}\n" for event in events)
    tracer = ExitTracer(None, 1, owners)
    tracer.account(Chunk(text.encode(), 0, 0), 1, 1)
    (vm,) = tracer.snapshot().vms.values()
    assert vm == VmExits(addresses={"0xfed000f0": 2, "0xfe003000": 1})


def test_a_busy_address_stays_among_many_and_makes_a_storm_in_its_second_period(owners):
    totals, storms = ExitTotals(owners), []
    for count in (9000, 9000, 10):
        totals.add_accesses([(count, 12, "0xbusy"), *((1, 12, hex(n)) for n in range(500))])
        totals.cover(10**9, 10**9, 1, 0)
        storms.append(any(totals.mmio_storms.values()))
    (vm,) = totals.snapshot().vms.values()
    assert (len(vm.addresses), vm.addresses["0xbusy"]) == (MAX_ADDRESSES, 18_010)
    assert storms == [False, True, False]
