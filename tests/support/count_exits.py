"""Counts one guest's exits with each tracer and with KVM's debugfs. It runs in a nested host.

Usage: count_exits.py QMP_SOCKET PID_FILE EXITS. The guest runs only while a tracer is attached, for
about that many exits. The output is JSON: by tracer, KVM's counts and the tracer's.
"""

import json
import socket
import sys
import time
from pathlib import Path

import msgspec

from vmtop.playback.agent_link import AgentLink
from vmtop.sample.exits import EXIT_COUNTERS
from vmtop.sample.trace import BPF, FTRACE
from vmtop.sample.wire.protocol import Settings
from vmtop.sample.wire.tree import Inflater


def tell(command):
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(sys.argv[1])
        talk = client.makefile("rw")
        for each in ("qmp_capabilities", command):
            print(json.dumps({"execute": each}), file=talk, flush=True)
            next(line for line in talk if "return" in json.loads(line))


def kvm_counts():
    pid = int(Path(sys.argv[2]).read_text())
    files = Path("/sys/kernel/debug/kvm").glob(f"{pid}-*/*")
    return {file.name: int(file.read_text()) for file in files if file.name in EXIT_COUNTERS}


def exit_traces(link, source):
    """Only those from after the first, short window, when the tracer stays attached."""
    for sample in map(Inflater(), link.trees()):
        reading = sample.reading(source)
        assert reading.status in ("starting", "stale", "ok"), reading.detail
        if reading.data and reading.data.exits and reading.data.exits.open_ns > 2e9:
            yield reading.data.exits


def count(source):
    # BPF needs no larger budget, and with one, ftrace would starve the compiler.
    settings = (
        Settings(interval_s=3) if source is BPF else Settings(trace_budget_pct=100, bpf=False)
    )
    with AgentLink(settings) as link:
        link.wait_until_up()
        traces = exit_traces(link, source)
        next(traces)
        before = kvm_counts()
        tell("cont")
        while kvm_counts()["exits"] - before["exits"] < int(sys.argv[3]):
            time.sleep(0.05)
        tell("stop")
        own = {name: count - before[name] for name, count in kvm_counts().items()}
        last, trace = None, next(traces)
        while not (last and last.seen == trace.seen > 0):
            last, trace = trace, [next(traces) for _ in range(3)][-1]
    (vm,) = trace.vms.values()
    (vcpu,), (in_qemu,) = vm.threads.values(), vm.user_threads.values()
    return {"kvm": own, "exits": vcpu, "in_qemu": in_qemu}


if __name__ == "__main__":
    tell("stop")
    print(msgspec.json.encode({source.name: count(source) for source in (BPF, FTRACE)}).decode())
    tell("cont")
