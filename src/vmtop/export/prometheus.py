"""A frame's raw counters, for Prometheus. An unknown value has no series."""

import itertools
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from prometheus_client.metrics_core import Metric

from vmtop.diagnosis.caveats import red_cells
from vmtop.export.running_sums import RunningSums
from vmtop.fields.text import printable
from vmtop.model.events import CRITICAL, INFO, WARNING
from vmtop.model.findings import CheckRow, FindingRow
from vmtop.model.frame import Frame
from vmtop.model.stores.rows import StoreRow
from vmtop.model.verdict import STATUSES, UNKNOWN, Verdict
from vmtop.model.vms.rows import VmRow
from vmtop.sample.core import OK, STARTING, UNUSED
from vmtop.sample.disks import DISKSTATS
from vmtop.sample.exits import DEBUGFS, PERF
from vmtop.sample.labels import key_of, name_of
from vmtop.sample.net import CONNTRACK, NETDEV, QDISCS, SOFTNET
from vmtop.sample.trace import BUCKETS_PER_OCTAVE, Latencies
from vmtop.sample.vms import THREADS, VMS

T = TypeVar("T")

MAX_VMS, MAX_DEVICES, MAX_PARTS, MAX_FINDINGS, MAX_LABEL = 2000, 512, 32, 50, 100
OCTAVES = range(6, 25, 2)  # Buckets end at 2**n µs, from 64 µs to 17 s, as the sample's do.

