"""Real QEMU guests that start in under a second."""

import asyncio
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from qemu.qmp import QMPClient

from tests.support.core import run, wait_for
from tests.support.needs import ACCEL, QEMU, need

DISK_BYTES = 64 << 20
FRAME_BYTES = 1000
_HERE = Path(__file__).parent


def assemble(lab, source, *defines):
    need("nasm")
    binary = lab.path(".bin")
    run("nasm", "-f", "bin", *(f"-D{each}" for each in defines), _HERE / source, "-o", binary)
    return binary


def rom(lab, mode):
    """`mode` is idle, spin, pio, cpuid, mmio, dirty or roam."""
    return assemble(lab, "rom.asm", mode.upper())


def worker(lab, io=None, sectors=8, hz=None, mac=None, second_disk=False):
    """The boot sector of worker.asm. `io` is read or write."""
    defines = [io.upper(), f"SECTORS={sectors}"] if io else []
    defines += [f"HZ={hz}"] if hz else []
    defines += ["SECOND_DISK"] if second_disk else []
    defines += ["MAC=0x" + mac.replace(":", ",0x")] if mac else []
    return assemble(lab, "worker.asm", *defines).read_bytes()


def boot_disk(lab, io=None, sectors=8, hz=None, mac=None, onto=None, offset=0, second_disk=False):
    """A raw image, or the device `onto`, that boots into `worker`."""
    code = worker(lab, io, sectors, hz, mac, second_disk)
    image = Path(onto or lab.path(".img"))
    with open(image, "r+b" if onto else "wb") as file:
        file.seek(offset)
        file.write(code if onto else code.ljust(DISK_BYTES, b"\0"))
        file.flush()
        os.fsync(file.fileno())
    return image


def execute(socket, command, **arguments):
    """Run a QMP command with QEMU's own client library, as a VM manager would."""

    async def connect_and_execute():
        client = QMPClient()
        await client.connect(str(socket))
        try:
            return await client.execute(command, arguments)
        finally:
            await client.disconnect()

    return asyncio.run(asyncio.wait_for(connect_and_execute(), 30))


@dataclass
class Guest:
    name: str
    process: subprocess.Popen
    socket: Path | None  # For vmtop to find.
    marker: Path

    @property
    def pid(self):
        return self.process.pid

    def wait_until_running(self):
        def runs():
            assert self.process.poll() is None, self.marker.with_suffix(".log").read_text()
            return self.marker.exists() and self.marker.read_bytes()

        wait_for(runs, f"{self.name} to boot")
        return self

    def qmp(self, command, **arguments):
        return execute(self.socket, command, **arguments)

    def exits(self):
        vcpus = self.qmp("query-stats", target="vcpu")
        return sum(s["value"] for vcpu in vcpus for s in vcpu["stats"] if s["name"] == "exits")


def start_guest(
    lab,
    name,
    *arguments,
    accel=ACCEL,
    qmp=True,
    prefix=(),
    program="qemu-system-x86_64",
    wait=True,
):
    need(*QEMU, *(["kvm"] if accel == "kvm" else []))
    marker, socket = lab.path(".out"), lab.path(".qmp") if qmp else None
    with open(marker.with_suffix(".log"), "w") as log:
        process = lab.spawn(
            *prefix,
            program,
            *("-name", name, "-accel", accel, "-m", "32", "-nodefaults", "-display", "none"),
            *("-debugcon", f"file:{marker}"),
            *(("-qmp", f"unix:{socket},server,nowait") if qmp else ()),
            *arguments,
            stderr=log,
        )
    guest = Guest(name, process, socket, marker)
    return guest.wait_until_running() if wait else guest


def rom_guest(lab, name, mode="idle", *arguments, **options):
    return start_guest(lab, name, "-bios", rom(lab, mode), *arguments, **options)


def disk_guest(lab, name, image, *arguments, drive="cache=none", accel="tcg", **options):
    """Under TCG by default: some KVM back ends take ten seconds to run the BIOS."""
    disk = ("-drive", f"file={image},format=raw,if=virtio,{drive}")
    return start_guest(lab, name, *disk, *arguments, accel=accel, **options)


def qcow2(lab, backing=None, size="64M"):
    need("qemu-img")
    image = lab.path(".qcow2")
    run(
        "qemu-img",
        "create",
        "-f",
        "qcow2",
        *(("-F", "raw", "-b", backing) if backing else ()),
        image,
        size,
    )
    return image


def nic(tap, mac):
    netdev = f"tap,id={tap},ifname={tap},script=no,downscript=no"
    return "-netdev", netdev, "-device", f"ne2k_isa,netdev={tap},mac={mac}"
