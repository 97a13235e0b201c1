from msgspec import Struct

from vmtop.sample.core import Source


class CpuTimes(Struct, frozen=True):
    """Summed over all CPUs. The parts do not overlap: guest time is taken out of user time."""

    user_ms: int
    system_ms: int
    guest_ms: int
    iowait_ms: int
    steal_ms: int
    idle_ms: int


class Host(Struct, frozen=True):
    cpus: int
    cpu: CpuTimes
    memory_bytes: int
    available_bytes: int
    swap_bytes: int
    swap_used_bytes: int
    stalled_us: dict[str, int]  # PSI's "some" total, by resource; empty without PSI.
    load: float | None
    has_kvm: bool


HOST = Source("host", Host)
