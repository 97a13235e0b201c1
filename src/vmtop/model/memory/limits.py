"""The cgroups that limit VMs' memory, and how often each limit is hit."""

from collections.abc import Iterator

from msgspec import Struct

from vmtop.model.counters import growth, per
from vmtop.model.spans import Span
from vmtop.sample.memory import Limit, Memory
from vmtop.sample.vms import Vm


class MemoryLimitRow(Struct, gc=False):
    key: str
    cgroup: str
    vms: str
    vm_keys: tuple[str, ...]
    is_v2: bool
    high_bytes: int | None
    max_bytes: int | None
    with_swap_bytes: int | None
    used_bytes: int | None
    used_pct: float | None
    high_per_s: float | None
    max_per_s: float | None

    @property
    def lowest_bytes(self) -> int | None:
        return min(filter(None, (self.high_bytes, self.max_bytes)), default=None)

    @property
    def hits_per_s(self) -> float | None:
        known = [each for each in (self.high_per_s, self.max_per_s) if each is not None]
        return sum(known) if known else None


def derive_memory_limits(span: Span[Memory] | None, vms: dict[str, Vm]) -> Iterator[MemoryLimitRow]:
    if span is None or not span.after.limits:
        return
    below: dict[str, list[str]] = {}
    for key, reading in span.after.vms.items():
        for path in reading.limits if key in vms else ():
            below.setdefault(path, []).append(key)
    for path, new in span.after.limits.items():
        if keys := below.get(path):
            old = (span.before.limits.get(path) if span.before else None) or Limit(new.is_v2)
            yield MemoryLimitRow(
                key=path,
                cgroup=path.removeprefix("/sys/fs/cgroup"),
                vms=", ".join(sorted(vms[key].name for key in keys)),
                vm_keys=tuple(keys),
                is_v2=new.is_v2,
                high_bytes=new.high_bytes,
                max_bytes=new.max_bytes,
                with_swap_bytes=new.with_swap_bytes,
                used_bytes=new.used_bytes,
                used_pct=per(new.used_bytes, new.lowest_bytes, 100),
                high_per_s=per(growth(old.high_events, new.high_events), span.seconds),
                max_per_s=per(growth(old.max_events, new.max_events), span.seconds),
            )
