import math

import pytest

from vmtop.collectors.ftrace.block import BlockTracer, fair_share
from vmtop.collectors.ftrace.exits import MAX_NAMES, ExitTracer
from vmtop.collectors.ftrace.instance import Chunk, count_lost
from vmtop.collectors.ftrace.lines import block_events, count_kvm_events


def line(event, comm="CPU 0/KVM", tid=12, columns="[002] d..1.", time="116142.685923"):
    return f"{comm:>16}-{tid:<7} {columns} {time}: {event}\n".encode()


@pytest.mark.parametrize(
    ("event", "table", "name"),
    [
        ("exit: reason IO_INSTRUCTION rip 0xc45b info 700040 0", "reasons", "IO_INSTRUCTION"),
        ("exit: vcpu 3 reason HLT rip 0xff info1 0x0 info2 0x0 error_code 0x0", "reasons", "HLT"),
        ("exit: vcpu 0 reason io rip 0xf info1 0x8 error_code 0x0 requests 0x0", "reasons", "io"),
        ("exit: vcpu 0 reason PF excp rip 0xf006b info1 0x0", "reasons", "PF excp"),
        ("exit: vcpu 0 reason 0x4b rip 0xf006b info1 0x0", "reasons", "0x4b"),
        ("exit: TRAP: HSR_EC: 0x0001 (WFx), PC: 0xffff8000", "reasons", "WFx"),
        ("exit: IRQ: HSR_EC: 0x0000 (UNKNOWN), PC: 0xffff8000", "reasons", "IRQ"),
        ("userspace_exit: reason KVM_EXIT_MMIO (6)", "user_reasons", "mmio"),
        ("pio: pio_write at 0x80 size 1 count 1 val 0x42 ", "ports", "0x80"),
    ],
)
def test_exits_of_every_shape(event, table, name):
    assert count_kvm_events(line(f"kvm_{event}") * 2) == {(12, table, name): 2}


@pytest.mark.parametrize("comm", ["CPU 0/KVM", "a-1 [0] b: c", "qemu-system-x86", "<...>"])
@pytest.mark.parametrize(
    "columns", ["[002]", "[002] d...", "(   4276) [001] .....", "(-------) [001]"]
)
def test_neither_comm_nor_columns_mislead(comm, columns):
    text = line("kvm_exit: reason HLT rip 0x1", comm, 4280, columns)
    text += line("block_rq_issue: 8,0 R 4096 () 64 + 8 [x]", comm, 4280, columns, "5.000007")
    assert count_kvm_events(text) == {(4280, "reasons", "HLT"): 1}
    assert list(block_events(text)) == [(5_000_007, True, b"8,0", 64)]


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
    tracer = BlockTracer(Pipe(), 1)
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
    return ExitTracer(Pipe(), tick.guests, 0.01), tick()["db"]


def test_counts_are_scaled_by_closed_time_and_lost_events(exit_tracer):
    tracer, guest = exit_tracer
    text = line("kvm_exit: reason HLT rip 0x1") * 10
    tracer.account(Chunk(text, 30, 0), open_ns=5, covered_ns=100)
    tracer.account(Chunk(text, 0, 0), open_ns=100, covered_ns=100)
    trace = tracer.snapshot()
    assert (trace.vms[guest.key].reasons, trace.seen, trace.lost) == ({"HLT": 810}, 20, 30)
    assert guest.needs_exits()  # An estimate does not replace an exact count.


def test_a_guest_cannot_fill_memory_with_ports(exit_tracer):
    tracer, guest = exit_tracer
    text = b"".join(line(f"kvm_pio: pio_read at {port:#x} size 1") for port in range(5000))
    tracer.account(Chunk(text, 0, 0), 1, 1)
    assert len(tracer.snapshot().vms[guest.key].ports) == MAX_NAMES
