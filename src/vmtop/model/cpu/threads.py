"""A VM's CPU time, by thread."""

from operator import attrgetter

from msgspec import Struct

from vmtop.model.counters import at_most, growth, per, total, totals
from vmtop.sample.vms import Process, ThreadTimes

NS_TO_PCT = 1e-7
_VCPU_FIGURES = attrgetter("cpu_pct", "guest_pct", "host_pct", "steal_pct")


class VcpuRow(Struct, gc=False):
    key: tuple[str, int]
    vm: str
    index: int
    tid: int
    cpu_pct: float | None = None
    guest_pct: float | None = None
    host_pct: float | None = None
    steal_pct: float | None = None


class CpuSplit(Struct, frozen=True, gc=False):
    cpu_pct: float | None = None
    guest_pct: float | None = None
    vcpu_host_pct: float | None = None
    emulator_pct: float | None = None
    iothread_pct: float | None = None
    steal_pct: float | None = None
    vhost_pct: float | None = None


class Loops(Struct, frozen=True, gc=False):
    """CPU time and run-queue wait of QEMU's event loops: the main loop and the iothreads."""

    most_run_pct: float | None = None
    most_wait_pct: float | None = None
    main_run_pct: float | None = None
    waiter_run_pct: float | None = None  # CPU time of the loop that waits longest.


def _run_pct(old: ThreadTimes | None, new: ThreadTimes, seconds: float | None) -> float | None:
    if old is None or old.tid != new.tid:
        return None
    return at_most(100, per(growth(old.run_ns, new.run_ns), seconds, NS_TO_PCT))


def derive_vcpus(
    key: str, name: str, old: Process | None, new: Process, seconds: float | None
) -> list[VcpuRow]:
    rows = []
    for index, now in new.vcpus.items():
        was = old.vcpus.get(index) if old else None
        row = VcpuRow((key, index), name, index, now.tid, _run_pct(was, now, seconds))
        if was and row.cpu_pct is not None:
            # Guest time is counted in ticks, so it can be a little ahead of the run time.
            guest_pct = per(growth(was.guest_ns, now.guest_ns), seconds, NS_TO_PCT)
            row.guest_pct = at_most(row.cpu_pct, guest_pct)
            row.host_pct = None if row.guest_pct is None else row.cpu_pct - row.guest_pct
            row.steal_pct = at_most(100, per(growth(was.wait_ns, now.wait_ns), seconds, NS_TO_PCT))
        rows.append(row)
    return rows


def derive_loops(old: Process, new: Process, seconds: float | None) -> Loops:
    if not (old.main and new.main and seconds):
        return Loops()
    if old.main == new.main and old.iothreads == new.iothreads:
        return Loops(0.0, 0.0, 0.0, 0.0)
    most_run_ns = main_run_ns = waiter_run_ns = new.main.run_ns - old.main.run_ns
    most_wait_ns = new.main.wait_ns - old.main.wait_ns
    for tid, now in new.iothreads.items():
        if was := old.iothreads.get(tid):
            most_run_ns = max(most_run_ns, run_ns := now.run_ns - was.run_ns)
            if (wait_ns := now.wait_ns - was.wait_ns) > max(most_wait_ns, 0):
                most_wait_ns, waiter_run_ns = wait_ns, run_ns
    times_ns = most_run_ns, most_wait_ns, main_run_ns, waiter_run_ns
    return Loops(*[min(ns * NS_TO_PCT / seconds, 100) if ns > 0 else 0.0 for ns in times_ns])


def derive_vhost_wait(old: Process | None, new: Process, seconds: float | None) -> float | None:
    """The run-queue wait of the vhost thread that waits longest. None if the VM has none."""
    if old is None or not (new.vhosts or new.kernel_vhosts):
        return None
    before = old.vhosts | old.kernel_vhosts
    waits_ns = (
        growth(before[tid].wait_ns, now.wait_ns)
        for tid, now in (new.vhosts | new.kernel_vhosts).items()
        if tid in before
    )
    longest_ns = max((each for each in waits_ns if each is not None), default=None)
    return at_most(100, per(longest_ns, seconds, NS_TO_PCT))


def _sum_pct(
    old: dict[int, ThreadTimes], new: dict[int, ThreadTimes], seconds: float | None
) -> float | None:
    return total(_run_pct(old.get(tid), now, seconds) for tid, now in new.items()) if new else 0.0


def derive_split(
    old: Process | None, new: Process, vcpus: list[VcpuRow], seconds: float | None
) -> CpuSplit:
    own_pct = per(growth(old.cpu_ns, new.cpu_ns), seconds, NS_TO_PCT) if old else None
    if old is None or own_pct is None:
        return CpuSplit()
    kernel_pct = _sum_pct(old.kernel_vhosts, new.kernel_vhosts, seconds)
    cpu_pct = total((own_pct, kernel_pct))
    if not vcpus:
        return CpuSplit(cpu_pct)
    vcpu_pct, guest_pct, host_pct, steal_pct = totals(vcpus, _VCPU_FIGURES)
    if vcpu_pct is None:
        return CpuSplit(cpu_pct)
    io_pct = _sum_pct(old.iothreads, new.iothreads, seconds)
    vhost_pct = _sum_pct(old.vhosts, new.vhosts, seconds)
    others_pct = total((vcpu_pct, io_pct, vhost_pct))
    return CpuSplit(
        cpu_pct=cpu_pct,
        guest_pct=guest_pct,
        vcpu_host_pct=host_pct,
        emulator_pct=None if others_pct is None else max(0.0, own_pct - others_pct),
        iothread_pct=io_pct,
        steal_pct=per(steal_pct, len(vcpus)),
        vhost_pct=total((vhost_pct, kernel_pct)),
    )