# fmt: off
METRICS = {
    "sample_age_seconds": ("gauge", "", "Time since the agent's last sample. While it is overdue, only this, the verdict and its reasons are given."),
    "verdict": ("gauge", "status", "1 for the one that holds of `ok`, `trouble` and `unknown`, and 0 for the others."),
    "unknown": ("gauge", "reason", "1 for each reason why the lack of findings proves nothing."),
    "vm_unchecked": ("gauge", "vm source kinds", "1 for a VM that lacks a source, with the checks that need it."),
    "red_cells": ("gauge", "", "Figures that the overview shows in red, with or without a finding."),
    "source_ok": ("gauge", "source", "Whether a source that this host needs gives all that it should."),
    "left_out": ("gauge", "", "VMs, disks, NICs, stores, reasons and findings beyond the bounds on labels."),
    "findings": ("gauge", "severity", "The number of findings. No series while the verdict is unknown."),
    "finding": ("gauge", "kind severity victim culprit", "1 for each finding."),
    "vm_state": ("gauge", "vm state", "1 for the state that a VM is in."),
    "vm_vcpus": ("gauge", "vm", "vCPUs present."),
    "vm_resident_bytes": ("gauge", "vm", "Resident memory."),
    "vm_swap_bytes": ("gauge", "vm", "Memory in swap."),
    "vm_major_faults_total": ("counter", "vm", "Page faults that waited for a disk."),
    "vm_cpu_seconds_total": ("counter", "vm", "CPU time of all its threads."),
    "vm_steal_seconds_total": ("counter", "vm", "Time for which its vCPUs waited for a CPU, in sum."),
    "vm_runqueue_seconds": ("histogram", "vm source", "Waits of its vCPUs, iothreads and main loop for a CPU."),
    "vm_exits_total": ("counter", "vm source", "KVM exits, by the best source that has them."),
    "vm_exit_reasons_total": ("counter", "vm source reason", "KVM exits that were traced, scaled up where they are sampled."),
    "vm_disk_requests_total": ("counter", "vm disk op", "Requests that QEMU has completed."),
    "vm_disk_bytes_total": ("counter", "vm disk op", "Their bytes."),
    "vm_disk_seconds_total": ("counter", "vm disk op", "Their time."),
    "vm_block_latency_seconds": ("histogram", "vm source", "Time of its requests on the host's devices."),
    "vm_network_bytes_total": ("counter", "vm nic direction", "Bytes, as the guest sees them."),
    "vm_network_packets_total": ("counter", "vm nic direction", "Packets."),
    "vm_network_drops_total": ("counter", "vm nic direction", "Packets that were dropped."),
    "disk_requests_total": ("counter", "disk op", "Requests that a host device has completed."),
    "disk_bytes_total": ("counter", "disk op", "Their bytes."),
    "disk_busy_seconds_total": ("counter", "disk", "Time with a request in flight."),
    "disk_in_flight": ("gauge", "disk", "Requests in flight."),
    "disk_latency_seconds": ("histogram", "disk source", "Time from issue to completion."),
    "vm_disk_store": ("gauge", "vm disk store", "1 for each store that a VM's disk lies on. Join it with the `vm_disk` counters for sums and shares over any time."),
    "store_health": ("gauge", "store kind health", "1 for the health that a store has."),
    "store_vms": ("gauge", "store kind", "VMs with a disk on it."),
    "store_unmeasured_disks": ("gauge", "store kind", "Disks whose I/O on it is unknown."),
    "store_requests_per_second": ("gauge", "store kind", "Reads and writes of its VMs in the last interval. No series while any disk is unmeasured."),
    "store_bytes_per_second": ("gauge", "store kind", "Their bytes."),
    "store_request_seconds": ("gauge", "store kind", "The mean time of the measured ones."),
    "store_size_bytes": ("gauge", "store kind", "Capacity."),
    "store_used_ratio": ("gauge", "store kind", "The share of its space that is not available."),
    "store_metadata_used_ratio": ("gauge", "store kind", "The same of a thin pool's metadata."),
    "store_rebuilt_ratio": ("gauge", "store kind", "The progress of a rebuild or a check."),
    "store_round_trip_seconds": ("gauge", "store kind", "The round trip of NFS or TCP."),
    "store_retransmits_per_second": ("gauge", "store kind", "Retransmissions in the last interval."),
    "store_errors_per_second": ("gauge", "store kind", "Requests that failed, by the store's own counters."),
    "store_member_works": ("gauge", "store role member", "Whether a disk, path or server works."),
    "store_member_round_trip_seconds": ("gauge", "store role member", "The round trip to a server."),
    "zfs_arc_bytes": ("gauge", "", "The size of the ZFS ARC."),
    "zfs_arc_target_bytes": ("gauge", "", "The size that it aims for."),
    "zfs_arc_hit_ratio": ("gauge", "", "The share of its reads in the last interval that it had the data for."),
    "nfs_requests_per_second": ("gauge", "store operation", "NFS requests that completed in the last interval."),
    "nfs_round_trip_seconds": ("gauge", "store operation", "Their mean time from sending to the reply."),
    "nfs_queue_seconds": ("gauge", "store operation", "Their mean time before sending."),
    "nfs_retransmits_per_second": ("gauge", "store operation", "Transmissions of a request after its first."),
    "nfs_timeouts_per_second": ("gauge", "store operation", "Timers that expired without a reply."),
    "nfs_errors_per_second": ("gauge", "store operation", "Requests that failed."),
    "vm_vhost_wait_seconds_total": ("counter", "vm", "Time for which its vhost threads waited for a CPU, in sum."),
    "vm_network_qdisc_drops_total": ("counter", "vm nic hook kind", "Packets that a tap's qdiscs dropped, which `vm_network_drops_total` leaves out."),
    "vm_network_qdisc_backlog_bytes": ("gauge", "vm nic", "Bytes that wait in a tap's qdiscs."),
    "link_qdisc_drops_total": ("counter", "link hook kind", "Packets that the qdiscs of any other link dropped."),
    "link_qdisc_backlog_bytes": ("gauge", "link", "Bytes that wait in them."),
    "bond_slave_state": ("gauge", "bond slave role", "1 for the role that a slave has."),
    "conntrack_entries": ("gauge", "", "Connections that are tracked."),
    "conntrack_max_entries": ("gauge", "", "The limit on them."),
    "conntrack_drops_total": ("counter", "", "Packets that conntrack dropped."),
    "conntrack_early_drops_total": ("counter", "", "Entries that were evicted to make room."),
    "conntrack_failed_inserts_total": ("counter", "", "Entries that could not be inserted."),
    "softnet_drops_total": ("counter", "", "Packets that were dropped because a CPU's backlog was full."),
    "softnet_squeezes_total": ("counter", "", "Times that a CPU ran out of budget with packets left."),
}
# Gauges that are one field of a row, with the factor that gives their unit.
_OF_A_STORE = {
    "store_vms": ("vm_count", 1),
    "store_unmeasured_disks": ("unmeasured_disks", 1),
    "store_requests_per_second": ("ios_per_s", 1),
    "store_bytes_per_second": ("bytes_per_s", 1),
    "store_request_seconds": ("await_ms", 1e-3),
    "store_size_bytes": ("size_bytes", 1),
    "store_used_ratio": ("used_pct", 1e-2),
    "store_metadata_used_ratio": ("metadata_used_pct", 1e-2),
    "store_rebuilt_ratio": ("rebuilt_pct", 1e-2),
    "store_round_trip_seconds": ("rtt_ms", 1e-3),
    "store_retransmits_per_second": ("retransmits_per_s", 1),
    "store_errors_per_second": ("errors_per_s", 1),
}
_OF_THE_ARC = {
    "zfs_arc_bytes": ("arc_bytes", 1),
    "zfs_arc_target_bytes": ("arc_target_bytes", 1),
    "zfs_arc_hit_ratio": ("arc_hit_pct", 1e-2),
}
_OF_AN_NFS_OPERATION = {
    "nfs_requests_per_second": ("ops_per_s", 1),
    "nfs_round_trip_seconds": ("rtt_ms", 1e-3),
    "nfs_queue_seconds": ("queue_ms", 1e-3),
    "nfs_retransmits_per_second": ("retransmits_per_s", 1),
    "nfs_timeouts_per_second": ("timeouts_per_s", 1),
    "nfs_errors_per_second": ("errors_per_s", 1),
}
# fmt: on


