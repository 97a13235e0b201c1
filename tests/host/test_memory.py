"""Memory trouble under cgroup v2 and systemd, with swap and KVM. Each printed command is run."""

import re
from pathlib import Path

import pytest

from tests.support import guests
from tests.support.hypervisor import domains
from tests.support.hypervisor.host import spare_disk

ROAMER = Path(__file__).parents[2] / "benchmarks/blind/failures/roamer.asm"
SCOPE = "/sys/fs/cgroup/machine.slice/*db.scope"


@pytest.fixture(scope="module")
def watch(hypervisor):
    rom = guests.assemble(hypervisor.lab, ROAMER, "SIZE_MIB=64", "THINK_US=20000")
    hypervisor.write("/tmp/roamer.bin", rom.read_bytes())
    hypervisor.sh("echo never >/sys/kernel/mm/transparent_hugepage/enabled")
    domains.domain(hypervisor, "db", memory_mib=128, boot="<loader>/tmp/roamer.bin</loader>")
    with hypervisor.watch(interval_s=2) as watch:
        watch.until(lambda frame: frame.vm("db")["rss_bytes"] > 80 << 20)
        yield watch


def memory_findings(frame):
    return [row for row in frame["findings"] if row["kind"] in ("swapping", "memory-stalled")]


def assert_relieves(host, watch, kind, pattern):
    row = watch.until(lambda f: f.row("findings", kind=kind)["undo"]).row("findings", kind=kind)
    print(row["summary"], row["evidence"], row["command"], row["undo"], sep="\n")
    assert re.search(pattern, row["command"])
    host.sh(row["command"])
    watch.until(lambda frame: not memory_findings(frame))
    return row


def limit_below_usage(host, mib):
    return int(host.sh(f"cat {SCOPE}/memory.current")) - (mib << 20)


def test_memory_high_without_swap(hypervisor, watch):
    # Nothing can be reclaimed, so every new page is a long sleep.
    rom = guests.assemble(hypervisor.lab, ROAMER, "SIZE_MIB=96", "THINK_US=20000")
    hypervisor.write("/tmp/large.bin", rom.read_bytes())
    hypervisor.sh("""
        systemd-run -q --unit=tight -p MemoryHigh=60M qemu-system-x86_64 -accel kvm -nodefaults \\
            -display none -name tight,debug-threads=on -m 128 -bios /tmp/large.bin
    """)
    try:
        watch.until(lambda frame: frame.row("vm_memory", vm="tight")["pressure_pct"] > 50)
        hypervisor.record("memory-high", samples=7)
        row = assert_relieves(hypervisor, watch, "memory-stalled", "tight.service MemoryHigh=")
        watch.until(lambda frame: frame.vm("tight")["rss_bytes"] > 100 << 20)
        hypervisor.sh(row["undo"])
        assert int(hypervisor.sh("cat /sys/fs/cgroup/*/tight.service/memory.high")) == 60 << 20
    finally:
        hypervisor.sh("systemctl kill -s KILL tight")


def test_a_libvirt_limit_that_swaps(hypervisor, watch):
    hypervisor.sh(f"mkswap -q {spare_disk('a')}; swapon {spare_disk('a')}")
    limit_kib = limit_below_usage(hypervisor, 40) >> 10
    hypervisor.sh(f"virsh memtune db --live --hard-limit {limit_kib}")
    assert_relieves(hypervisor, watch, "swapping", "^virsh memtune --domain db ")
