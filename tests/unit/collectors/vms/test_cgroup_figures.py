"""A VM's I/O and memory from its cgroup, and a sample of a process's pages."""

import ctypes
import mmap
import os
import random

import pytest

from tests.support.samples import last_frame, sample
from vmtop.collectors.base import Unavailable
from vmtop.collectors.vms import cgroups, page_sample, readconfig
from vmtop.collectors.vms.cgroup_io import CgroupIoCollector, parse_io_stat
from vmtop.collectors.vms.cmdline.config import parse_config
from vmtop.collectors.vms.memory import MemoryReader
from vmtop.collectors.vms.resources import ResourcesCollector
from vmtop.fields.resources import VM_SETUP
from vmtop.sample.resources import IoCounters, Placement, Resources
from vmtop.sample.vms import Process, Vm, Vms

GIB = 1 << 30
MONITOR = ("-chardev", "socket,id=charmonitor,fd=28,server=on,wait=off")
IO_STAT = "8:16 \n253:0 rbytes=4096 wbytes=512 rios=8 wios=1 dbytes=0 dios=0\n"


def in_cgroup(host, path, others, files):
    host.write("proc/10/cgroup", f"0::{path}\n")
    host.write("sys/fs/cgroup/cgroup.controllers", "io memory\n")
    for pid, name in enumerate(others, 50):
        host.write(f"proc/{pid}/comm", f"{name}\n")
    procs = "".join(f"{pid}\n" for pid in (10, *range(50, 50 + len(others))))
    host.write(f"sys/fs/cgroup{path.removesuffix('/emulator')}/cgroup.procs", procs)
    for name, text in files.items():
        host.write(f"sys/fs/cgroup/vm.scope/{name}", text)


def io_of(host, monkeypatch):
    tick = host.finder(monkeypatch)
    tick()
    try:
        (counters,) = CgroupIoCollector(host.fs, tick.guests).read().data.vms.values()
    except Unavailable as error:
        return error.status
    return counters


@pytest.mark.parametrize(
    ("name", "others", "is_alone"),
    [
        ("guest=db", [], True),
        ("guest=db", ["vhost-10", "kvm-pit/10", "swtpm"], True),
        ("guest=db", ["bash"], False),
        ("guest=db", ["libvirtd"], False),
        ("guest=ns_db", ["virt-launcher-m", "virtqemud", "virtlogd"], True),
    ],
)
def test_io_is_taken_only_from_a_cgroup_that_the_vm_has_alone(
    host, monkeypatch, name, others, is_alone
):
    key = "/var/run/kubevirt-private/libvirt/qemu/lib/domain-1-db/master-key.aes"
    host.qemu(10, name, *MONITOR, "-object", f"secret,file={key}")
    in_cgroup(host, "/vm.scope", others, {"io.stat": IO_STAT})
    expected = {"253:0": IoCounters(8, 4096, 1, 512)} if is_alone else "missing"
    assert io_of(host, monkeypatch) == expected


def test_a_process_in_a_cgroup_below_is_counted_too(host, monkeypatch):
    host.process(10, ["/firecracker"], {10: "anon_inode:kvm-vm"})
    in_cgroup(host, "/vm.scope", [], {"io.stat": IO_STAT, "backup/cgroup.procs": "77\n"})
    assert io_of(host, monkeypatch) == "missing"


def test_version_1_and_a_vm_with_a_monitor(host, monkeypatch):
    host.process(10, ["/firecracker"], {10: "anon_inode:kvm-vm"})
    host.write("proc/10/cgroup", "3:blkio:/fc\n0::/\n")
    files = {
        "cgroup.procs": "10\n",
        "blkio.throttle.io_serviced_recursive": "8:0 Read 2\n8:0 Write 3\n8:0 Total 5\nTotal 5\n",
        "blkio.throttle.io_service_bytes_recursive": "8:0 Read 1024\n8:0 Write 1536\n",
    }
    for name, text in files.items():
        host.write(f"sys/fs/cgroup/blkio/fc/{name}", text)
    assert io_of(host, monkeypatch) == {"8:0": IoCounters(2, 1024, 3, 1536)}
    host.qemu(10, "db", *MONITOR)
    assert io_of(host, monkeypatch) == "unused"


def numa_stat(anon, shmem=(0, 0)):
    lines = {"anon": anon, "file": (9, 9), "shmem": shmem, "anon_thp": (1, 1)}
    return "".join(f"{name} N0={a * GIB} N1={b * GIB}\n" for name, (a, b) in lines.items())


def memory_of(host, monkeypatch, files, others=(), rss=64, hugetlb=0):
    host.qemu(10, "db")
    in_cgroup(host, "/vm.scope/libvirt/emulator", others, files)
    host.write("proc/10/numa_maps", "7f00 default N0=1 kernelpagesize_kB=4\n")
    host.write("proc/10/smaps_rollup", "AnonHugePages: 2048 kB\n")
    cgroups.clear_cache()
    guest = host.finder(monkeypatch)()["db"]
    cgroup = cgroups.cgroup_of(host.fs, "0::/vm.scope/libvirt/emulator", "memory")
    process = Process("S", 0, rss * GIB, hugetlb_bytes=hugetlb * GIB)
    reader = MemoryReader(guest, process, cgroup)
    return reader.nodes({0, 1}), reader.thp_bytes()


