"""What the draws in a nested host share: a clock, a recorder, and guests that work on a disk."""

import shlex
import subprocess
from pathlib import Path
from typing import NamedTuple

from benchmarks.blind.draws import Recorder, Staged, Work, Worker
from tests.support import guests
from tests.support.core import Lab, wait_for
from tests.support.hypervisor.host import Hypervisor
from vmtop.errors import VmtopError
from vmtop.playback.playback import Playback
from vmtop.recording.files import FileRecording

START_S = 120
QUEUE = 1024  # The nested host's QEMU gives a legacy virtqueue this size, whatever is asked.
THINK_MS = 50  # The longest sleep that tenant.asm's timer allows. Every exit is emulated.
# Answers each path with the time and the file's size. A login for each would take a second.
_GAUGE = """
import os, sys, time
for path in map(str.strip, sys.stdin):
    print(time.time(), os.path.getsize(path) if os.path.exists(path) else 0, flush=True)
"""


class NestedHost(Staged):
    """A subclass stages its guests in `__init__`, and adds them to `workers`."""

    incident_s = 20  # Long enough to tell a late finding from none.
    interval_s = 2  # A tick of the agent takes up to a second of an emulated CPU.
    is_tracing = False

    def __init__(self, lab: Lab) -> None:
        self.hypervisor = Hypervisor(lab)
        self.hypervisor.relax_limits()
        self.sh, self._lab = self.hypervisor.sh, lab
        self.workers: list[Worker] = []
        command = (*self.hypervisor.machine.ssh, shlex.join(("python3", "-Sc", _GAUGE)))
        self._gauge = lab.spawn(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def culprits(self) -> list[str]:
        return []

    def _ask(self, path: str) -> list[str]:
        print(path, file=self._gauge.stdin, flush=True)
        return self._gauge.stdout.readline().split()

    def now_s(self) -> float:
        return float(self._ask("/")[0])

    def size_of(self, path: str) -> int:
        return int(self._ask(path)[1])

    def record(self, lab: Lab, file: Path) -> Recorder:
        """Returns once the agent has sent a sample, which takes it many seconds."""
        file.unlink(missing_ok=True)
        arguments = (
            "record",
            file,
            "-d",
            self.interval_s,
            "--no-bpf",
        )  # It takes too long to compile.
        process = self.hypervisor.start_vmtop(*arguments, tracing=self.is_tracing)
        return Recorder(process, wait_for(lambda: _first_sample_s(file), "a sample", START_S))

    def wait_for_work(self) -> None:
        wait_for(lambda: all(each.rounds() > 2 for each in self.workers), "the guests", START_S)

    def tenant(
        self, work: Work, path: str, *defines: str, prefix: str = "", arguments: str = ""
    ) -> "Counted":
        """Starts a QEMU whose guest sends a request to a file or a device in each round.

        `defines` go to tenant.asm. `prefix` and `arguments` are shell words around QEMU's own.
        """
        name, boot = work.name, self._boot_sector(work, defines)
        self.sh(f"""
            mkfifo /run/{name}.serial.{{in,out}}
            {prefix} qemu-system-x86_64 -name {name},debug-threads=on -accel kvm -m 32 \\
                -nodefaults -display none -daemonize -pidfile /run/{name}.pid \\
                -serial pipe:/run/{name}.serial \\
                -qmp unix:/run/{name}.qmp,server,nowait -debugcon file:/run/{name}.rounds \\
                -drive file={boot},format=raw,if=none,id=boot \\
                -device ide-hd,drive=boot,bootindex=0 \\
                -drive file={path},id=vda,format=raw,if=none,cache=none \\
                -device virtio-blk-pci,drive=vda,id=data,addr=9,disable-modern=on,vectors=0 \\
                {arguments}
        """)
        return Counted(name, self, f"/run/{name}.rounds")

    def set_load(self, name: str, load: int) -> None:
        """Sets the requests in each round of a `tenant`, from 0 to 32."""
        self.sh(f"printf '\\x{load:02x}' >/run/{name}.serial.in")

    def _boot_sector(self, work: Work, defines: tuple[str, ...]) -> str:
        usual = {"SECTORS": work.sectors, "THINK_US": THINK_MS * 1000, "SPINS": 0, "NUMBER": 1}
        chosen = [f"{key}={value}" for key, value in (usual | {"LOAD": 1, "QUEUE": QUEUE}).items()]
        chosen += ["WRITE"] * work.is_writing
        code = guests.assemble(
            self._lab, Path(__file__).parents[1] / "tenant.asm", *chosen, *defines
        )
        self.hypervisor.write(path := f"/srv/{work.name}.boot", code.read_bytes())
        return path


class Counted(NamedTuple):
    """A guest whose work makes a file in the nested host grow, such as its console's log."""

    name: str
    host: NestedHost
    path: str

    def rounds(self) -> int:
        return self.host.size_of(self.path)


def _first_sample_s(file: Path) -> float | None:
    try:
        frames = (frame for _, frame in Playback.at(FileRecording(str(file))).read())
    except VmtopError:
        return None
    return next((frame.sample.wall_ns / 1e9 for frame in frames), None)
