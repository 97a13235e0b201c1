import math

import pytest

from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.tracing.ftrace.block import BlockTracer
from vmtop.collectors.tracing.ftrace.exits import ExitTracer
from vmtop.collectors.tracing.ftrace.instance import Chunk, count_lost
from vmtop.collectors.tracing.ftrace.lines import block_events, kvm_events
from vmtop.collectors.tracing.ftrace.runq import RunqTracer
from vmtop.collectors.tracing.totals.block import fair_share
from vmtop.collectors.tracing.totals.exits import MAX_NAMES
from vmtop.collectors.tracing.totals.owners import Owners
from vmtop.collectors.vms.facts import TraceCoverage
from vmtop.collectors.vms.guest import Guests


def line(event, comm="CPU 0/KVM", tid=12, columns="[002] d..1.", time="116142.685923"):
    return f"{comm:>16}-{tid:<7} {columns} {time}: {event}\n".encode()


@pytest.mark.parametrize(
    ("event", "kind", "name"),
    [
        ("exit: reason IO_INSTRUCTION rip 0xc45b info 700040 0", "exit", "IO_INSTRUCTION"),
        ("exit: vcpu 3 reason HLT rip 0xff info1 0x0 info2 0x0 error_code 0x0", "exit", "HLT"),
        ("exit: vcpu 0 reason io rip 0xf info1 0x8 error_code 0x0 requests 0x0", "exit", "io"),
        ("exit: vcpu 0 reason PF excp rip 0xf006b info1 0x0", "exit", "PF excp"),
        ("exit: vcpu 0 reason 0x4b rip 0xf006b info1 0x0", "exit", "0x4b"),
        ("exit: TRAP: HSR_EC: 0x0001 (WFx), PC: 0xffff8000", "exit", "WFx"),
        ("exit: IRQ: HSR_EC: 0x0000 (UNKNOWN), PC: 0xffff8000", "exit", "IRQ"),
        ("userspace_exit: reason KVM_EXIT_MMIO (6)", "user exit", "mmio"),
        ("pio: pio_write at 0x80 size 1 count 1 val 0x42 ", "port", "0x80"),
    ],
)
def test_exits_of_every_shape(event, kind, name):
    assert list(kvm_events(line(f"kvm_{event}"))) == [(12, 116142685923, kind, name.encode())]


@pytest.mark.parametrize("comm", ["CPU 0/KVM", "a-1 [0] b: c", "qemu-system-x86", "<...>"])
@pytest.mark.parametrize(
    "columns", ["[002]", "[002] d...", "(   4276) [001] .....", "(-------) [001]"]
)
def test_neither_comm_nor_columns_mislead(comm, columns):
    text = line("kvm_exit: reason HLT rip 0x1", comm, 4280, columns)
    text += line("block_rq_issue: 8,0 R 4096 () 64 + 8 [x]", comm, 4280, columns, "5.000007")
    assert list(kvm_events(text)) == [(4280, 116142685923, "exit", b"HLT")]
    assert [event[1:] for event in block_events(text)] == [
        (4280, 5_000_007, b"issue", b"8,0", b"R", 64, 8)
    ]


def test_lost_events_are_counted():
    assert count_lost(b"CPU:0 [LOST 120 EVENTS]\n" + line("x") + b"CPU:11 [LOST 3 EVENTS]\n") == 123


class Pipe:
    def read(self):
        return Chunk(b"", 0, 0)


def issue(sector, ms, extra="", size=8):
    return line(
        f"block_rq_issue: 8,0 WS 4096 () {sector} + {size} {extra}[dd]", time=f"{ms / 1e3:.6f}"
    )


def complete(sector, ms, extra="", size=8):
    event = f"block_rq_complete: 8,0 WS () {sector} + {size} {extra}[0]"
    return line(event, "<idle>", 0, time=f"{ms / 1e3:.6f}")


def latencies(*chunks):
    tracer = BlockTracer(Pipe(), 1, Owners(HostFs(), Guests()))
    for text in chunks:
        tracer.account(Chunk(text, count_lost(text), 0))
    found = tracer.snapshot().devices.get("8:0")
    return (sum(found.buckets.values()), found.max_us) if found else (0, None)


@pytest.mark.parametrize("extra", ["", "be,0,4 "])
def test_requests_are_paired_by_sector_whoever_completes_them(extra):
    text = issue(0, 0, extra) + issue(8, 1, extra) + complete(8, 3, extra)
    assert latencies(text, complete(0, 9, extra)) == (2, 9000)


