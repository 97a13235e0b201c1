"""Cached rows equal freshly built ones."""

import copy
import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.judge import RECORDINGS
from tests.support.samples import SECOND, drive_counters, process, sample
from vmtop.model.frame import Model
from vmtop.model.vms.row_cache import RowCache
from vmtop.model.vms.rows import build_rows
from vmtop.recording.files import FileRecording
from vmtop.recording.reader import Reader
from vmtop.sample.exits import KvmCounters
from vmtop.sample.monitor import Monitor, Monitors
from vmtop.sample.net import Link, LinkCounters, Links, Neighbours, Traffic
from vmtop.sample.trace import ExitTimes, ExitTrace, Trace, VmExits
from vmtop.sample.vms import Drive, Nic, Processes, Vm, Vms
from vmtop.sample.wire.tree import Flattener, Inflater

TABLES = ("vms", "vcpus", "vm_disks", "vm_nics", "exits")
NAMES = ("a", "b", "c")


def compare(trees_and_samples, order=lambda count: range(count)):
    """Asserts that both ways give equal rows, and returns the share of rows from the cache."""
    builds, cached, fresh = [], Model(), Model()
    cached.row_cache = RowCache(lambda inputs: builds.append(inputs) or build_rows(inputs))
    # The copy shares no object with earlier samples, so nothing is skipped by identity either.
    pairs = [
        (cached.advance(shared), fresh.advance(Inflater()(copy.deepcopy(tree))))
        for tree, shared in trees_and_samples
    ]
    for ours, theirs in (pairs[index] for index in order(len(pairs))):
        fresh.row_cache = RowCache(build_rows)
        for table in TABLES:
            assert getattr(ours, table) == getattr(theirs, table)
    return 1 - len(builds) / sum(len(ours.vms) for ours, _ in pairs)


def mostly_idle_host(rng):
    """Counters and facts seldom change, a source or a VM is seldom gone, and ticks vary."""
    levels, flatten, inflate = Counter(), Flattener(), Inflater()

    def level(*key):
        levels[key] += rng.random() < 0.02
        return levels[key]

    def each(make):
        return {name: make(name) for name in NAMES if rng.random() > 0.01}

    def monitor_of(name):
        state = ("running", "paused")[level(name, "state") % 2]
        io, exits = {"vda": drive_counters(level(name, "io"))}, {"exits": level(name, "asked")}
        is_late = level(name, "late") % 3 == 2  # It has run since its last poll.
        io_ns = (1000 + tick - tick % 4) * SECOND if is_late else None
        return Monitor("ok", "", state, {"vda": Drive()}, io, exits=exits, io_ns=io_ns)

    def traced(name):
        count = level(name, "traced")
        return VmExits({"io": count}, threads={2: {"io": ExitTimes(count, count, count * 5000)}})

    def process_of(name):
        return process(level(name, "cpu") / 10, level(name, "steal") / 10, rss_bytes=level(name))

    def vm_of(name):
        label = ("web", name)[level(name, "name") % 2]
        return Vm(ord(name), label, "kvm", 1, level(name, "ram"), nics={name: Nic(f"mac-{name}")})

    tick = 0
    for seq in range(1, 80):
        tick += rng.choice((1, 1, 2, 3))
        taps = {ord(n): Link(n, "tun", "up", 1500, level(n, "bridge") % 2) for n in NAMES}
        exits = ExitTrace(tick * SECOND, tick * SECOND, tick, level("lost"), each(traced))
        sources = {
            "vms": Vms(each(vm_of)),
            "threads": Processes(each(process_of)),
            "debugfs": KvmCounters(each(lambda n: {"exits": level(n, "exits")})),
            "perf": KvmCounters(each(lambda n: {"exits": level(n, "perf")})),
            "ftrace": Trace(exits, None),
            "qmp": Monitors((1000 + tick) * SECOND, each(monitor_of)),
            "netdev": Traffic({"": each(lambda n: LinkCounters(1, level(n, "rx"), *[0] * 7))}),
            "links": Links(taps | {1: Link("br0", "bridge", "up", 1500)}),
            "neighbours": Neighbours({f"mac-{n}": (f"10.0.0.{level(n, 'ip')}",) for n in NAMES}),
        }
        answering = {name: data for name, data in sources.items() if rng.random() > 0.02}
        tree = flatten(replace(sample(tick, **answering), seq=seq))
        yield tree, inflate(tree)


@settings(max_examples=15)
@given(st.integers())
def test_whatever_changes_and_in_whatever_order_frames_are_read(seed):
    rng = random.Random(seed)

    def nearly_in_order(count):
        return sorted(range(count), key=lambda index: index + rng.uniform(0, 2))

    assert compare(mostly_idle_host(rng), nearly_in_order) > 0.05


@pytest.mark.parametrize("name", ["idle-guests", "a-full-store-pauses-a-vm"])
def test_in_recordings_of_real_guests(name):
    entries = Reader(FileRecording(str(RECORDINGS / f"{name}.running.vmtop"))).read()
    assert compare((copy.deepcopy(entry.tree), entry.sample) for entry in entries) > 0.2
