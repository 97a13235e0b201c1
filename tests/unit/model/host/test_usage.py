"""What else runs on the host, and whether it is oversold."""

import pytest

from tests.support.dashboard import Dashboard
from tests.support.fake_host import stat_line
from tests.support.loads import host_samples
from tests.support.samples import live_feed, steady_host
from tests.support.stepped_host import SteppedHost
from vmtop.collectors.base import Unavailable
from vmtop.collectors.host.usage import UsageCollector
from vmtop.model.frame import Model
from vmtop.sample.wire.protocol import Request

GIB_KIB = 1 << 20


def last_frame(samples):
    model = Model()
    return [model.advance(each) for each in samples][-1]


@pytest.fixture
def stepped(host, monkeypatch):
    """CPU 1 is offline. tar computes on CPU 2 half of the time, and writes 1 MB a second."""
    stepped = SteppedHost(host, monkeypatch)
    stepped.vm("db")
    host.process(900, ["tar"])
    usage = UsageCollector(host.fs, stepped._guests)
    usage.handle_request(Request(usage=True))
    host.write(
        "proc/meminfo",
        f"MemTotal: {8 * GIB_KIB} kB\nMemFree: {GIB_KIB} kB\nCached: {3 * GIB_KIB} kB\n"
        f"Shmem: {GIB_KIB} kB\nHugetlb: {GIB_KIB} kB\n",
    )
    for node, cpu in enumerate((0, 2)):
        top = f"sys/devices/system/node/node{node}"
        host.write(f"{top}/cpulist", str(cpu))
        host.write(
            f"{top}/meminfo",
            f"Node {node} MemTotal: {4 * GIB_KIB} kB\nNode {node} FilePages: {node * GIB_KIB} kB\n",
        )
        host.write(f"{top}/hugepages/hugepages-2048kB/nr_hugepages", str(512 * node))

    def sources(tick):
        idle, half = f"0 0 0 {100 * tick}", f"{50 * tick} 0 0 {50 * tick}"
        lines = {"cpu ": half, "cpu0": idle, "cpu2": half}
        host.write(
            "proc/stat", "".join(f"{name} {each} 0 0 0 0 0 0\n" for name, each in lines.items())
        )
        fields = stat_line(900, "tar", "R").split()
        fields[13] = b"%d" % (50 * tick)
        host.write("proc/900/stat", b" ".join(fields))
        host.write("proc/900/io", f"read_bytes: 0\nwrite_bytes: {tick * 10**6}\n")
        return {"usage": usage.read().data}

    stepped.sources = sources
    return stepped


def test_each_core_has_its_load_its_node_and_its_vms(stepped):
    cores = stepped.run(3)[-1].cores
    assert [(row.core, row.node, row.busy_pct) for row in cores] == [(0, 0, 0), (2, 1, 50)]
    assert [row.vms for row in cores] == ["db", None]


def test_processes_stand_beside_vms(stepped):
    rows = {row.name: row for row in stepped.run(3)[-1].processes}
    assert (rows["tar"].cpu_pct, rows["tar"].io_bytes_per_s) == (pytest.approx(50), 10**6)
    assert rows["db"].kind == "vm"


def test_memory_is_told_by_node_and_what_is_unknown_stays_so(stepped):
    host, first, second = stepped.run(3)[-1].memory_nodes
    assert (host.cache_bytes, host.hugetlb_bytes, host.free_bytes) == (2 << 30, 1 << 30, 1 << 30)
    assert host.other_bytes == (4 << 30) - host.guest_bytes
    assert (first.hugetlb_bytes, second.hugetlb_bytes, second.cache_bytes) == (0, 1 << 30, 1 << 30)
    assert (first.guest_bytes, first.other_bytes) == (None, None)


def test_nothing_is_read_until_a_view_asks(host):
    with pytest.raises(Unavailable, match="only while"):
        UsageCollector(host.fs, None).read()
    requests = []
    dashboard = Dashboard(live_feed([steady_host(1)], requests.append))
    for key in "7v1":
        dashboard.press(key)
        dashboard.work()
    assert requests == [Request(usage=True), Request(usage=False)]


def test_promises_are_summed_whatever_vm_is_chosen():
    samples = [steady_host(tick) for tick in (1, 2)]
    model = Model(["db-1"])
    frame, whole = [model.advance(each) for each in samples][-1], last_frame(samples)
    cpus, memory, *_ = frame.capacity
    assert (cpus.promised, cpus.size) == (3, whole.system[0].cpus)
    assert memory.known_promised == sum(vm.memory_bytes or 0 for vm in whole.vms)
    assert [(row.kind, row.vm_count, row.vcpus) for row in whole.vm_groups] == [("manager", 3, 3)]


def test_the_vm_that_loads_a_shared_store_causes_most_pressure():
    loads = [{"db": (20, 30), "backup": (600, 30, 65536), "mail": (900, 1)}] * 3
    frame = last_frame(host_samples(loads, {"db": "ceph", "backup": "ceph", "mail": "sda"}))
    rows = {row.vm: row for row in frame.vm_pressure}
    assert rows["db"].suffers_io_pct == pytest.approx(60)
    assert rows["backup"].causes_io_pct == pytest.approx(59, abs=1)
    assert rows["db"].causes_io_pct < 3
    assert (rows["mail"].causes_io_pct, rows["mail"].causes_cpu_pct) == (0, None)
