"""A guest that polls a device's register, and one that only touches fresh memory."""

import mmap
import os
import random
import tempfile
import threading
from pathlib import Path

from benchmarks.blind.draws import ANY_SHAPE, CPU, NBD, STEP, Case, Draw, Staged
from tests.support import guests
from tests.support.core import Lab
from tests.support.needs import need

SLOT = 5
# A register of each, which can be read without an effect, and the PCI device that has it.
REGISTERS = {
    "hpet": (0xFED000F0, None),
    "e1000": (0xE0000008, "e1000,romfile="),
    "xhci": (0xE1000044, "qemu-xhci"),
    "nvme": (0xE200001C, "nvme,serial=1"),
}
FRESH_MIB = 256
FAILS = 255  # The load at which a poller causes an internal error of KVM.


class Poller:
    """A guest that reads a register `load * steps` times in each round, 50 rounds a second."""

    def __init__(self, lab: Lab, name: str, register: str, steps: int) -> None:
        address, device = REGISTERS[register]
        defines = [f"ADDRESS={address}", f"STEPS={steps}", *[f"BAR_SLOT={SLOT}"] * bool(device)]
        rom = guests.assemble(lab, Path(__file__).with_name("registers.asm"), *defines)
        self._serial = lab.path(".serial")
        os.mkfifo(f"{self._serial}.in"), os.mkfifo(f"{self._serial}.out")
        arguments = ["-bios", rom, "-serial", f"pipe:{self._serial}"]
        arguments += ["-device", f"{device},addr={SLOT},id=polled"] if device else []
        self.name, self.guest = name, guests.start_guest(lab, name, *arguments, accel="kvm")

    def set_load(self, load: int) -> None:
        Path(f"{self._serial}.in").write_bytes(bytes([load]))

    def rounds(self) -> int:
        return self.guest.marker.stat().st_size


class Host(Staged):
    def __init__(self, lab: Lab, draw: Draw) -> None:
        register = random.Random(draw.seed).choice(sorted(REGISTERS))
        self.subject = Poller(lab, draw.subject.name, register, round(50 + 150 * draw.strength))
        others = [Poller(lab, work.name, register, 1) for work in draw.bystanders]
        for each in others:
            each.set_load(10)
        for name in draw.sleepers:
            guests.rom_guest(lab, name)
        self.workers = self.subject, *others

    def culprits(self) -> list[str]:
        return [self.subject.name]

    def turn(self, level: float) -> None:
        self.subject.set_load(round(100 * level))


class FreshMemory(Host):
    """A guest walks over memory that the host keeps taking back, as after free page reporting."""

    def __init__(self, lab: Lab, draw: Draw) -> None:
        super().__init__(lab, draw)
        self.toucher = touch_fresh_memory(lab, draw.others[0].name, 0.1 + 0.2 * draw.strength)
        self.toucher.qmp("stop")

    def culprits(self) -> list[str]:
        return []

    def turn(self, level: float) -> None:
        self.toucher.qmp("cont" if level else "stop")


def touch_fresh_memory(lab: Lab, name: str, every_s: float) -> guests.Guest:
    need("kvm")
    file = lab.enter_context(tempfile.NamedTemporaryFile(dir="/dev/shm"))  # noqa: SIM115
    file.truncate(FRESH_MIB << 20)
    memory = lab.enter_context(mmap.mmap(file.fileno(), 0))
    backend = f"memory-backend-file,id=ram,size={FRESH_MIB}M,mem-path={file.name},share=on"
    arguments = "-m", str(FRESH_MIB), "-object", backend, "-machine", "memory-backend=ram"
    guest, done = guests.rom_guest(lab, name, "roam", *arguments), threading.Event()

    def take_back() -> None:
        while not done.wait(every_s):
            memory.madvise(mmap.MADV_REMOVE, 4 << 20)  # Its page tables lie below that.

    (thread := threading.Thread(target=take_back)).start()
    lab.callback(thread.join)
    lab.callback(done.set)
    return guest


CASES = {
    "mmio-storm": Case(Host, CPU, ANY_SHAPE, (NBD,)),
    "fresh-memory": Case(FreshMemory, None, (STEP,), (NBD,)),
}
