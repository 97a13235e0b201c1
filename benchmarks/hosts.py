"""Builds hosts with many guests, each in its own network namespace."""

import contextlib
import fcntl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support import devices, guests, overlay
from tests.support.core import Lab, run
from tests.support.needs import HAS_KVM

_LOOP_CTL_REMOVE = 0x4C81
_QUIET = () if HAS_KVM else ("-machine", "pit=off")  # Under TCG, that timer keeps waking QEMU.


def empty_host(lab: Lab) -> overlay.Host:
    both = overlay.start_overlay(lab)
    # Otherwise IPv6's solicitations wake every QEMU at random times in the first minutes.
    for host in (both.near, both.far):
        host.run("sh", "-c", "echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6")
    return both.near


def add_idle_guests(lab: Lab, host: overlay.Host, count: int, first: int = 0) -> list[int]:
    """Start idle QEMUs, each with a disk, a tap and QMP. Returns their pids."""
    rom, pids = guests.rom(lab, "idle"), []
    for number in range(first, first + count):
        image = lab.path(".img")
        image.write_bytes(bytes(4096))
        arguments = ("-bios", rom, "-drive", f"file={image},format=raw,if=virtio", *_QUIET)
        nic = host.plug(f"tap{number}", f"52:54:00:00:{number >> 8:02x}:{number & 255:02x}")
        name = f"guest-{number}"
        pids.append(guests.start_guest(lab, name, *arguments, *nic, prefix=host.prefix).pid)
    return pids


def add_busy_guests(
    lab: Lab, host: overlay.Host, count: int, flood: bool, first: int = 0
) -> list[int]:
    """Each guest reads and broadcasts 19 times a second. With `flood`, that wakes every QEMU."""
    pids = []
    for number in range(first, first + count):
        mac = f"52:54:00:01:00:{number:02x}"
        image, nic = guests.boot_disk(lab, "read", hz=19, mac=mac), host.plug(f"tapb{number}", mac)
        pids.append(guests.disk_guest(lab, f"guest-b{number}", image, *nic, prefix=host.prefix).pid)
        if not flood:
            host.ip(f"link set tapb{number} nomaster")
    return pids


def add_light_vms(lab: Lab, host: overlay.Host, count: int, first: int = 0) -> list[int]:
    program, numbers = lab.path("-light-vm"), range(first, first + count)
    run("cc", "-O", "-pthread", "-o", program, Path(__file__).with_name("light_vm.c"))
    commands = ((*host.prefix, program, f"tapl{n}", "-name", f"guest-{n}") for n in numbers)
    started = [lab.spawn(*command, stdout=subprocess.PIPE) for command in commands]
    for process in started:
        assert process.stdout.read(1), "a VM did not start"
        process.stdout.close()
        lab.callback(process.kill)  # Kill all at once, because each is slow to exit.
    host.ip(*(f"link set tapl{number} master br0 up" for number in numbers))
    return [process.pid for process in started]


def add_links(host: overlay.Host, numbers: range) -> None:
    """Veth pairs that are up, as a host with many containers or ports has."""
    pairs = [(f"va{n}", f"vb{n}") for n in numbers[::2]]
    host.ip(*(f"link add {one} type veth peer name {other}" for one, other in pairs))
    host.ip(*(f"link set {name} up" for pair in pairs for name in pair))


def add_block_devices(lab: Lab, count: int) -> None:
    (image := lab.path(".img")).write_bytes(bytes(1 << 16))
    lab.callback(_remove_loop_devices_but, set(Path("/sys/block").glob("loop*")))
    for _ in range(count):
        with open(devices.loop_device(lab, image).path, "rb") as device:
            device.read(1)  # vmtop does not list a device that was never used.


def _remove_loop_devices_but(kept: set[Path]) -> None:
    """Detached ones would stay in /proc/diskstats, and add to the cost of later runs."""

    def remove(device: Path) -> None:
        with open("/dev/loop-control", "wb") as control, contextlib.suppress(OSError):  # In use.
            fcntl.ioctl(control, _LOOP_CTL_REMOVE, int(device.name.removeprefix("loop")))

    with ThreadPoolExecutor(32) as pool:  # Each removal waits for RCU.
        pool.map(remove, set(Path("/sys/block").glob("loop*")) - kept)
