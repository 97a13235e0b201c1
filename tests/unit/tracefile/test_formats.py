"""The formats of older kernels and of Intel hosts, which the lab cannot run, and rare lines."""

import random

import pytest

from tests.support.fuzz.mutate import mutate_text
from tests.support.trace_tools import counts, exit_times_us, summarize
from vmtop.cli.main import main
from vmtop.errors import VmtopError
from vmtop.tracefile.parse import block_request, exit_reason, parse_line
from vmtop.tracefile.reader import UNTIMED_LOOKAHEAD

EXITS = {
    "3.10 Intel": ("reason EPT_VIOLATION rip 0xffffffff8105e446 info 181 0", "EPT_VIOLATION"),
    "3.10 AMD": ("reason PF excp rip 0x7f01 info 6 7f00", "PF excp"),
    "4.x's old name": ("reason PENDING_INTERRUPT rip 0x1 info 0 0", "INTERRUPT_WINDOW"),
    "5.4": ("vcpu 3 reason MSR_WRITE rip 0x1 info 0 0", "MSR_WRITE"),
    "5.10": ("vcpu 3 reason npf rip 0x1 info1 0x4 info2 0xfe0 intr_info 0x0 error_code 0x0", "npf"),
    "a failed entry": ("vcpu 0 reason INVALID_STATE FAILED_VMENTRY rip 0x1 info1 0x0", "INVALID_STATE FAILED_VMENTRY"),
    "no name": ("reason 0x4c rip 0x1 info 0 0", "0x4c"),
    "plugin, halt": ("reason EXIT_HLT rip 0x1 info 0 0", "hlt"),
    "plugin, port": ("reason EXIT_IOIO rip 0x1 info 0 0", "io"),
    "plugin, exception": ("reason EXIT_EXCP_PF rip 0x1 info 0 0", "PF excp"),
    "plugin, register": ("reason EXIT_GDTR_WRITE rip 0x1 info 0 0", "write_gdtr"),
    "plugin, new on Intel": ("reason UNKNOWN (51) rip 0x1 info 0 0", "RDTSCP"),
    "plugin, new on AMD": ("reason UNKNOWN (166) rip 0x1 info 0 0", "idle-halt"),
    "plugin, CR2": ("reason UNKNOWN (18) rip 0x1 info 0 0", "write_cr2"),
    "plugin, failed entry": ("reason UNKNOWN (2147483681) rip 0x1 info 0 0", "INVALID_STATE FAILED_VMENTRY"),
    "old libtraceevent": ("[FAILED TO PARSE] exit_reason=30 guest_rip=0xffff357a isa=1 info1=217841672", "IO_INSTRUCTION"),
    "raw AMD": ("exit_reason=120 guest_rip=0x1 isa=2 info1=0 info2=0", "hlt"),
    "raw, no vendor": ("exit_reason=40 guest_rip=0x1", "0x28"),
    "raw, no name": ("exit_reason=999 guest_rip=0x1 isa=1", "0x3e7"),
    "arm64 3.x": ("PC: 0xffffffc0000920f8", "unknown"),
    "arm64, no type": ("HSR_EC: 0x0001, PC: 0xffffffc0000920f8", "WFx"),
    "arm64 4.4": ("TRAP: HSR_EC: 0x0018 (SYS64), PC: 0xffffffc0000920f8", "SYS64"),
    "arm64 4.19": ("0x2: HSR_EC: 0x0024 (DABT_LOW), PC: 0xffff0000080920f8", "DABT_LOW"),
    "arm64 4.19, stale class": ("IRQ: HSR_EC: 0x0024 (DABT_LOW), PC: 0x1", "IRQ"),
    "arm64 4.19, plugin": ("reason MWAIT_INSTRUCTION<CANT FIND FIELD guest_rip>0x2: HSR_EC: 0x0024 (DABT_LOW), PC: 0x1", "DABT_LOW"),
    "arm64 4.19, raw": ("idx=2 exit_reason=0x0016 vcpu_pc=0x1", "HVC64"),
    "arm64 4.19, raw IRQ": ("idx=0 exit_reason=0x0016 vcpu_pc=0x1", "IRQ"),
    "arm64, no name": ("TRAP: HSR_EC: 0x001d (0x1d), PC: 0x1", "0x1d"),
    "arm64, raw SError": ("ret=1 esr_ec=0x0000 vcpu_pc=0x1", "SERROR"),
}  # fmt: skip
REQUESTS = {
    "3.10": "8,16 R 0 () 2048 + 8 [qemu-kvm]",
    "3.10, complete": "8,16 WS () 2048 + 8 [0]",
    "a SCSI command": "8,16 R 4096 (28 00 00 00 08 00 00 00 08 00) 2048 + 8 [qemu-kvm]",
    "4.11 on": "8,16 WFS 4096 () 2048 + 8 [a 1 + 2]",
    "a priority": "8,16 RA 4096 () 2048 + 8 none,0,0 [qemu]",
    "raw": "dev=8388624 sector=2048 nr_sector=8 bytes=4096 rwbs=R comm=a sector=1 cmd=",
    "old libtraceevent": "[FAILED TO PARSE] dev=0x800010 sector=0x800 nr_sector=8 errors=0 rwbs=W",
}
PERF_HEADS = {
    "a name that ends in a number": ("   fc_vcpu 1 2335220 [069] 5.000001: ", (69, 2335220, "fc_vcpu 1")),
    "a name like ftrace's": ("  vhost-4100  4107/4108  [002]  5.000001: ", (2, 4108, "vhost-4100")),
    "a thread that has gone": ("  :-1    -1 [002]  5.000001: ", (2, 0, ":-1")),
    "no CPU was sampled": ("  qemu  4100 [-01]  5.000001: ", (None, 4100, "qemu")),
    "only a name": ("  CPU 0/KVM  5.000001: ", (None, 0, "CPU 0/KVM")),
}  # fmt: skip


