"""The configuration and placement of a VM's CPUs and memory, its services, and containers."""

from collections.abc import Iterator

from msgspec import Struct

from vmtop.model.counters import at_most, growth, per
from vmtop.model.cpu.threads import NS_TO_PCT
from vmtop.model.spans import Spans
from vmtop.model.vms.rows import VmRow
from vmtop.sample.core import OK
from vmtop.sample.resources import RESOURCES, Placement, Quota
from vmtop.sample.vms import THREADS, Service, Vm

_UNKNOWN = Placement()


class SetupRow(Struct, gc=False, kw_only=True):
    key: str
    vm: str
    vcpus: int | None
    max_vcpus: int | None
    pinning: str | None
    quota_pct: float | None
    throttled_pct: float | None
    vcpu_nodes: str | None
    memory_nodes: str | None
    remote_memory_pct: float | None
    memory_limit_bytes: int | None
    balloon_bytes: int | None
    hugetlb_bytes: int | None
    thp_bytes: int | None
    ksm_bytes: int | None
    major_faults_per_s: float | None
    memory_nodes_source: str | None = None
    thp_source: str | None = None


class ServiceRow(Struct, gc=False):
    key: tuple[str, int]
    vm: str
    kind: str
    tag: str | None
    address: str | None
    connected: bool | None
    clients: str | None


class ContainerRow(Struct, gc=False):
    key: int
    name: str
    cpu_pct: float | None
    memory_bytes: int | None
    tasks: int | None


def _quota_pct(quotas: list[Quota], vcpus: int | None) -> float | None:
    """The effective quota: the lowest of the VM-wide quotas and the sum of the per-vCPU ones."""
    whole = [per(q.quota_us, q.period_us, 100) for q in quotas if q.vcpus in (None, vcpus)]
    each = [per(q.quota_us, q.period_us, 100) or 0 for q in quotas if q.vcpus == 1 != vcpus]
    if each and vcpus:
        whole.append(sum(each) + 100 * max(vcpus - len(each), 0))
    return min(filter(None, whole), default=None)


def _throttled_pct(old: Placement | None, new: Placement) -> float | None:
    shares = [
        per(
            growth(was.throttled_periods, now.throttled_periods),
            growth(was.periods, now.periods),
            100,
        )
        or 0.0
        for path, now in (new.quotas or {}).items()
        if (was := (old.quotas or {}).get(path) if old else None)
    ]
    return at_most(100, max(shares, default=0.0 if new.quotas == {} else None))


def _pinning(pins: dict[int, str] | None, vcpus: int | None) -> str | None:
    if not pins:
        return None if pins is None else "none"
    if len(pins) == vcpus and len(set(pins.values())) == 1:
        return f"all:{next(iter(pins.values()))}"
    return " ".join(f"{index}:{cpus}" for index, cpus in sorted(pins.items()))


class SetupInputs(Struct, frozen=True, gc=False):
    key: str
    name: str
    vcpus: int | None
    max_vcpus: int | None
    before: Placement | None
    after: Placement
    balloon_bytes: int | None
    hugetlb_bytes: int | None
    major_faults_per_s: float | None


def gather_setup(rows: list[VmRow], vms: dict[str, Vm], spans: Spans) -> Iterator[SetupInputs]:
    resources, threads = spans.of(RESOURCES), spans.of(THREADS)
    before = resources.before.vms if resources and resources.before else {}
    after, processes = (
        resources.after.vms if resources else {},
        threads.after.vms if threads else {},
    )
    for row in rows:
        key, monitor, process = row.key, spans.monitor_of(row.key), processes.get(row.key)
        yield SetupInputs(
            key,
            row.name,
            row.vcpus,
            vms[key].max_vcpus,
            before.get(key),
            after.get(key, _UNKNOWN),
            monitor.balloon_bytes if monitor and monitor.status == OK else None,
            process.hugetlb_bytes if process else None,
            row.major_faults_per_s,
        )


def setup_row(vm: SetupInputs) -> SetupRow:
    new = vm.after
    sizes, near = new.memory_nodes or {}, new.vcpu_nodes
    size, remote = sum(sizes.values()), sum(b for n, b in sizes.items() if n not in (near or ()))
    return SetupRow(
        key=vm.key,
        vm=vm.name,
        vcpus=vm.vcpus,
        max_vcpus=vm.max_vcpus,
        pinning=_pinning(new.pins, vm.vcpus),
        quota_pct=_quota_pct(list((new.quotas or {}).values()), vm.vcpus),
        throttled_pct=_throttled_pct(vm.before, new),
        vcpu_nodes=",".join(map(str, near or ())) or None,
        memory_nodes=" ".join(f"{n}:{b / size:.0%}" for n, b in sorted(sizes.items()) if size)
        or None,
        remote_memory_pct=per(remote, size, 100) if near else None,
        memory_limit_bytes=new.memory_limit_bytes,
        balloon_bytes=vm.balloon_bytes,
        hugetlb_bytes=vm.hugetlb_bytes,
        thp_bytes=new.thp_bytes,
        ksm_bytes=new.ksm_bytes,
        major_faults_per_s=vm.major_faults_per_s,
        memory_nodes_source=new.memory_nodes_source,
        thp_source=new.thp_source,
    )


def _address(service: Service) -> str | None:
    if service.port is None:
        return service.path or service.address
    host = service.address or ""
    return f"[{host}]:{service.port}" if ":" in host else f"{host}:{service.port}"


def derive_services(vms: dict[str, Vm], spans: Spans) -> Iterator[ServiceRow]:
    resources = spans.of(RESOURCES)
    for key, vm in vms.items():
        monitor = spans.monitors[key].monitor if key in spans.monitors else None
        told = monitor.services if monitor and monitor.status == OK else None
        placement = resources.after.vms.get(key) if resources else None
        by_port = (placement.clients if placement else None) or {}
        for number, service in enumerate(vm.services if told is None else told):
            clients = by_port.get(service.port or 0) if service.clients is None else service.clients
            connected = service.connected if clients is None else bool(clients)
            names = ", ".join(dict.fromkeys(clients or ())) or None
            yield ServiceRow(
                (key, number),
                vm.name,
                service.kind,
                service.tag,
                _address(service),
                connected,
                names,
            )


def derive_containers(spans: Spans) -> Iterator[ContainerRow]:
    span = spans.of(RESOURCES)
    for key, new in span.after.containers.items() if span else ():
        old = span.before.containers.get(key) if span and span.before else None
        cpu_pct = (
            per(growth(old.cpu_ns, new.cpu_ns), span.seconds, NS_TO_PCT) if span and old else None
        )
        yield ContainerRow(key, new.name, cpu_pct, new.memory_bytes, new.tasks)
