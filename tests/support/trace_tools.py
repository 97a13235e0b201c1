"""Traces one workload with ftrace and perf at once, and prints it in the ways that people do.

The host tier checks the printouts and saves them. Unit tests check the saved ones again.
"""

import gzip
import json
import re
from collections import Counter

import pytest

from vmtop.tracefile.reader import TraceFile
from vmtop.tracefile.summary import Clock, Summary

READS = 5
EXITS = 20  # At least.

# The name of each printout, and the options that give it.
_FTRACE = {
    "ftrace-tgid": "record-tgid",
    "ftrace-no-flags": "noirq-info",
    "ftrace-latency": "latency-format",
    "ftrace-fields": "fields",
}
_TRACE_CMD = {
    "trace-cmd": "",
    "trace-cmd-no-plugins": "-N",
    "trace-cmd-raw": "-R",
    "trace-cmd-ns": "-t",
    "trace-cmd-latency": "-l",
    "trace-cmd-deltas": "--ts-diff",
}
_INSTANCE = {"trace-cmd-instance": "", "trace-cmd-instance-latency": "-l -N -t"}
_PERF = {
    "perf": "-G",
    "perf-call-chains": "--max-stack 2",
    "perf-ns-header": "-G --ns --header",
    "perf-pid": "-G -F +pid",
    "perf-no-cpu": "-F comm,tid,time,event,trace",
    "perf-no-comm": "-F tid,cpu,time,event,trace",
    "perf-symbols": "-G -F +period,+misc,+tod,+ip,+sym,+dso",
    "perf-side-band": "-G --reltime --show-task-events --show-lost-events --show-round-events",
}
_PERF_PARTS = {
    "perf-no-thread": "-F time,event,trace",
    "perf-no-time": "-F comm,tid,event,trace",
    "perf-no-text": "-F comm,tid,cpu,time,event",
    "perf-deltatime": "-G --deltatime",
}
# Each printout, and the plainest one of the same buffer.
_SAME_BUFFER = (
    dict.fromkeys(["ftrace", *_FTRACE, *_TRACE_CMD], "ftrace")
    | dict.fromkeys(["ftrace-instance", *_INSTANCE], "ftrace-instance")
    | dict.fromkeys([*_PERF, "perf-no-plugins"], "perf")
)

# QEMU is frozen while the tracers start and stop, so that they all see the same events.
_RECORD = r"""
T=/sys/kernel/tracing
device=$(( $(stat -Lc '0x%t << 20 | 0x%T' $disk) ))
kvm="-e kvm:kvm_exit -e kvm:kvm_entry -e kvm:kvm_userspace_exit"
block() { printf -- "-e block:block_rq_%s $1 dev==$device " issue complete; }
freeze() {
    kill -STOP $qemu
    while grep -q '/KVM) [^T]' /proc/$qemu/task/*/stat; do sleep 0.05; done
}
work() {
    dd if=$disk of=/dev/null bs=4k count=$reads iflag=direct status=none
    kill -CONT $qemu
    until [ $(grep -c kvm_exit /sys/kernel/tracing/trace) -ge $exits ]; do sleep 0.05; done
    freeze
}
export -f freeze work
freeze
echo record-tgid >$T/trace_options
trace-cmd start -C mono $kvm $(block -f) -B lab -C mono $kvm $(block -f)
perf record -o perf.data -q -k mono -a -g -B -N --no-bpf-event $kvm $(block --filter) -- \
    perf kvm -o kvm.data stat record -a -- bash -ec work
trace-cmd stop -a -t
echo norecord-tgid >$T/trace_options
mkdir printed
cat $T/trace >printed/ftrace
cat $T/instances/lab/trace >printed/ftrace-instance
"""


def script(pid_file, disk, perf_options=""):
    """A bash script that traces a QEMU, and some reads of an idle disk. It fills `printed/`."""
    perf_script = f"perf script -i perf.data {perf_options}"
    lines = [f"export qemu=$(cat {pid_file}) disk={disk} reads={READS} exits={EXITS}", _RECORD]
    for name, option in _FTRACE.items():
        undo = option.removeprefix("no") if option.startswith("no") else f"no{option}"
        lines.append(f"echo {option} >$T/trace_options; cat $T/trace >printed/{name}")
        lines.append(f"echo {undo} >$T/trace_options")
    lines.append("trace-cmd extract; trace-cmd extract -B lab -o lab.dat")
    for command, printouts in (
        ("trace-cmd report", _TRACE_CMD),
        ("trace-cmd report -i lab.dat", _INSTANCE),
        (perf_script, _PERF | _PERF_PARTS | {"perf-kvm": "-i kvm.data"}),
    ):
        lines += [f"{command} {options} >printed/{name}" for name, options in printouts.items()]
    lines += [
        "perf kvm -i kvm.data stat report --stdio >printed/kvm-stat 2>&1",
        "plugins=$(echo /usr/lib/*/traceevent/plugins); mount -t tmpfs none $plugins",
        f"{perf_script} -G >printed/perf-no-plugins; umount $plugins",
    ]
    return "\n".join(lines)