def ftrace(*events, task="CPU 0/KVM-12", prefix=""):
    """One event a second."""
    return "".join(f"{prefix}{task:>19} [000] {n}.000000: {e}\n" for n, e in enumerate(events, 1))


@pytest.mark.parametrize(("text", "reason"), EXITS.values(), ids=EXITS)
def test_an_exit_has_the_kernels_name(text, reason):
    for head in ("qemu-kvm-9 [001] d... 5.000001: kvm_exit: ", "qemu 9 [001] 5.0: kvm:kvm_exit: "):
        assert exit_reason(parse_line(head + text)) == reason


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("reason KVM_EXIT_IO (2)", "io"),
        ("reason restart (4)", "restart"),
        ("reason KVM_EXIT_INTR (10)", "restart"),
        ("reason=2 errno=-4", "restart"),
        ("reason=0x6 (6) errno=0xfffffff2 (-14)", "error"),
    ],
)
def test_an_exit_to_qemu(text, reason):
    assert exit_reason(parse_line(ftrace(f"kvm_userspace_exit: {text}"))) == reason


@pytest.mark.parametrize("text", REQUESTS.values(), ids=REQUESTS)
def test_a_block_request(text):
    assert block_request(parse_line(ftrace(f"block_rq_issue: {text}"))) == ("8:16", 2048, 8)


@pytest.mark.parametrize(("head", "expected"), PERF_HEADS.values(), ids=PERF_HEADS)
def test_what_perf_prints_before_an_event(head, expected):
    line = parse_line(f"{head}kvm:kvm_entry:HG: vcpu 0")
    assert (line.cpu, line.tid, line.task) == expected
    assert (line.time, line.event, line.text) == (5.000001, "kvm_entry", "vcpu 0")


def test_perfs_other_samples_are_events(tmp_path):
    text = "qemu 9 5.1:  250000 cpu-clock:ppp:  ffff81 f ([kernel])\nqemu 9 5.2: 7 cycles: 4f g (a)"
    assert counts(summarize(tmp_path, text))["events"] == {"cpu-clock": 1, "cycles": 1}


def test_vcpus_that_share_a_process_id_get_no_times(tmp_path):
    events = "exit: reason HLT rip 1", "exit: reason CPUID rip 1", "entry: vcpu 0", "entry: vcpu 1"
    text = "".join(f"qemu 9 {n}.0: kvm:kvm_{event}\n" for n, event in enumerate(events))
    summary = summarize(tmp_path, text)
    assert (counts(summary)["exits"], exit_times_us(summary)) == ({"HLT": 1, "CPUID": 1}, {})
    assert "add tid" in summary["notes"][0]


