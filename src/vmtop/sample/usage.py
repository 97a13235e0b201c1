"""What uses the host's cores and memory. It is read only on request."""

from msgspec import Struct

from vmtop.sample.core import Source
from vmtop.sample.host import CpuTimes
from vmtop.sample.names import ProgramName, VmKey


class Core(Struct, frozen=True):
    times: CpuTimes
    node: int | None


class ProcessUse(Struct, frozen=True):
    """The earlier counters are of the reading before, in which it may not have been listed."""

    name: ProgramName
    rss_bytes: int
    cpu_ns: int
    io_bytes: int | None
    earlier_cpu_ns: int | None = None
    earlier_io_bytes: int | None = None


class MemoryUse(Struct, frozen=True):
    total_bytes: int | None
    free_bytes: int | None
    cache_bytes: int | None  # Pages of files, without shared memory.
    hugetlb_bytes: int | None


class Usage(Struct, frozen=True):
    cores: dict[int, Core]
    vcpu_cores: dict[VmKey, dict[int, int]]  # Where each vCPU last ran.
    processes: dict[int, ProcessUse]  # By pid: the largest users of CPU, memory and I/O but VMs.
    memory: MemoryUse
    nodes: dict[int, MemoryUse]
    serial: int  # Of the reading. The processes' earlier counters are of the one before it.


USAGE = Source("usage", Usage)
