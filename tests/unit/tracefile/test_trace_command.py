import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vmtop.cli.main import main
from vmtop.tracefile.parse import exit_reason, parse_line

SHAPES = {
    "3.x": ("qemu-system-x86-23226 [002] d... 116142.685923: kvm_exit: reason IO_INSTRUCTION rip 0xc45b info 700040 0", "IO_INSTRUCTION"),
    "no flags": ("   qemu-kvm-23226 [002]  116142.685923: kvm_exit: reason HLT rip 0xff", "HLT"),
    "trace-cmd": ("  CPU 0/KVM-23226 [002]116142.685923: kvm_exit:             reason EPT_MISCONFIG rip 0xff info 0 0", "EPT_MISCONFIG"),
    "an instance": ("kvm:    CPU 0/KVM-23226 [002] d..2. 116142.685923: kvm_exit: vcpu 1 reason MSR_WRITE rip 0xf info1 0x0", "MSR_WRITE"),
    "tgid, AMD": ("  CPU 1/KVM-23226   (  23220) [002] ..... 116142.685923: kvm_exit: vcpu 1 reason PF excp rip 0xf requests 0x0", "PF excp"),
    "arm64": ("  a-1 [0] b-23226 [002] .... 116142.685923: kvm_exit: TRAP: HSR_EC: 0x0024 (DABT_LOW), PC: 0xffff", "DABT_LOW"),
    "arm64 irq": ("      <...>-23226 [002] .... 116142.685923: kvm_exit: IRQ: HSR_EC: 0x0000 (UNKNOWN), PC: 0xffff", "IRQ"),
}  # fmt: skip
TRACE = """# tracer: nop
 CPU 0/KVM-12 [000] ..... 10.000000: kvm_exit: vcpu 0 reason HLT rip 0x1
 CPU 1/KVM-13 [001] ..... 10.000100: kvm_exit: vcpu 1 reason CPUID rip 0x1
 CPU 1/KVM-13 [001] ..... 10.000103: kvm_entry: vcpu 1, rip 0x2
      qemu-10 [001] ..... 10.001000: tracing_mark_write: virtio_blk_handle_read vdev 0x1 req 0x2 sector 8
      qemu-10 [001] ..... 10.001100: block_rq_issue: 8,0 R 4096 () 8 + 8 be,0,4 [qemu]
    <idle>-0  [000] d.h1. 10.005100: block_rq_complete: 8,0 R () 8 + 8 be,0,4 [0]
      qemu-10 [001] ..... 10.006000: tracing_mark_write: virtio_blk_rw_complete vdev 0x1 req 0x2 ret 0
 CPU 0/KVM-12 [000] ..... 10.010000: kvm_entry: vcpu 0, rip 0x2
 CPU 1/KVM-13 [001] ..... 10.020000: kvm_exit: vcpu 1 reason CPUID rip 0x1
CPU:1 [LOST 7 EVENTS]
 CPU 1/KVM-13 [001] ..... 12.000000: kvm_entry: vcpu 1, rip 0x2
not a trace line
"""


@pytest.fixture
def trace(tmp_path, capsys):
    def trace(content, *options):
        (tmp_path / "t").write_bytes(content if isinstance(content, bytes) else content.encode())
        code = main(["trace", str(tmp_path / "t"), *map(str, options)])
        out, err = capsys.readouterr()
        return out if code == 0 else err

    return trace


@pytest.mark.parametrize(("text", "reason"), SHAPES.values(), ids=SHAPES)
def test_every_shape_of_line(text, reason):
    line = parse_line(text)
    assert (line.time, line.cpu, line.tid, exit_reason(line)) == (116142.685923, 2, 23226, reason)


def test_the_summary_keeps_halts_apart_and_pairs_nothing_across_a_loss(trace):
    found = json.loads(trace(TRACE, "--format", "json"))
    exits = [(e["reason"], e["count"], e["mean_us"], e["halt_us"]) for e in found["exits"]]
    assert exits == [("CPUID", 2, 3, None), ("HLT", 1, None, 10_000)]
    assert [(d["device"], d["p99_ms"]) for d in found["disks"]] == [("8:0", 4), ("virtio-blk", 5)]
    assert (found["duration_s"], found["lost_events"], found["skipped_lines"]) == (2, 7, 1)
    assert "10 events in 2 s, 7 lost; lines not understood: 1" in trace(TRACE)