@pytest.mark.parametrize(
    "loss",
    [
        "CPU:0 [7 EVENTS DROPPED]",
        "lab: CPU:0 [7 EVENTS DROPPED]",
        "  CPU 0/KVM  12 [000]  1.500000: PERF_RECORD_LOST lost 7",
        "# entries-in-buffer/entries-written: 3/10   #P:1",
    ],
)
def test_each_tools_report_of_a_loss(tmp_path, capsys, loss):
    first, last = ftrace("kvm_exit: reason HLT rip 1", "kvm_entry: vcpu 0").splitlines()
    summary = summarize(tmp_path, f"{first}\n{loss}\n{last}\n")
    assert (summary["lost_events"], summary["skipped_lines"], exit_times_us(summary)) == (7, 0, {})
    assert "too low" in summary["notes"][0]
    assert main(["trace", str(tmp_path / "trace"), "--format", "chrome"]) == 0
    assert '"ph":"X"' not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("events", "note"),
    [
        (["kvm_exit: reason HLT rip 1"], "record kvm_entry too"),
        (["kvm_userspace_exit: reason restart (4)"], "--guest-code"),
        (["block_rq_issue: 8,0 R () 8 + 1 [a]"], "record block_rq_complete too"),
        (["kvm_exit: PC: 0x1", "kvm_entry: PC: 0x1"], "gives no reason: 1"),
        (["kvm_exit: IRQ: HSR_EC: 0x0024 (DABT_LOW), PC: 0x1", "kvm_entry: PC: 0x1"], "4.19"),
    ],
)
def test_a_note_says_what_is_missing(tmp_path, events, note):
    (found,) = summarize(tmp_path, ftrace(*events))["notes"]
    assert note in found


def test_nothing_is_paired_across_the_start_of_a_wrapped_buffer(tmp_path):
    first, last = ftrace("kvm_exit: reason HLT rip 1", "kvm_entry: vcpu 0").splitlines()
    summary = summarize(tmp_path, f"{first}\n##### CPU 1 buffer started ####\n{last}\n")
    assert (summary["lost_events"], summary["skipped_lines"], exit_times_us(summary)) == (0, 0, {})


def test_qemus_messages_are_no_events(tmp_path):
    lines = "virtio_notify vdev 0x1 vq 0x2", "qemu-kvm: warning: a", "web qemu-system-x86_64: b"
    summary = summarize(tmp_path, "".join(f"2026-12-29T10:02:04Z {line}\n" for line in lines))
    assert (counts(summary)["events"], summary["skipped_lines"]) == ({"virtio_notify": 1}, 0)


def test_stacks_are_no_events(tmp_path):
    text = ftrace("kvm_entry: vcpu 0", "<stack trace>", "kernel_stack:    <stack trace >")
    summary = summarize(tmp_path, f"{text} => vcpu_run\n=> kvm_vcpu_ioctl (ffffffffc0a1)\n")
    assert (counts(summary)["events"], summary["skipped_lines"]) == ({"kvm_entry": 1}, 0)


def test_a_line_that_is_not_understood_is_counted_and_located(tmp_path):
    text = f"error_code 0x0\n{ftrace('kvm_entry: vcpu 0')}CPU 0/KVM 12 [00\nintr_info 0x0\n"
    summary = summarize(tmp_path, text)
    assert (counts(summary)["events"], summary["skipped_lines"]) == ({"kvm_entry": 1}, 3)
    assert summary["notes"] == ["The first line that was not understood is line 1."]


def test_buffers_are_paired_apart(tmp_path):
    events = "block_rq_issue: 8,0 R 512 () 8 + 1 [a]", "block_rq_complete: 8,0 R () 8 + 1 [0]"
    lines = ftrace(*events, prefix="     ") + ftrace(*events, prefix="lab: ")
    summary = summarize(tmp_path, "".join(sorted(lines.splitlines(True), key=lambda t: t[30:])))
    assert [(disk["count"], disk["max_ms"]) for disk in summary["disks"]] == [(2, 1000)]
    assert "may hold the same events" in summary["notes"][0]
    assert parse_line(ftrace(events[0], task="tmux: server-12")).task == "tmux: server"


