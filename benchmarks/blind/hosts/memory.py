"""KVM guests that lose memory to a limit or a full host, or time to the kernel's moving of pages.

Each has a look-alike, in which the kernel does the same work at little cost to the guest.
"""

from benchmarks.blind.draws import BEFORE, MEMORY, RAMP, STEP, Case, Draw
from benchmarks.blind.failures.memory import ROAMER
from benchmarks.blind.hosts import balloon
from benchmarks.blind.hosts.nested import Counted, NestedHost
from tests.support import guests, nested
from tests.support.core import Lab
from tests.support.hypervisor import domains
from tests.support.hypervisor.host import spare_disk

WORKING_MIB, COLD_MIB = 64, 32
WATERMARKS_MIB = 40  # What the nested host's kernel keeps free, without transparent huge pages.
THP, KSM = "/sys/kernel/mm/transparent_hugepage", "/sys/kernel/mm/ksm"
PROGRAM = "indexer"
MAP_LOCKED = 0x2000
# Once /run/leak exists, it takes memory while the VM lives and has under argv[2] MiB in swap. It
# keeps all of that in use. argv[3] has more flags for mmap. Having reached its aim, it stops for
# good and gives argv[4] MiB back, if that is not 0.
_HOG = f"""
import mmap, os, sys, time
open("/proc/self/comm", "w").write("{PROGRAM}")
held, status = [], f"/proc/{{sys.argv[1]}}/status"
while not os.path.exists("/run/leak"):
    time.sleep(0.2)
while True:
    swapped_kib = int(open(status).read().partition("VmSwap:")[2].split()[0])
    if swapped_kib >> 10 < int(sys.argv[2]) and len(held) < 125:
        flags = mmap.MAP_PRIVATE | mmap.MAP_POPULATE | int(sys.argv[3])
        held.append(mmap.mmap(-1, 8 << 20, flags))
    elif returned_mib := int(sys.argv[4]):
        del held[: returned_mib // 8]
        time.sleep(3600)
    else:
        time.sleep(0.2)
    for chunk in held:
        chunk[::4096]
"""
# Leaves half of every huge page that is free in use, by a file whose pages the kernel can move.
_FRAGMENT = """
import mmap, os, sys
size, file = int(sys.argv[1]) << 20, os.open("/dev/shm/fragments", os.O_CREAT | os.O_RDWR)
os.posix_fallocate(file, 0, size)
pages = mmap.mmap(file, size)
for start in range(0, size, 2 << 20):
    pages.madvise(mmap.MADV_REMOVE, start, 1 << 20)
"""
# Writes as many MiB as it is told. It then frees them, but they stay in the host's memory.
_GROWS = """
mkdir /dev /tmp; mount -t devtmpfs none /dev; mount -t tmpfs -o size=100% none /tmp
exec 3</dev/ttyS1; echo UP; read size_mib <&3
dd if=/dev/zero of=/tmp/file bs=1M count=$size_mib; rm /tmp/file
while :; do sleep 600; done
"""


