"""Runs the commands that findings print about a whole host's memory, each in a nested host."""

import pytest

from benchmarks.blind.hosts import memory
from benchmarks.blind.hosts.nested import START_S
from tests.advice.test_memory import staged
from tests.advice.test_priorities import speed
from tests.support.core import wait_for


@pytest.mark.parametrize(
    ("fault", "command", "recovered"),
    [
        ("host-short-by-program", "kill -STOP", 0.7),
        ("host-short-by-locked-memory", "kill ", 0.7),
        ("host-short-by-growing-vm", "virsh setmem", 0.7),
        ("numa-balancing", "numa_balancing=0", 0.7),
        ("compaction", "transparent_hugepage/defrag", 0.92),
        ("ksm", "ksm/run", 0.7),
    ],
)
def test_the_command_brings_relief(lab, fault, command, recovered):
    host = staged(lab, memory.CASES, fault, strength=0.8)

    def own_speed():
        return speed(lambda: host.workers[0].rounds() // 2)

    def is_well():
        print(f"Speed: {(share := own_speed() / healthy):.0%}")
        return share > recovered

    def finding(frame):
        return [row for row in frame.rows("findings", victim="db") if command in row["command"]]

    tables = "findings", "vm_memory", "host_memory", "memory_holders"
    with host.hypervisor.watch(*tables, interval_s=2, timeout_s=40) as watch:
        watch.next()
        healthy = sorted(own_speed() for _ in range(3))[1]
        host.turn(1)
        (row,) = finding(watch.until(finding))
    print(*(row[each] for each in ("summary", "evidence", "advice", "command", "undo")), sep="\n")
    wait_for(lambda: not is_well(), "the trouble")
    host.sh(row["command"])
    wait_for(lambda: is_well() and is_well(), "the victim to recover", START_S)
    if fault == "host-short-by-locked-memory":
        assert not row["undo"]
        assert "final" in row["advice"]
        return
    host.sh(row["undo"])
    if fault == "compaction":  # kcompactd may have removed the cause meanwhile.
        assert "[madvise]" in host.sh(f"cat {memory.THP}/defrag")
    elif fault == "host-short-by-growing-vm":  # The guest does not use the memory again.
        host.hypervisor.until("virsh domstats --balloon | grep current=524288", "the balloon")
    else:
        wait_for(lambda: not is_well(), "the trouble to return", START_S)