def test_a_requeued_request_is_timed_from_its_last_issue(tmp_path):
    steps = "issue", "requeue", "issue", "complete"
    summary = summarize(tmp_path, ftrace(*(f"block_rq_{s}: 8,0 R () 8 + 1 [0]" for s in steps)))
    assert [(disk["count"], disk["max_ms"]) for disk in summary["disks"]] == [(1, 1000)]


@pytest.mark.parametrize("text", ["guest executed wfe at: 0x1", "vcpu_pc=0x1 is_wfe=1"])
def test_a_wfe_is_no_halt(tmp_path, text):
    wfx = "kvm_exit: TRAP: HSR_EC: 0x0001 (WFx), PC: 0x1"
    summary = summarize(tmp_path, ftrace(wfx, f"kvm_wfx_arm64: {text}", "kvm_entry: PC: 0x1"))
    assert [(e["reason"], e["count"], e["mean_us"]) for e in summary["exits"]] == [("WFE", 1, 2e6)]


@pytest.mark.parametrize("prefix", ["tracing_mark_write: ", "ip=tracing_mark_write buf="])
def test_qemus_markers_as_trace_cmd_prints_them(tmp_path, prefix):
    text = ftrace(f"print: {prefix}kvm_run_exit cpu_index 0, reason 6")
    assert counts(summarize(tmp_path, text))["user_exits"] == {"mmio": 1}


def test_an_old_qemus_log_beside_a_kernel_trace(tmp_path):
    log = (
        "7@1798193279.000001:virtio_blk_handle_read req 0x2 sector 8 nsectors 1\n"
        "7@1798193279.000004:virtio_blk_rw_complete req 0x2 ret 0\n"
    )
    summary = summarize(tmp_path, ftrace("kvm_entry: vcpu 0", "kvm_entry: vcpu 0") + log)
    assert (summary["duration_s"], summary["disks"][0]["mean_ms"]) == (1, 0.003)


@pytest.mark.parametrize("count", [1, UNTIMED_LOOKAHEAD, 2 * UNTIMED_LOOKAHEAD + 1])
def test_a_log_without_timestamps(tmp_path, capsys, count):
    summary = summarize(tmp_path, "kvm_run_exit cpu_index 0, reason 2\n" * count)
    assert [(e["reason"], e["count"], e["per_s"]) for e in summary["user_exits"]] == [("io", count, None)]  # fmt: skip
    for form, code in (("text", 0), ("timeline", 0), ("chrome", 1)):
        assert main(["trace", str(tmp_path / "trace"), "--format", form]) == code
        printed = capsys.readouterr()
        assert form == "timeline" or "-msg timestamp=on" in printed.out + printed.err


@pytest.mark.parametrize(
    ("text", "cause"),
    [("nr_free_pages 5\n" * 300, "holds no line"), ("PERFILE2h\0\0", "perf script -i")],
    ids=["vmstat", "perf.data"],
)
def test_what_is_no_trace(tmp_path, text, cause):
    with pytest.raises(VmtopError, match=cause):
        summarize(tmp_path, text)


@pytest.mark.parametrize("stamp", ["q-9 [001] 5.000001: ", "q 9 [001] 5.000001: kvm:", "q 9 kvm:"])
def test_no_damage_ends_in_a_traceback(tmp_path, capsys, stamp):
    texts = [f"kvm_exit: {text}" for text, _ in EXITS.values()]
    texts += [f"block_rq_issue: {text}" for text in REQUESTS.values()]
    texts += ["kvm_entry: vcpu 0", "kvm_userspace_exit: reason=2 errno=-4"]
    whole, rng = "".join(f"{stamp}{text}\n" for text in texts).encode(), random.Random(1)
    for form in ("text", "json", "timeline", "chrome") * 10:
        (tmp_path / "t").write_bytes(mutate_text(whole, rng))
        assert main(["trace", str(tmp_path / "t"), "--format", form]) in (0, 1)
        assert "\x1b" not in capsys.readouterr().out


@pytest.mark.parametrize("head", ["[003] dn.h512 5.000001:", "3dn.h512 5000001us :"])
def test_a_real_time_kernel_has_seven_flags(head):
    line = parse_line(f"qemu-kvm-9 {head} kvm_entry: vcpu 0")
    assert (line.cpu, line.time, line.event) == (3, 5.000001, "kvm_entry")
