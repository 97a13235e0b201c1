"""Guests that lose their memory to a limit or a neighbour, and reclaim that harms nobody.

A guest's memory is a file, so that the kernel can evict it on a host without swap.
"""

import os
import subprocess
from pathlib import Path

from benchmarks.blind.draws import ANY_SHAPE, BEFORE, MEMORY, STEP, Case, Draw, Staged
from tests.support import guests
from tests.support.cgroups import TOP, Cgroup
from tests.support.core import Lab, end, run, wait_for

MIB = 1 << 20
WORKING_MIB, COLD_MIB, SPARE_MIB = 96, 64, 24
ROAMER = Path(__file__).with_name("roamer.asm")


def own_pressure(lab: Lab) -> tuple[object, ...]:
    """A prefix that gives a process its own PSI figures in a hybrid layout of cgroups."""
    if not (TOP / "unified").is_dir():
        return ()
    (path := TOP / "unified" / f"{lab.directory.name}-{lab.path('').name}").mkdir()
    lab.callback(path.rmdir)
    return "sh", "-c", f'echo $$ > {path}/cgroup.procs; exec "$@"', "sh"


class Roamer:
    def __init__(self, lab: Lab, name: str, think_ms: int, prefix: tuple[object, ...]) -> None:
        file, size_mib = lab.path(".ram"), WORKING_MIB + COLD_MIB
        # The cgroup is charged for the whole file, of which the guest uses only a part.
        run(*prefix, "dd", "if=/dev/zero", f"of={file}", "bs=1M", f"count={size_mib}")
        rom = guests.assemble(lab, ROAMER, f"SIZE_MIB={WORKING_MIB}", f"THINK_US={think_ms * 1000}")
        backend = f"memory-backend-file,id=ram,size={size_mib}M,mem-path={file},share=on"
        memory = "-m", size_mib, "-object", backend, "-machine", "memory-backend=ram"
        self.name = name
        self.guest = guests.start_guest(
            lab, name, "-bios", rom, *memory, accel="tcg", prefix=prefix
        )
        with open(file, "rb") as written:
            os.fsync(written.fileno())

    def rounds(self) -> int:
        return self.guest.marker.stat().st_size


class Host(Staged):
    def __init__(self, lab: Lab, draw: Draw) -> None:
        self._lab, self._draw, self._cgroup = lab, draw, Cgroup(lab, "memory")
        prefix = (*self._cgroup.prefix, *(own_pressure(lab) if draw.subject.is_writing else ()))
        self.workers = [Roamer(lab, draw.subject.name, draw.subject.think_ms, prefix)]
        for name in draw.sleepers:
            guests.rom_guest(lab, name)
        usage = "memory.current" if self._cgroup.is_v2 else "memory.usage_in_bytes"
        self._used_mib = int((self._cgroup.path / usage).read_text()) // MIB
        self._limit(self._used_mib + SPARE_MIB)
        self._started: list[subprocess.Popen[bytes]] = []

    def _limit(self, size_mib: int) -> None:
        def is_set() -> bool:
            try:
                self._cgroup.limit_memory(size_mib * MIB)
            except OSError:  # Version 1 gives up if the guest faults its pages in again meanwhile.
                return False
            return True

        wait_for(is_set, "the limit")

    def culprits(self) -> list[str]:
        names = {
            "memory-taken-by-program": ["dd"],
            "memory-taken-by-vm": [self._draw.others[0].name],
        }
        return names.get(self._draw.fault, [])

    def turn(self, level: float) -> None:
        fault, prefix = self._draw.fault, self._cgroup.prefix
        lost_mib = round(WORKING_MIB * level * (0.3 + 0.4 * self._draw.strength))
        taken_mib = SPARE_MIB + COLD_MIB + lost_mib
        if fault.startswith("memory-cold"):
            taken_mib = SPARE_MIB + COLD_MIB // 2
        while self._started:
            end(self._started.pop())
        if fault.endswith("limit"):
            self._limit(self._used_mib + SPARE_MIB - (taken_mib if level else 0))
        elif level and fault.endswith("program"):
            # It fills its buffer, and then waits for a reader that never comes.
            command = "dd", "if=/dev/zero", f"bs={taken_mib}M", "count=1"
            self._started.append(self._lab.spawn(*prefix, *command, stdout=subprocess.PIPE))
        elif level:
            memory = "-m", taken_mib - 16, "-mem-prealloc"
            name = self._draw.others[0].name
            guest = guests.rom_guest(self._lab, name, "idle", *memory, prefix=prefix, wait=False)
            self._started.append(guest.process)


CASES = {
    "memory-limit": Case(Host, MEMORY, ANY_SHAPE),
    "memory-taken-by-program": Case(Host, MEMORY),
    "memory-taken-by-vm": Case(Host, MEMORY, (STEP, BEFORE)),
    # Only pages that the guest does not use are evicted.
    "memory-cold-at-limit": Case(Host, None),
    "memory-cold-for-program": Case(Host, None),
}