def test_what_cannot_be_paired_gives_no_latency():
    assert latencies(issue(0, 0, size=0) + complete(0, 5, size=0)) == (0, None)
    assert latencies(complete(8, 5)) == (0, None)
    assert latencies(issue(8, 0) + issue(8, 4) + complete(8, 5) + complete(8, 9)) == (0, None)
    assert latencies(issue(8, 0), b"CPU:0 [LOST 2 EVENTS]\n" + complete(8, 9000)) == (0, None)


def test_a_storm_on_one_device_leaves_the_others_whole():
    assert fair_share([10, 100_000, 30], 1000) == 960
    assert fair_share([10, 30], 1000) == math.inf


@pytest.fixture
def exit_tracer(host, monkeypatch):
    host.qemu(10, "db")
    tick = host.finder(monkeypatch)
    return ExitTracer(Pipe(), 0.01, Owners(HostFs(), tick.guests)), tick()["db"]


def test_counts_are_scaled_by_closed_time_and_lost_events(exit_tracer):
    tracer, guest = exit_tracer
    text = line("kvm_exit: reason HLT rip 0x1") * 10
    tracer.account(Chunk(text, 30, 0), open_ns=5, covered_ns=100)
    tracer.account(Chunk(text, 0, 0), open_ns=100, covered_ns=100)
    trace = tracer.snapshot()
    assert (trace.vms[guest.key].reasons, trace.seen, trace.lost) == ({"HLT": 810}, 20, 30)
    assert tracer.totals.coverage() == {guest.key: TraceCoverage.SAMPLED}


def test_a_guest_cannot_fill_memory_with_ports(exit_tracer):
    tracer, guest = exit_tracer
    text = b"".join(line(f"kvm_pio: pio_read at {port:#x} size 1") for port in range(5000))
    tracer.account(Chunk(text, 0, 0), 1, 1)
    assert len(tracer.snapshot().vms[guest.key].ports) == MAX_NAMES


def at(us, event, comm="CPU 0/KVM", tid=12):
    return line(event, comm, tid, time=f"{5 + us / 1e6:.6f}")


def test_an_exit_lasts_until_the_entry_but_never_across_a_closed_window(exit_tracer):
    tracer, guest = exit_tracer
    left, back = "kvm_exit: reason CPUID rip 0x1", "kvm_entry: vcpu 0"
    tracer.account(Chunk(at(0, left) + at(7, back) + at(9, left), 0, 0), 1, 2)
    tracer.account(Chunk(at(90_000, back), 0, 0), 1, 2)
    times = tracer.snapshot().vms[guest.key].threads[12]["CPUID"]
    assert (times.count, times.timed, times.total_ns) == (4, 1, 7000)


def test_a_window_is_at_least_as_long_as_the_events_in_it(exit_tracer):
    tracer, guest = exit_tracer
    left, back = "kvm_exit: TRAP: HSR_EC: 0x0024 (DABT_LOW), PC: 0x4", "kvm_entry: PC: 0x4"
    text = b"".join(at(us, left) + at(us + 400, back) for us in range(0, 5000, 500))
    tracer.account(Chunk(text, 0, 0), open_ns=2_000_000, covered_ns=98_000_000)
    trace = tracer.snapshot()
    assert (trace.open_ns, trace.vms[guest.key].reasons) == (4_900_000, {"DABT_LOW": 200})


def test_a_wait_is_shared_among_all_who_had_the_cpu(host, monkeypatch):
    host.qemu(10, "db")
    tick = host.finder(monkeypatch)
    tracer, guest = RunqTracer(Pipe(), 1, Owners(HostFs(host.root), tick.guests)), tick()["db"]

    def switch(us, comm, tid, to):
        fields = f"prev_comm={comm} prev_pid={tid} ==> next_comm=x next_pid={to} next_prio=120"
        return at(us, f"sched_switch: {fields}", comm, tid)

    text = switch(0, "other", 900, 901)
    text += at(1000, "sched_wakeup: comm=CPU 0/KVM pid=12 prio=120 target_cpu=002", "make", 901)
    text += switch(4000, "make", 901, 902) + switch(11_000, "gcc", 902, 12)
    tracer.account(Chunk(text, 0, 0), 1, 1)
    waits = tracer.snapshot().vms[guest.key]
    assert (waits.waits.max_us, waits.programs) == (10_000, {"make": 3_000_000, "gcc": 7_000_000})

    # In a window, this wait began earlier.
    text = switch(500_000, "other", 900, 903) + switch(540_000, "xz", 903, 12)
    tracer.account(Chunk(text, 0, 0), 1, 10)
    assert tracer.snapshot().vms[guest.key].programs["xz"] == 400_000_000
