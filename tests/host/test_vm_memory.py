"""NUMA placement and huge pages of VMs with over 2 GiB, against numastat and smaps."""

import re

import pytest

from tests.support.hypervisor import domains
from tests.support.hypervisor.processes import start_qemu

SIZES_MIB = (1600, 640)  # On nodes 0 and 1.


@pytest.fixture(scope="module")
def watch(hypervisor):
    hypervisor.sh("echo madvise >/sys/kernel/mm/transparent_hugepage/enabled")
    with hypervisor.watch(interval_s=2) as watch:
        yield watch


def truth(host, pid):
    """The share of the process's memory on node 0 in percent, and its bytes in THP."""
    text = host.sh(f"numastat -p {pid}; cat /proc/{pid}/smaps_rollup")
    first, _, whole = map(float, re.search(r"(?m)^Total +(\S+) +(\S+) +(\S+)", text).groups())
    sizes = re.findall(r"(?:AnonHugePages|ShmemPmdMapped): +(\d+)", text)
    return 100 * first / whole, sum(map(int, sizes)) << 10


def check(host, watch, name, pid, source, points):
    first_pct, thp_bytes = truth(host, pid)

    def agrees(frame):
        row = frame.row("vm_setup", vm=name, memory_nodes_source=source, thp_source=source)
        found_pct = int(re.match(r"0:(\d+)%", row["memory_nodes"])[1])
        assert found_pct == pytest.approx(first_pct, abs=points)
        assert abs(row["thp_bytes"] - thp_bytes) < (sum(SIZES_MIB) << 20) * points / 100
        return row

    row = agrees(watch.until(agrees))
    print(name, row["memory_nodes"], row["thp_bytes"], "against", first_pct, thp_bytes)
    assert thp_bytes > 1 << 30


def test_a_vm_that_shares_its_cgroup_is_sampled(hypervisor, watch):
    # Shared memory gets no huge pages by default, so only the first node's part has them.
    kinds = ("memory-backend-ram", "memory-backend-memfd")
    arguments = ["-S", "-m", f"{sum(SIZES_MIB)}"]
    for node, (kind, size) in enumerate(zip(kinds, SIZES_MIB, strict=True)):
        backend = f"{kind},id=m{node},size={size}M,host-nodes={node},policy=bind,prealloc=on"
        arguments += ["-object", backend, "-numa", f"node,memdev=m{node}"]
    pid = start_qemu(hypervisor, "shared", *arguments)
    try:
        check(hypervisor, watch, "shared", pid, "sample", points=3)
    finally:
        hypervisor.sh(f"kill {pid}; while [ -e /proc/{pid} ]; do sleep 0.2; done")


def test_a_vm_of_libvirt_is_read_from_its_scope(hypervisor, watch):
    cells = "".join(
        f"<cell id='{node}' cpus='{node}' memory='{size}' unit='MiB'/>"
        for node, size in enumerate(SIZES_MIB)
    )
    pins = "".join(f"<memnode cellid='{n}' mode='strict' nodeset='{n}'/>" for n in (0, 1))
    domains.domain(
        hypervisor,
        "own",
        "",
        sum(SIZES_MIB),
        more=f"""<vcpu>2</vcpu><cpu><numa>{cells}</numa></cpu><numatune>{pins}</numatune>
            <memoryBacking><allocation mode='immediate'/></memoryBacking>""",
    )
    pid = int(hypervisor.sh("virsh -q suspend own >/dev/null; cat /run/libvirt/qemu/own.pid"))
    scope = "/sys/fs/cgroup/machine.slice/*own.scope"
    files = [f"{scope}/{name}" for name in ("memory.*stat", "cgroup.procs", "libvirt/cgroup.procs")]
    files += [f"/proc/{pid}/{name}" for name in ("cgroup", "cmdline", "stat", "status")]
    hypervisor.capture("vm-memory", *files, "/sys/fs/cgroup/cgroup.controllers")
    hypervisor.save("vm-memory.txt", "{:.2f} {}\n".format(*truth(hypervisor, pid)))
    check(hypervisor, watch, "own", pid, "cgroup", points=1)