class _Host(NestedHost):
    def __init__(self, lab: Lab, draw: Draw) -> None:
        super().__init__(lab)
        self._draw, self._name = draw, draw.subject.name
        self.sh("sysctl -q kernel.numa_balancing=0")
        self.set_up()

    def set_up(self) -> None:
        raise NotImplementedError

    def _roamer(
        self, name: str, working_mib: int, *defines: str, memory: str, unit: str = ""
    ) -> Counted:
        """A QEMU in a systemd service of its own. `unit` has options of systemd-run."""
        think = f"THINK_US={self._draw.subject.think_ms * 1000}"
        rom = guests.assemble(self._lab, ROAMER, f"SIZE_MIB={working_mib}", think, *defines)
        self.hypervisor.write(f"/srv/{name}.rom", rom.read_bytes())
        self.sh(f"""
            systemd-run -q --unit {name} --slice machine {unit} \\
                qemu-system-x86_64 -accel kvm {memory} \\
                -name {name},debug-threads=on -nodefaults -display none -bios /srv/{name}.rom \\
                -qmp unix:/run/{name}.qmp,server,nowait -pidfile /run/{name}.pid \\
                -debugcon file:/run/{name}.rounds
        """)
        return Counted(name, self, f"/run/{name}.rounds")

    def _start_subject(self, working_mib: int, cold_mib: int, *defines: str) -> None:
        memory = f"-m {working_mib + cold_mib + 8} -mem-prealloc"
        guest = self._roamer(
            self._name, working_mib, f"COLD_MIB={cold_mib}", *defines, memory=memory
        )
        self.workers.append(guest)
        self.wait_for_work()

    def _start_with_swap(self) -> None:
        """The kernel tells a small working set from cold pages, because it is used so often."""
        self.sh(f"mkswap -q {spare_disk('a')}; swapon {spare_disk('a')}")
        self._start_subject(WORKING_MIB // 8 if self._draw.is_healthy else WORKING_MIB, COLD_MIB)

    def _leave_free(self, size_mib: int) -> None:
        """Reserves the rest as huge pages. vmtop and sshd keep their memory, because an emulated
        host would take minutes to read it back."""
        self.sh("""
            systemctl set-property --runtime system.slice MemoryMin=infinity
            sysctl -q vm.drop_caches=3
        """)
        self.sh(f"sysctl -q vm.nr_hugepages={(self._free_mib() - size_mib) // 2}")

    def _free_mib(self) -> int:
        return int(self.sh("awk '/^MemFree/ {print $2}' /proc/meminfo")) >> 10

    def _evicted_mib(self, level: float) -> int:
        if self._draw.is_healthy:
            return COLD_MIB // 2
        return COLD_MIB + round(WORKING_MIB * level * (0.3 + 0.4 * self._draw.strength))

    def _start_hogs(self, count: int, swapped_mib: int) -> None:
        self.hypervisor.write("/srv/hog.py", _HOG)
        flags = MAP_LOCKED * (self._draw.fault == "host-short-by-locked-memory")
        # A healthy host must have room for vmtop to start, or pages in use would be evicted.
        returned_mib = 64 * (self._draw.is_healthy and self._draw.shape == BEFORE)
        self.sh(f"""
            for number in $(seq {count}); do
                systemd-run -q --unit hog$number --slice batch \\
                    python3 -S /srv/hog.py $(cat /run/{self._name}.pid) \\
                    {swapped_mib} {flags} {returned_mib}
            done
        """)


class MemoryHigh(_Host):
    def set_up(self) -> None:
        self._start_with_swap()
        self._used_mib = int(self.sh(f"systemctl show -P MemoryCurrent {self._name}")) >> 20

    def turn(self, level: float) -> None:
        limit = f"{self._used_mib - self._evicted_mib(level)}M" if level else "infinity"
        self.sh(f"systemctl set-property --runtime {self._name} MemoryHigh={limit}")


class Shortage(_Host):
    """A program takes the rest of the host's memory. The guest has small pages, because one use
    of a huge page would keep all of it from swap."""

    def set_up(self) -> None:
        self.sh(f"echo never >{THP}/enabled")
        # As on a host with spare CPUs, kswapd and the culprit take none from the guest.
        self.sh("systemctl set-property --runtime machine.slice CPUWeight=2000")
        self._leave_free(400)
        self._start_with_swap()
        self._prepare_culprit()

    def _prepare_culprit(self) -> None:
        self._start_hogs(1, self._evicted_mib(1))

    def culprits(self) -> list[str]:
        return [] if self._draw.is_healthy else [PROGRAM]

    def turn(self, level: float) -> None:
        if level:
            self.sh("touch /run/leak")


class Overcommit(Shortage):
    """A VM starts that does not fit, and cannot be swapped, as with a device passed through."""

    def _prepare_culprit(self) -> None:
        pass

    def culprits(self) -> list[str]:
        return [self._draw.others[0].name]

    def turn(self, level: float) -> None:
        if level:
            size_mib = self._free_mib() - WATERMARKS_MIB + self._evicted_mib(level)
            memory = f"-m {size_mib} -mem-prealloc"
            unit = "--slice batch -p MemorySwapMax=0"
            self._roamer(self._draw.others[0].name, 4, memory=memory, unit=unit)


class GrowingGuest(Overcommit):
    """A Linux guest of libvirt, which has a balloon, begins to use its memory."""

    def set_up(self) -> None:
        name = self._draw.others[0].name
        initrd = nested.guest_initrd(self._lab, _GROWS, ("virtio_pci", "virtio_balloon"))
        for file, source in {"kernel": nested.kernel_image(), "initrd": initrd}.items():
            self.hypervisor.write(f"/srv/{file}", source.read_bytes())
        boot = (
            "<kernel>/srv/kernel</kernel><initrd>/srv/initrd</initrd>"
            "<cmdline>console=ttyS0 quiet mitigations=off cryptomgr.notests</cmdline>"
        )
        self.sh(f"mkfifo /run/orders.{{in,out}}; echo never >{THP}/enabled")
        orders = "<serial type='pipe'><source path='/run/orders'/></serial>"
        domains.domain(self.hypervisor, name, orders, 512, boot, balloon="virtio")
        self.hypervisor.until(f"grep UP /tmp/{name}.log", f"{name} to boot")
        self.sh("echo 0 | tee /sys/fs/cgroup/machine.slice/machine-qemu*/memory.swap.max")
        super().set_up()

    def turn(self, level: float) -> None:
        if level:
            size_mib = self._free_mib() - WATERMARKS_MIB + self._evicted_mib(level)
            self.sh(f"echo {size_mib} >/run/orders.in")


class OutOfMemory(_Host):
    """The kernel kills the largest process: the VM beside several workers, or else the program."""

    def set_up(self) -> None:
        self._leave_free(500 if self._draw.is_healthy else 660)
        self._start_subject(WORKING_MIB, 0 if self._draw.is_healthy else 160)
        self._start_hogs(1 if self._draw.is_healthy else 3, swapped_mib=1)

    def culprits(self) -> list[str]:
        return [] if self._draw.is_healthy else [PROGRAM]

    def turn(self, level: float) -> None:
        if level:
            self.sh("touch /run/leak")


class Compaction(_Host):
    """A growing guest's faults begin to wait for huge pages, which are free or must be made."""

    def set_up(self) -> None:
        self.sh(f"echo never >{THP}/defrag; sysctl -q vm.compaction_proactiveness=0")
        if not self._draw.is_healthy:
            self._leave_free(2950)
            self.hypervisor.write("/srv/fragment.py", _FRAGMENT)
            self.sh("python3 -S /srv/fragment.py 2800")
        defines = "THINK_US=40000", "GROWS"
        self.workers.append(self._roamer(self._name, 4, *defines, memory="-m 3G"))
        self.wait_for_work()

    def turn(self, level: float) -> None:
        self.sh(f"echo {'madvise' if level else 'never'} >{THP}/defrag")


class Ksm(_Host):
    """KSM merges pages that the guest keeps writing, at ksmtuned's top speed, or cold ones."""

    def set_up(self) -> None:
        working_mib = 1 if self._draw.is_healthy else WORKING_MIB
        self._start_subject(working_mib, WORKING_MIB - working_mib, "WRITE")
        self.sh(f"echo {100 if self._draw.is_healthy else 1250} >{KSM}/pages_to_scan")

    def turn(self, level: float) -> None:
        self.sh(f"echo {int(bool(level))} >{KSM}/run")


class NumaBalancing(_Host):
    """A busy guest changes its node every two seconds. Its pages are small, or huge."""

    def set_up(self) -> None:
        mode = "always" if self._draw.is_healthy else "never"
        self.sh(f"echo {mode} >{THP}/enabled")
        self._start_subject(2 * WORKING_MIB, 0, "THINK_US=0", "SPINS=1000000")
        self.sh(f"""
            systemd-run -q --unit mover bash -c 'while :; do for cpu in 0 1; do
                taskset -apc $cpu $(</run/{self._name}.pid) >/dev/null; sleep 2
            done; done'
        """)

    def turn(self, level: float) -> None:
        self.sh(f"sysctl -q kernel.numa_balancing={int(bool(level))}")


_ONCE, _NO_STORE = (STEP, BEFORE), ("none",)
CASES = {
    "memory-high": Case(MemoryHigh, MEMORY, (*_ONCE, RAMP), _NO_STORE),
    "memory-high-takes-cold-pages": Case(MemoryHigh, None, _ONCE, _NO_STORE),
    "host-short-by-program": Case(Shortage, MEMORY, _ONCE, _NO_STORE),
    "host-short-by-locked-memory": Case(Shortage, MEMORY, _ONCE, _NO_STORE),
    "host-short-by-growing-vm": Case(GrowingGuest, MEMORY, _ONCE, _NO_STORE),
    "host-short-by-vm": Case(Overcommit, MEMORY, _ONCE, _NO_STORE),
    "host-swaps-cold-pages": Case(Shortage, None, _ONCE, _NO_STORE),
    "host-oom-kill": Case(OutOfMemory, MEMORY, (STEP,), _NO_STORE),
    "host-oom-of-a-program": Case(OutOfMemory, None, (STEP,), _NO_STORE),
    "compaction": Case(Compaction, MEMORY, _ONCE, _NO_STORE),
    "free-huge-pages": Case(Compaction, None, _ONCE, _NO_STORE),
    "ksm": Case(Ksm, MEMORY, _ONCE, _NO_STORE),
    "ksm-of-cold-pages": Case(Ksm, None, _ONCE, _NO_STORE),
    "numa-balancing": Case(NumaBalancing, MEMORY, _ONCE, _NO_STORE),
    "numa-balancing-of-huge-pages": Case(NumaBalancing, None, _ONCE, _NO_STORE),
    **balloon.CASES,
}