@pytest.mark.parametrize(
    "saved",
    [
        TRACE.replace("\n", "\r\n").encode("utf-8-sig"),
        gzip.compress(TRACE.encode()),
        TRACE.rstrip().encode() + b"\xff" * 100_000,
    ],
    ids=["BOM and CRLF", "gzip", "a long last line"],
)
def test_a_file_as_people_save_it(trace, saved):
    assert trace(saved, "--format", "JSON") == trace(TRACE, "--format", "json")


def test_qemus_log_in_both_its_forms(trace):
    lines = (
        "virtio_blk_handle_write vdev 0x1 req 0x2 sector 0",
        "virtio_blk_rw_complete vdev 0x1 req 0x2 ret 0",
    )
    for stamps in (
        ("77@1798193279.332000:", "77@1798193279.334000:"),
        ("2026-12-25T10:07:59.332000Z ", "2026-12-25T10:07:59.334000Z "),
    ):
        text = "".join(f"{stamp}{line}\n" for stamp, line in zip(stamps, lines, strict=True))
        (disk,) = json.loads(trace(text, "--format", "json"))["disks"]
        assert disk["mean_ms"] == pytest.approx(2, abs=0.001)


def test_chrome_json_has_slices_for_exits_and_requests(trace):
    events = json.loads(trace(TRACE, "--format", "chrome"))["traceEvents"]
    assert {"ph": "X", "name": "CPUID", "ts": 100, "dur": 3, "tid": 13}.items() <= next(
        event for event in events if event["ph"] == "X"
    ).items()
    assert [(e["ph"], e["ts"]) for e in events if e["name"] == "8:0"] == [("b", 1100), ("e", 5100)]


@pytest.mark.parametrize("offset", [-1000, 2**64 - 1000, hex(2**64 - 1000)])
def test_a_guest_is_merged_by_its_tsc_offset(trace, tmp_path, offset):
    guest = tmp_path / "guest"
    guest.write_text("dd-1 [000] ..... 4900: block_rq_issue: 254,0 R 4096 () 8 + 8 [dd]\n")
    host = "qemu-9 [000] ..... 5800: kvm_exit: reason HLT rip 0\nqemu-9 [000] ..... 6000: kvm_entry: vcpu 0\n"
    lines = trace(
        host, "--guest", guest, "--tsc-offset", offset, "--format", "timeline"
    ).splitlines()
    assert [line.split()[:2] for line in lines] == [
        ["5800", "host"],
        ["5900", "guest"],
        ["6000", "host"],
    ]
    assert json.loads(trace(host, "--format", "json"))["exits"][0]["halt_us"] is None
    assert json.loads(trace(host, "--format", "json", "--tsc-khz", 1e5))["exits"][0]["halt_us"] == 2
    assert "x86-tsc" in trace(TRACE, "--guest", guest, "--tsc-offset", offset)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "holds no line"),
        pytest.param(TRACE.encode("utf-16"), "as UTF-16 or a binary file does", id="UTF-16"),
        (b"\x17\x08\x44tracing6\0", "trace-cmd report"),
        (gzip.compress(TRACE.encode())[:-20], "cannot read"),
    ],
)
def test_what_is_no_trace_gets_one_line(trace, content, cause):
    (line,) = trace(content).splitlines()
    assert cause in line


@given(
    st.text("-[]0123456789.: @Zk_(", max_size=60),
    st.sampled_from(list(SHAPES.values())),
    st.integers(0, 90),
)
def test_no_line_breaks_the_parser(noise, shape, place):
    line = parse_line(shape[0][:place] + noise + shape[0][place:])
    assert line is None or (line.time >= 0 and exit_reason(line))


def test_colour_codes_and_no_break_spaces_change_nothing(trace):
    pasted = TRACE.replace("kvm_exit", "\x1b[01;31m\x1b[Kkvm_exit\x1b[m").replace(" ", "\xa0")
    assert trace(pasted, "--format", "timeline") == trace(TRACE, "--format", "timeline")