def test_a_large_vms_memory_is_that_of_its_scope(host, monkeypatch):
    files = {
        "memory.numa_stat": numa_stat((8, 8), (40, 8)),
        "memory.stat": f"anon {16 * GIB}\nshmem {48 * GIB}\nanon_thp {GIB}\nshmem_thp {2 * GIB}\n",
        "hugetlb.1GB.numa_stat": f"total=1 N0=0 N1={32 * GIB}\nhierarchical_total=1 N0=0 N1=5\n",
    }
    nodes, thp = memory_of(host, monkeypatch, files, ["vhost-10"], hugetlb=32)
    assert (nodes, thp) == (({0: 48 * GIB, 1: 48 * GIB}, "cgroup"), (3 * GIB, "cgroup"))


@pytest.mark.parametrize(("anon", "others"), [((8, 8), []), ((32, 32), ["qemu-kvm"])])
def test_a_cgroup_with_other_memory_than_the_vms_tells_nothing(host, monkeypatch, anon, others):
    files = {
        "memory.numa_stat": numa_stat(anon),
        "memory.stat": f"anon {sum(anon) * GIB}\nanon_thp 0\n",
    }
    assert memory_of(host, monkeypatch, files, others) == ((None, None), (None, None))


def test_a_sample_is_spread_evenly_over_the_writable_memory(host):
    maps = [
        "10000000-50000000 rw-p 00000000 00:00 0 ",
        "50000000-90000000 ---p 00000000 00:00 0 ",
        "100000000-1c0000000 rw-s 00000000 00:01 77      /memfd:memory-backend-memfd (deleted)",
        "200000000-900000000 rw-s 00000000 00:0e 1234    anon_inode:[vfio-device]",
        "900000000-a00000000 rw-s 00000000 00:05 12      /dev/dax0.0",
    ]
    host.write("proc/10/maps", "\n".join(maps))
    addresses = page_sample.choose_addresses(f"{host.root}/proc/10", 2 * GIB)
    assert len(addresses) == 2 * page_sample.WANTED_PAGES
    assert sum(0x10000000 <= each < 0x50000000 for each in addresses) == len(addresses) // 4
    assert sum(0x100000000 <= each < 0x1C0000000 for each in addresses) == len(addresses) * 3 // 4
    assert len(page_sample.choose_addresses(f"{host.root}/proc/10", 1)) == page_sample.MAX_ADDRESSES


@pytest.mark.parametrize(("source", "mark"), [("sample", "~"), ("cgroup", "")])
def test_an_estimate_is_marked(source, mark):
    placement = Placement(
        memory_nodes={0: 3 * GIB, 1: GIB},
        thp_bytes=GIB,
        memory_nodes_source=source,
        thp_source=source,
    )
    frame = last_frame(
        sample(1, vms=Vms({"k": Vm(1, "db")}), resources=Resources({"k": placement}, {}))
    )
    nodes, thp = (VM_SETUP[name].show(frame.vm_setup[0]) for name in ("memory_nodes", "thp_bytes"))
    assert (nodes, thp.partition("1")[0]) == (f"{mark}0:75% 1:25%", mark)


def test_a_sample_faults_no_page_in():
    with mmap.mmap(-1, 1000 * mmap.PAGESIZE, mmap.MAP_PRIVATE) as memory:
        start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        addresses = list(range(start, start + len(memory), mmap.PAGESIZE))
        for _ in range(2):
            assert page_sample.node_shares(os.getpid(), addresses) is None
            assert page_sample.thp_share("/proc", "/proc/self", addresses) is None


def test_a_config_file_says_what_the_arguments_would():
    text = """[memory]\nmaxmem = "8G"\nsize = "256M"\n\n[smp-opts]\ncpus = "1"\nmaxcpus = "4"
    [drive]\nfile = "/a,b.fd"\nif = "pflash"\n[fsdev "f"]\npath = "/share"
    [device "d"]\ndriver = "virtio-9p-pci"\nfsdev = "f"\nmount_tag = "config"\n"""
    config = parse_config(["qemu", *readconfig.arguments_of(text)])
    assert (config.memory_bytes, config.max_vcpus, config.drives) == (256 << 20, 4, ())
    assert (config.flash_files, config.services[0].path) == (("/a,b.fd",), "/share")


def test_damaged_files_raise_nothing():
    rng, config = random.Random(1), '[memory]\nsize = "1G"\n[drive "a"]\nfile = "/a"\n'
    for _ in range(300):
        io_stat, text = (
            "".join(rng.choice((c, c, c, c, "", c * 30, '"', "\n", "²")) for c in each)
            for each in (IO_STAT, config)
        )
        assert all(each.reads < 2**64 for each in parse_io_stat(io_stat).values())
        assert parse_config(["qemu", *readconfig.arguments_of(text)]).libvirt is False


def test_a_vm_that_grew_a_little_and_then_slept_is_read_again(host, monkeypatch):
    def bytes_on_the_node(at_s):
        monkeypatch.setattr("time.monotonic", lambda: at_s)
        tick()
        (placement,) = collector.read().data.vms.values()
        return placement.memory_nodes[0]

    host.qemu(10, "db")
    host.write("sys/devices/system/node/node0/cpulist", "0\n")
    tick = host.finder(monkeypatch)
    collector = ResourcesCollector(host.fs, tick.guests)
    assert bytes_on_the_node(1000) == 2048 << 10
    host.write("proc/10/status", "VmRSS:\t 2400 kB\n")
    assert [bytes_on_the_node(at_s) >> 10 for at_s in (1020, 1100)] == [2048, 2400]
