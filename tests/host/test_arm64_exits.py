"""Live exits on arm64, through BPF, ftrace and debugfs."""

import shutil

import pytest

from tests.support import saved_hosts
from tests.support.arm64 import run_arm64
from tests.support.exit_counts import check_counts, count_exits, mean_us

_SCRIPT = f"""
start-guest web
{{ {count_exits("/run/web.qmp", "/run/web.pid")} }} >counts
record() {{ vmtop record "/tmp/arm64-exits-$1.vmtop" --trace-budget "${{@:2}}" -d 2; }}
record debugfs 0 -n 5
record ftrace 100 --no-bpf -n 10
cp /tmp/*.vmtop .  # The share is so slow that vmtop would take it for a hung disk.

cd /sys/kernel/tracing/events/kvm
for event in exit userspace_exit; do cat kvm_$event/format >/lab/arm64-kvm_$event.txt; done
"""


def test_exits_agree_with_kvms_counters(lab, request):
    out = run_arm64(lab, _SCRIPT)
    if request.config.getoption("--save-fixtures"):
        for file in out.glob("arm64-*"):
            shutil.copy(file, saved_hosts.FIXTURES)
    counters = {"wfi_exit_stat": "WFx", "hvc_exit_stat": "HVC64", "mmio_exit_user": "DABT_LOW"}
    for found in check_counts((out / "counts").read_text(), **counters):
        exits, in_qemu = found["exits"], found["in_qemu"]["mmio"]
        assert in_qemu["count"] == found["kvm"]["mmio_exit_user"]
        assert 0 < mean_us(in_qemu) < mean_us(exits["DABT_LOW"])
        assert mean_us(exits["WFx"]) > 50_000  # The guest sleeps for 1/16 s.

    for source, halt in (("ftrace", "WFx"), ("debugfs", "wfi")):
        frame = saved_hosts.frames(out / f"arm64-exits-{source}.vmtop")[-1]
        row = frame.row("exits", vm="web", reason=halt)
        assert (row["source"], row["cost_pct"]) == (source, None)
        assert sum(row["share_pct"] for row in frame["exits"]) == pytest.approx(100)
