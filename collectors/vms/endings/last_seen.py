"""A VM's last state and figures, from the samples before it ended."""

from collections.abc import Sequence

from vmtop.collectors.vms.totals import Total, Totals
from vmtop.sample.core import Sample
from vmtop.sample.endings import Growth, LastSeen
from vmtop.sample.host import HOST
from vmtop.sample.monitor import MIGRATION
from vmtop.sample.vms import THREADS, Process, Vm


def last_seen(samples: Sequence[Sample], key: str, vm: Vm) -> LastSeen:
    """The samples are in the order of time."""
    totals = [Totals(sample) for sample in samples]
    monitors = [monitor for each in totals if (monitor := each.monitor(key)) and monitor.state]
    state = monitors[-1].state if monitors else None
    job = monitors[-1].jobs.get(MIGRATION) if monitors else None
    # A process that is exiting has no memory left.
    alive = [(s, p) for s in samples if (p := _process(s, key)) and p.rss_bytes is not None]
    if not alive:
        return LastSeen(state, job.status if job else None)
    sample, process = alive[-1]
    host, lived = sample.reading(HOST).data, [Totals(each) for each, _ in alive]
    up_ms, started_ms = host.uptime_ms if host else None, vm.started_ms
    return LastSeen(
        state=state,
        migration=job.status if job else None,
        rss_bytes=process.rss_bytes,
        swap_bytes=process.swap_bytes,
        cpu_ns=_last_growth([Total(p.cpu_ns, s.reading(THREADS).time_ns) for s, p in alive]),
        requests=_last_growth([each.requests(key) for each in lived]),
        net_bytes=_last_growth([each.net_bytes(vm) for each in lived]),
        uptime_ms=None if up_ms is None or started_ms is None else max(up_ms - started_ms, 0),
        had_vcpus=any(each.vcpus for _, each in alive),
    )


def _process(sample: Sample, key: str) -> Process | None:
    threads = sample.reading(THREADS).data
    return threads.vms.get(key) if threads else None


def _last_growth(totals: Sequence[Total | None]) -> Growth | None:
    by_time = {total.time_ns: total.value for total in totals if total}
    if len(by_time) < 2:
        return None
    before_ns, after_ns = sorted(by_time)[-2:]
    amount = by_time[after_ns] - by_time[before_ns]
    return Growth(amount, after_ns - before_ns) if amount >= 0 else None
