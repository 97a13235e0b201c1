"""Narrows down where a slow disk loses its time when no cause was found.

The finding still stands. It says what was ruled out, and which source would tell more.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vmtop.diagnosis.advice.stores import AT_THE_SERVER, inspect
from vmtop.diagnosis.baselines import requests_of
from vmtop.diagnosis.storage import devices
from vmtop.diagnosis.storage.latency import Latencies, Latency
from vmtop.diagnosis.wording import ms, pct, quote, rate
from vmtop.model.findings import Advice
from vmtop.model.frame import Frame
from vmtop.model.storage.disks import DiskRow
from vmtop.model.stores.rows import StoreRow
from vmtop.model.stores.store import HEALTHY
from vmtop.sample.monitor import QMP

NETWORK_SHARE = 0.5  # Of the guest's wait. A longer TCP round trip puts the delay in the network.
LOSS_SHARE = 0.01  # Retransmits for each request. TCP sends a few to any server that is slow.


class Located(NamedTuple):
    sentence: str
    notes: tuple[str, ...]
    next_step: Advice


def locate(
    latencies: Latencies, store: StoreRow | None, disk: DiskRow | None, slow: Sequence[Latency]
) -> Located:
    frame, worst = latencies.frame, slow[0]
    notes = tuple(_notes(store))
    by_layers = Advice(
        "Find the layer that takes the time.",
        f"vmtop dump layers -n 5 --layers={quote(worst.drive.vm)}",
    )
    if store is None:
        notes += ("Running as root would show its store",)
        return Located("Its store is unknown.", notes, by_layers)
    below = frame.store_tables.under(worst.drive.key)
    if sick := next((each for each in below if each.health not in (HEALTHY, None)), None):
        detail = f": {sick.detail}" if sick.detail else ""
        return Located(f"{sick.name} is {sick.health}{detail}.", notes, _look_at(store, disk))
    own_ms = disk.await_ms if disk else store.own_await_ms
    if own_ms is not None and own_ms < worst.requests.wait_ms * devices.EXPLAINS_SHARE:
        sentence = f"{store.name} takes only {ms(own_ms)}, so the time is lost in QEMU or the host's kernel."
        return Located(sentence, (*notes, "Timing its I/O layers would tell where"), by_layers)
    if disk:
        if not frame.disk_users:
            notes += ("Unknown: the host's own programs; bpf or ftrace would tell",)
        sentence = f"{store.name} itself is slow, at {pct(disk.util_pct)} busy."
        return Located(sentence, notes, _look_at(store, disk))
    vm = frame.vm_of(worst.drive.vm)
    may_be_limited = len(slow) == 1 and vm is not None and vm.monitor == QMP.name
    if may_be_limited:
        notes += ("Unknown: an I/O limit that was set over QMP; --blocking-queries would tell",)
    if len(slow) == 1 and (peers_ms := _quick_peers_ms(latencies, store, worst)):
        sentence = f"Other VMs on {store.name} wait only {ms(peers_ms)}."
        notes += (f"Also ruled out: {store.name} as a whole",)
        if not may_be_limited:
            return Located(sentence, notes, _look_at(store, disk))
        command = f"vmtop dump io_limits -n 1 --blocking-queries --vm={quote(worst.drive.vm)}"
        return Located(
            sentence, notes, Advice("Ask QEMU for its limits, unless a store hangs.", command)
        )
    notes += ("Unknown: the server's own state, and the load from other hosts",)
    advice = AT_THE_SERVER if is_in_the_network(frame, store, worst) else inspect(store)
    return Located(_at_the_server(frame, store, worst), notes, advice)


def _notes(store: StoreRow | None) -> Iterator[str]:
    ruled_out = ["no I/O limit that vmtop knows of holds it"]
    if store and store.vm_count == 1:
        ruled_out.append(f"no other VM of this host uses {store.name}")
    elif store and not store.unmeasured_disks:
        ruled_out.append("no VM of this host has brought a large new load")
    yield f"Ruled out: {'; '.join(ruled_out)}"
    if store and store.unmeasured_disks:
        yield f"Unknown: the load of {store.unmeasured_disks} disks that have no monitor"


def _look_at(store: StoreRow, disk: DiskRow | None) -> Advice:
    if disk and store.health in (HEALTHY, None):
        return Advice("Look for errors or resets of the device.", devices.kernel_log_of(disk))
    return inspect(store)


def _at_the_server(frame: Frame, store: StoreRow, slow: Latency) -> str:
    """Names the server, and tells it from the network if TCP's figures allow."""
    members = [m for m in frame.store_tables.members_of(store) if m.address]
    lossy = max(members, key=lambda member: member.retransmits_per_s or 0, default=None)
    if is_in_the_network(frame, store, slow):
        peer = lossy.name if lossy and lossy.retransmits_per_s else store.name
        return f"The network to {peer} loses packets."
    server = members[0].name if len(members) == 1 else None
    named = f"{store.name}, at {server}," if server and server not in store.name else store.name
    rtt_ms, retransmits_per_s = _tcp(frame, store)
    if retransmits_per_s:  # A lost packet costs a timeout, which the round trip leaves out.
        return f"{named} is slow. Its network may lose packets: TCP retransmits {rate(retransmits_per_s)} a second."
    if rtt_ms is not None and rtt_ms < slow.requests.wait_ms * devices.EXPLAINS_SHARE:
        return f"The server of {named} is slow; the network's round trip is only {ms(rtt_ms)}."
    return f"{named} is slow."


def _quick_peers_ms(latencies: Latencies, store: StoreRow, slow: Latency) -> float | None:
    """The latency of the store's other disks, if all that do such requests are quick."""
    waits_ms = [
        requests.wait_ms
        for key in latencies.frame.store_tables.topology.users[store.key].disks
        if key[0] != slow.vm_key and (peer := latencies.by_disk.get(key)) and peer.drive.is_direct
        for requests in requests_of(peer.drive)
        if requests.kind == slow.requests.kind
    ]
    is_quick = waits_ms and max(waits_ms) < slow.requests.wait_ms * devices.EXPLAINS_SHARE
    return max(waits_ms) if is_quick else None


def _tcp(frame: Frame, store: StoreRow) -> tuple[float | None, float]:
    """TCP's round trip, and its retransmits a second if they are many. NFS's own round trip is
    that of its calls, which includes the server's work."""
    tcp = frame.store_tables.stores[store.key].tcp
    rtt_ms = tcp.rtt_ms if tcp else store.rtt_ms if store.queue_ms is None else None
    per_s = (tcp or store).retransmits_per_s or 0
    return rtt_ms, per_s if per_s > LOSS_SHARE * (store.measured_ios_per_s or 0) else 0


def is_in_the_network(frame: Frame, store: StoreRow, slow: Latency) -> bool:
    rtt_ms, retransmits_per_s = _tcp(frame, store)
    return (rtt_ms or 0) >= slow.requests.wait_ms * NETWORK_SHARE and retransmits_per_s > 0