def _excerpt(text):
    """The lines before the exit after the first EXITS."""
    starts = [match.start() for match in re.finditer(r"(?m)^[^#\n].*\bkvm_exit: ", text)]
    return text[: starts[EXITS]] if len(starts) > EXITS else text


def pack(printed):
    """A small fixture. The printout that perf's own report covers stays whole."""
    kept = {name: text if name == "perf-kvm" else _excerpt(text) for name, text in printed.items()}
    return gzip.compress(json.dumps(kept, indent=0, sort_keys=True).encode(), mtime=0)


def unpack(file):
    return json.loads(gzip.decompress(file.read_bytes()))


def summarize(directory, text):
    (directory / "trace").write_text(text)
    file = TraceFile(str(directory / "trace"))
    return Summary(Clock(None), [file]).read(file.events())


def counts(summary):
    """Every count of a summary."""
    keys = {"exits": "reason", "user_exits": "reason", "disks": "device", "events": "event"}
    return {name: {row[key]: row["count"] for row in summary[name]} for name, key in keys.items()}


def exit_times_us(summary):
    found = {row["reason"]: row["mean_us"] or row["halt_us"] for row in summary["exits"]}
    return {reason: us for reason, us in found.items() if us}


def _times_us(summary):
    (disk,) = summary["disks"]
    found = {name: ms * 1e3 for name, ms in disk.items() if name.endswith("_ms")}
    return found | exit_times_us(summary) | {"duration": summary["duration_s"] * 1e6}


def check_same_summary(directory, printed):
    """Counts are those of ftrace. Times are those of the buffer, which is printed to 1 us."""
    summaries = {name: summarize(directory, printed[name]) for name in _SAME_BUFFER}
    for name, summary in summaries.items():
        assert (summary["lost_events"], summary["notes"]) == (0, []), name
        assert counts(summary) == counts(summaries["ftrace"]), name
        plain = summaries[_SAME_BUFFER[name]]
        assert _times_us(summary) == pytest.approx(_times_us(plain), abs=2.001), name


def check_plain_counts(directory, printed):
    found = counts(summarize(directory, printed["ftrace"]))
    assert found["events"] == Counter(re.findall(r"\.\d{6}: (\w+): ", printed["ftrace"]))
    assert sum(found["exits"].values()) == found["events"]["kvm_exit"] >= EXITS
    assert list(found["disks"].values()) == [READS]


def check_against_kvm_stat(directory, printed):
    """perf counts pairs of events, so it may lack one exit at an end of the trace."""
    rows = re.findall(r"(?m)^ *(\S.*?) +(\d+) .*% .* ([\d.]+)us \(", printed["kvm-stat"])
    summary = summarize(directory, printed["perf-kvm"])
    ours, theirs = Counter(counts(summary)["exits"]), Counter({r: int(n) for r, n, _ in rows})
    assert theirs <= ours
    assert (ours - theirs).total() <= 1
    if "HSR_EC" not in printed["perf-kvm"]:  # On arm64, perf times from an entry to an exit.
        means_us = {reason: float(us) for reason, _, us in rows}
        assert exit_times_us(summary) == pytest.approx(means_us, abs=1.01)


def check_partial_printouts(directory, printed):
    """What a printout cannot tell is unknown, and a note says why."""
    whole = summarize(directory, printed["perf"])
    for name, cause in (
        ("perf-no-thread", "add tid"),
        ("perf-no-time", "add time"),
        ("perf-deltatime", "--deltatime"),
    ):
        summary = summarize(directory, printed[name])
        assert counts(summary)["exits"] == counts(whole)["exits"]
        assert exit_times_us(summary) == {}
        assert (summary["duration_s"] is None) == (name != "perf-no-thread")
        (note,) = summary["notes"]
        assert cause in note
    summary = summarize(directory, printed["perf-no-text"])
    assert counts(summary)["events"] == counts(whole)["events"]
    assert (list(counts(summary)["exits"]), summary["disks"]) == (["unknown"], [])
    assert len(summary["notes"]) == 2


CHECKS = check_same_summary, check_plain_counts, check_against_kvm_stat, check_partial_printouts


def check_qemu_logs(directory, printed):
    """`libvirt-stats` has the domain's own counts of writes, from before and after its log."""
    summary = summarize(directory, printed["libvirt"])
    before, after = map(int, re.findall(r"wr_req (\d+)", printed["libvirt-stats"]))
    (disk,) = summary["disks"]
    assert (summary["skipped_lines"], summary["notes"], disk["count"]) == (0, [], after - before)
    assert 0 < disk["min_ms"] <= disk["max_ms"] < summary["duration_s"] * 1e3

    summary = summarize(directory, printed["qemu-default"])
    lines = Counter(line.split()[0] for line in printed["qemu-default"].splitlines())
    (disk,), (note,) = summary["disks"], summary["notes"]
    assert counts(summary)["events"] == lines
    assert (disk["count"], disk["mean_ms"]) == (lines["virtio_blk_rw_complete"], None)
    assert summary["duration_s"] is None
    assert "-msg timestamp=on" in note