def _series_names(vms: Sequence[VmRow]) -> dict[str, str]:
    """The `vm` label by VM key. Names that are equal, even only after truncation, get the pid."""
    names = {vm.key: printable(name_of(vm.name))[:MAX_LABEL] for vm in vms}
    uses = Counter(names.values())
    shared = (vm for vm in vms if uses[names[vm.key]] > 1)
    return names | {vm.key: f"{names[vm.key][:80]} ({vm.pid})" for vm in shared}


def _store_names(stores: Sequence[StoreRow]) -> dict[str, str]:
    """The `store` label by key. Names that are equal get a checksum of the key."""
    names = {store.key: printable(store.name)[:MAX_LABEL] for store in stores}
    uses = Counter(names.values())
    return {
        key: name if uses[name] == 1 else f"{name[:80]} ({zlib.crc32(ascii(key).encode()):08x})"
        for key, name in names.items()
    }


class Exposition:
    def __init__(self, sums: RunningSums | None = None) -> None:
        self._sums = sums or RunningSums()
        self._metrics: dict[str, Metric] = {}
        self._seen: set[tuple[str, ...]] = set()
        self._left_out = 0

    def metrics(self) -> list[Metric]:
        return list(self._metrics.values())

    def _labels(self, name: str, values: Iterable[str | None]) -> dict[str, str] | None:
        """Returns None for a duplicate series, which truncating two long names can cause."""
        kind, names, text = METRICS[name]
        texts = tuple(printable(value or "")[:MAX_LABEL] for value in values)
        if (name, *texts) in self._seen:
            return None
        self._seen.add((name, *texts))
        if name not in self._metrics:
            self._metrics[name] = Metric(f"vmtop_{name.removesuffix('_total')}", text, kind)
        return dict(zip(names.split(), texts, strict=True))

    def add(self, name: str, value: float | None, *labels: str | None, scale: float = 1) -> None:
        if value is not None and (named := self._labels(name, labels)) is not None:
            self._metrics[name].add_sample(f"vmtop_{name}", named, value * scale)

    def _histogram(self, name: str, latencies: Latencies | None, *labels: str) -> None:
        if latencies is None or (named := self._labels(name, labels)) is None:
            return
        add, counts = self._metrics[name].add_sample, latencies.buckets
        for octave in OCTAVES:
            below = sum(n for bucket, n in counts.items() if bucket < octave * BUCKETS_PER_OCTAVE)
            add(f"vmtop_{name}_bucket", named | {"le": repr(2**octave / 1e6)}, below)
        add(f"vmtop_{name}_bucket", named | {"le": "+Inf"}, sum(counts.values()))
        add(f"vmtop_{name}_count", named, sum(counts.values()))
        if latencies.total_ns is not None:
            add(f"vmtop_{name}_sum", named, latencies.total_ns / 1e9)

    def _add_fields(
        self, gauges: Mapping[str, tuple[str, float]], row: object, *labels: str | None
    ) -> None:
        for metric, (field, scale) in gauges.items():
            self.add(metric, getattr(row, field), *labels, scale=scale)

    def _limited(
        self, parts: Mapping[str, T] | None, limit: int = MAX_PARTS
    ) -> Iterator[tuple[str, T]]:
        self._left_out += max(len(parts or ()) - limit, 0)
        return itertools.islice((parts or {}).items(), limit)

    def add_verdict(self, verdict: Verdict, findings: Sequence[FindingRow] = ()) -> None:
        for status in STATUSES:
            self.add("verdict", status == verdict.status, status)
        for doubt in verdict.doubts:
            self.add("unknown", 1, doubt.reason)
        for severity in (WARNING, CRITICAL, INFO) if verdict.status != UNKNOWN else ():
            self.add("findings", sum(row.severity == severity for row in findings), severity)

    def add_frame(self, frame: Frame) -> None:
        for source in frame.sources:
            if source.status not in (UNUSED, STARTING):
                self.add("source_ok", source.status == OK, source.name)
        self.add("red_cells", len(red_cells(frame)) if frame.interval_s else None)
        unchecked: dict[str, list[CheckRow]] = {}
        for check in frame.unchecked:
            for key in check.vm_keys:
                unchecked.setdefault(key, []).append(check)
        names = _series_names(frame.vms)
        for _, row in self._limited({row.key: row for row in frame.findings}, MAX_FINDINGS):
            parties = (names.get(key_of(each) or "", each) for each in (row.victim, row.culprit))
            self.add("finding", 1, row.kind, row.severity, *parties)
        for _, vm in self._limited({vm.key: vm for vm in frame.vms}, MAX_VMS):
            name = names[vm.key]
            for add in (self._add_cpu, self._add_exits, self._add_drives, self._add_nics):
                add(frame, vm, name)
            for check in unchecked.get(vm.key, ()):
                self.add("vm_unchecked", 1, name, check.source, check.kinds)
        self._add_devices(frame)
        self._add_stores(frame, names)
        self._add_fields(_OF_THE_ARC, frame.system[0])
        self._add_network(frame)
        self.add("left_out", self._left_out)

    def _add_cpu(self, frame: Frame, vm: VmRow, name: str) -> None:
        self.add("vm_state", 1 if vm.state else None, name, vm.state)
        self.add("vm_vcpus", vm.vcpus, name)
        self.add("vm_resident_bytes", vm.rss_bytes, name)
        self.add("vm_swap_bytes", vm.swap_bytes, name)
        if (threads := frame.spans.of(THREADS)) and (process := threads.after.vms.get(vm.key)):
            self.add("vm_major_faults_total", process.major_faults, name)
            run_ns = {tid: thread.run_ns for tid, thread in process.kernel_vhosts.items()}
            vhosts = process.vhosts | process.kernel_vhosts
            for metric, parts_ns in (
                ("vm_cpu_seconds_total", run_ns | {0: process.cpu_ns}),
                ("vm_steal_seconds_total", {t.tid: t.wait_ns for t in process.vcpus.values()}),
                ("vm_vhost_wait_seconds_total", {t.tid: t.wait_ns for t in vhosts.values()}),
            ):
                self.add(metric, self._sums.advance((metric, vm.key), parts_ns), name, scale=1e-9)
        if (runq := frame.spans.runq_trace) and (waits := runq.after.vms.get(vm.key)):
            self._histogram("vm_runqueue_seconds", waits.waits, name, runq.source)

    def _add_exits(self, frame: Frame, vm: VmRow, name: str) -> None:
        """Each source counts from its own start, so each has its own series."""
        spans = frame.spans
        totals = {
            s.name: span.after.vms.get(vm.key) for s in (DEBUGFS, PERF) if (span := spans.of(s))
        }
        if monitor := spans.monitors.get(vm.key):
            totals[monitor.source] = monitor.exits.after if monitor.exits else None
        if (trace := spans.exit_trace) and (traced := trace.after.vms.get(vm.key)):
            totals[trace.source] = (
                {"exits": sum(traced.reasons.values())} if traced.reasons else None
            )
            for reason, count in self._limited(traced.reasons or traced.user_reasons):
                self.add("vm_exit_reasons_total", count, name, trace.source, reason)
        if found := [(source, counts) for source, counts in totals.items() if counts]:
            self.add("vm_exits_total", found[0][1].get("exits"), name, found[0][0])

    def _add_drives(self, frame: Frame, vm: VmRow, name: str) -> None:
        monitor = frame.spans.monitors.get(vm.key)
        for disk, io in self._limited(monitor.io.after if monitor and monitor.io else None):
            for op, count, size, time_ns in (
                ("read", io.reads, io.read_bytes, io.read_ns),
                ("write", io.writes, io.write_bytes, io.write_ns),
                ("flush", io.flushes, None, io.flush_ns),
            ):
                self.add("vm_disk_requests_total", count, name, disk, op)
                self.add("vm_disk_bytes_total", size, name, disk, op)
                self.add("vm_disk_seconds_total", time_ns, name, disk, op, scale=1e-9)
        if (block := frame.spans.block_trace) and (times := block.after.vms.get(vm.key)):
            self._histogram("vm_block_latency_seconds", times.host, name, block.source)

    def _add_nics(self, frame: Frame, vm: VmRow, name: str) -> None:
        vms, traffic = frame.sample.reading(VMS).data, frame.spans.of(NETDEV)
        if not (vms and traffic):
            return
        links = traffic.after.namespaces.get(vms.vms[vm.key].netns, {})
        for tap, nic in self._limited(vms.vms[vm.key].nics):
            sides = ("rx", "tx") if nic.macvtap else ("tx", "rx")  # A tap mirrors its guest.
            for direction, side in zip(("receive", "transmit"), sides, strict=True):
                for what in ("bytes", "packets", "drops"):
                    count = getattr(links.get(tap), f"{side}_{what}", None)
                    self.add(f"vm_network_{what}_total", count, name, tap, direction)
            if not vms.vms[vm.key].netns:
                self._add_qdiscs(frame, "vm_network", name, tap)

    def _add_qdiscs(self, frame: Frame, prefix: str, *labels: str) -> None:
        """The last label is the link's name."""
        qdiscs, index = frame.spans.latest(QDISCS), frame.topology.links.indexes.get(labels[-1])
        if qdiscs is None or index is None:
            return
        for hook, found in (("root", qdiscs.root), ("ingress", qdiscs.ingress)):
            if qdisc := found.get(index):
                self.add(f"{prefix}_qdisc_drops_total", qdisc.drops, *labels, hook, qdisc.kind)
        if root := qdiscs.root.get(index):
            self.add(f"{prefix}_qdisc_backlog_bytes", root.backlog_bytes, *labels)

    def _add_network(self, frame: Frame) -> None:
        links = {row.name: row for row in frame.links if row.vm is None}
        for name, link in self._limited(links, MAX_DEVICES):
            self._add_qdiscs(frame, "link", name)
            self.add("bond_slave_state", 1 if link.role else None, link.bridge, name, link.role)
        if conntrack := frame.spans.latest(CONNTRACK):
            self.add("conntrack_entries", conntrack.entries)
            self.add("conntrack_max_entries", conntrack.max_entries)
            self._add_sums("conntrack", conntrack.cpus, "drops", "early_drops", "failed_inserts")
        if softnet := frame.spans.latest(SOFTNET):
            self._add_sums("softnet", softnet.cpus, "drops", "squeezes")

    def _add_sums(self, prefix: str, cpus: Mapping[int, object], *counters: str) -> None:
        for name in counters:
            metric, parts = f"{prefix}_{name}_total", {n: getattr(c, name) for n, c in cpus.items()}
            self.add(metric, self._sums.advance(metric, parts))

    def _add_devices(self, frame: Frame) -> None:
        disks, block = frame.spans.of(DISKSTATS), frame.spans.block_trace
        for name, disk in self._limited(disks.after.devices if disks else None, MAX_DEVICES):
            own = disk.counters
            for op, count, sectors in (
                ("read", own.reads, own.read_sectors),
                ("write", own.writes, own.write_sectors),
            ):
                self.add("disk_requests_total", count, name, op)
                self.add("disk_bytes_total", sectors * 512, name, op)
            self.add("disk_busy_seconds_total", own.busy_ms, name, scale=1e-3)
            self.add("disk_in_flight", own.in_flight, name)
            if block:
                latencies = block.after.devices.get(disk.number)
                self._histogram("disk_latency_seconds", latencies, name, block.source)

    def _add_stores(self, frame: Frame, vm_names: Mapping[str, str]) -> None:
        tables, names = frame.store_tables, _store_names(frame.stores)
        listed = set(itertools.islice(vm_names, MAX_VMS))
        for key, store in self._limited(tables.by_key, MAX_DEVICES):
            name = names[key]
            self.add("store_health", 1 if store.health else None, name, store.kind, store.health)
            self._add_fields(_OF_A_STORE, store, name, store.kind)
            for vm_key, disk in tables.topology.users[key].disks:
                if vm_key in listed:
                    self.add("vm_disk_store", 1, vm_names[vm_key], disk, name)
            members = {f"{row.role} {row.name}": row for row in tables.members_of(store)}
            for _, row in self._limited(members):
                labels = name, row.role, row.name
                self.add("store_member_works", row.works, *labels)
                self.add("store_member_round_trip_seconds", row.rtt_ms, *labels, scale=1e-3)
        for _, each in self._limited({row.key: row for row in frame.nfs_operations}, MAX_DEVICES):
            self._add_fields(_OF_AN_NFS_OPERATION, each, names[each.store_key], each.operation)
