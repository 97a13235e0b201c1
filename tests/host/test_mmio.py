"""Storms of MMIO and of page faults, which have one exit reason on AMD and one on arm64."""

import asyncio
import shutil
import socket
import struct

import pytest

from tests.support import guests, saved_hosts
from tests.support.arm64 import run_arm64
from vmtop.collectors.monitors.qmp import pci
from vmtop.collectors.monitors.qmp.client import Session

_POLLS = (
    0xD2A12001,  # mov x1, #0x9000000       The UART
    0xB9401820,  # loop: ldr w0, [x1, #0x18]
    0x17FFFFFF,  # b loop
)
_TOUCHES = (
    0xD2A80001,  # mov x1, #0x40000000      The start of its memory
    0xD2A00062,  # mov x2, #0x30000         Pages
    0xB9000020,  # loop: str w0, [x1]
    0x91400421,  # add x1, x1, #0x1000
    0xF1000442,  # subs x2, x2, #1
    0x54FFFFA1,  # b.ne loop
    0xD503207F,  # end: wfi
    0x17FFFFFF,  # b end
)
_NO_HUGE_PAGES = "echo never >/sys/kernel/mm/transparent_hugepage/enabled"


def check(frames, reason, address):
    """Each guest has had frames in which most of its exits had this reason."""
    rows = [row for frame in frames for row in frame.rows("exits", reason=reason)]
    polls, touches = (
        [row for row in rows if row["vm"] == name and row["per_s"] > 100]
        for name in ("polls", "touches")
    )
    assert polls[-1]["address"] == address
    assert polls[-1]["mmio_per_s"] == pytest.approx(polls[-1]["per_s"], rel=0.1)
    assert {row["mmio_per_s"] for row in touches} == {0}
    assert not any(frame.rows("findings", kind="exit-storm", victim="touches") for frame in frames)


def test_on_amd(hypervisor):
    hypervisor.sh(_NO_HUGE_PAGES)
    frames = []
    with hypervisor.watch("--no-bpf", "exits", "findings", tracing=True, interval_s=2) as watch:
        watch.next()
        for name, mode in (("touches", "roam"), ("polls", "mmio")):
            hypervisor.write(f"/tmp/{name}", guests.rom(hypervisor.lab, mode).read_bytes())
            hypervisor.sh(f"""
                systemd-run -q --unit {name} qemu-system-x86_64 -name {name},debug-threads=on \\
                    -accel kvm -m 256 -nodefaults -display none -bios /tmp/{name}
            """)
            frames.append(
                watch.until(lambda f, n=name: f.row("exits", vm=n, reason="npf")["per_s"] > 200)
            )
    check(frames, "npf", "0xd0000000")


def test_on_arm64(lab, request):
    def firmware(name, words):
        escapes = "".join(f"\\x{byte:02x}" for byte in struct.pack(f"<{len(words)}I", *words))
        return f"printf '{escapes}' >/tmp/{name}"

    script = f"""
        {_NO_HUGE_PAGES}; {firmware("polls", _POLLS)}; {firmware("touches", _TOUCHES)}
        start-guest polls -bios /tmp/polls
        vmtop record arm64-mmio.vmtop --no-bpf -d 2 -n 14 &
        until grep -qs 1 /sys/kernel/tracing/instances/*/events/kvm/kvm_mmio/enable
        do sleep 1; done
        start-guest touches -bios /tmp/touches -m 1024; wait
    """
    file = run_arm64(lab, script) / "arm64-mmio.vmtop"
    if request.config.getoption("--save-fixtures"):
        shutil.copy(file, saved_hosts.FIXTURES)
    check(saved_hosts.frames(file), "DABT_LOW", "0x9000018")


@pytest.mark.parametrize(
    ("machine", "devices", "is_safe"),
    [
        ("pc", "pci-bridge,id=a,chassis_nr=1 e1000,bus=a,addr=1,romfile=", True),
        ("pc", "pci-bridge,id=a,chassis_nr=1 pci-bridge,bus=a,addr=1,chassis_nr=2", False),
        ("pc", "pxb,bus_nr=4", False),
        ("q35", "pcie-root-port,id=a qemu-xhci,bus=a", True),
        ("q35", "pcie-root-port,id=a x3130-upstream,bus=a", False),
        ("q35", "i82801b11-bridge,id=a pci-bridge,id=pci.0,bus=a,addr=1,chassis_nr=1", False),
        ("q35", "pxb-pcie,bus_nr=4", False),
    ],
)
def test_query_pci_is_sent_only_if_all_bridges_are_on_bus_0(lab, machine, devices, is_safe):
    async def regions():
        endpoint = socket.socket(socket.AF_UNIX)
        endpoint.connect(str(guest.socket))
        endpoint.setblocking(False)
        with Session(endpoint) as session:
            await session.greet()
            return await pci.query_regions(session)

    options = (
        word for device in f"nvme,serial=1 {devices}".split() for word in ("-device", device)
    )
    disk = "-drive", f"file={guests.boot_disk(lab, hz=20)},format=raw"
    guest = guests.start_guest(lab, "pci", "-M", machine, *disk, *options, accel="tcg")
    assert bool(asyncio.run(regions())) == is_safe
