"""Runs count_exits.py in a nested host, and checks what it prints."""

import json
from pathlib import Path

_PROGRAM = Path(__file__).with_name("count_exits.py").read_text()


def count_exits(qmp, pid_file, exits=300, python="python3"):
    """A shell command that writes to standard output."""
    return f"{python} - {qmp} {pid_file} {exits} <<'END'\n{_PROGRAM}END\n"


def check_counts(output, **counters):
    """`counters` gives the tracers' reason for each of KVM's counters. Returns both results."""
    results = json.loads(output)
    assert list(results) == ["bpf", "ftrace"]
    for found in results.values():
        kvm, counts = found["kvm"], {why: each["count"] for why, each in found["exits"].items()}
        assert sum(counts.values()) == kvm["exits"], found
        for counter, reason in counters.items():
            assert counts[reason] == kvm[counter] > 0, found
    return results.values()


def mean_us(times):
    return times["total_ns"] / times["timed"] / 1000
