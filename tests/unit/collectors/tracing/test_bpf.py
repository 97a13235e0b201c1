"""The BPF collector with a fake compiler and fake maps. The lab and host tiers use real ones."""

import asyncio
import errno
import math

import pytest

from vmtop.collectors.base import Unavailable
from vmtop.collectors.tracing.bpf import bcc, collector, exits, module, room, slot
from vmtop.collectors.tracing.bpf.tallies import SLOTS, Counter
from vmtop.sample.core import ERROR, MISSING

ALL = ["block", "exits", "runq", "locks"]
SMALL = {"online": 4, "possible": 4, "vms": 2, "threads": 8, "depths": [256]}
LARGE = {"online": 256, "possible": 512, "vms": 1000, "threads": 9000, "depths": [130_000] * 24}


class FakeMap:
    def put(self, *_):
        return True

    def items(self, remove=False):
        return iter(())


class FakeModule:
    def __init__(self, compiler, part, sizes):
        self._compiler, self.part, self.sizes = compiler, part, sizes
        self.refused = {"on_x": "Invalid argument"} if part.name in compiler.refused else {}

    refusal = module.Module.refusal

    def attach(self):
        if self.part.name in self._compiler.unattachable:
            raise OSError(errno.EPERM, "Operation not permitted")
        return module.Links()

    def overflowed(self):
        return self._compiler.full.pop(self.part.name, "")

    def map(self, *_):
        return FakeMap()

    def format_of(self, _):
        return ""

    def take(self):
        return []

    def count(self, _):
        return 0

    def set(self, *_):
        pass


class Compiler:
    def __init__(self):
        self.runs, self.errors, self.full = [], {}, {}
        self.refused, self.unattachable, self.absent = set(), set(), set()
        self.room = room.room_for(**SMALL)

    def load(self, _, parts, sizes):
        self.runs.append([part.name for part in parts])
        for name in self.errors.keys() & self.runs[-1]:
            raise self.errors[name]
        return [FakeModule(self, part, part.sizes(sizes)) for part in parts]

    async def measure_room(self, *_):
        return self.room


@pytest.fixture
def compiler(monkeypatch):
    fake = Compiler()
    monkeypatch.setattr(module, "load", fake.load)
    monkeypatch.setattr(module.Hook, "exists", lambda hook, _: hook.event not in fake.absent)
    monkeypatch.setattr(collector, "measure_room", fake.measure_room)
    monkeypatch.setattr(collector, "find_tracefs", lambda _: "/tracefs")
    monkeypatch.setattr(collector, "BTF", __file__)
    for name in ("AFTER_FIRST_PAINT_S", "RETRY_S", "REVIEW_EVERY_S"):
        monkeypatch.setattr(collector, name, 0)
    return fake


class Running:
    def __init__(self, host, monkeypatch):
        self.discover, self.covered = host.finder(monkeypatch), set()
        self.collector = collector.BpfCollector(
            host.fs, self.discover.guests, math.inf, "", self.covered
        )

    async def until(self, condition):
        """The first result, or the first error, that meets the condition."""
        async with asyncio.timeout(60):
            while True:
                try:
                    result = await self.collector.collect()
                except Unavailable as error:
                    result = error
                if condition(result):
                    return result
                await asyncio.sleep(0.001)

    async def covering(self, *parts):
        return await self.until(lambda _: self.covered == set(parts))


@pytest.fixture
async def bpf(host, monkeypatch, compiler):
    host.qemu(10, "db")
    running = Running(host, monkeypatch)
    running.discover()
    yield running
    running.collector.close()


async def test_the_usual_case_is_one_compile(bpf, compiler):
    assert (await bpf.covering(*ALL)).status == "ok"
    assert compiler.runs == [ALL]


async def test_a_part_that_does_not_compile_is_left_to_ftrace(bpf, compiler):
    compiler.errors["exits"] = bcc.Failed(ERROR, "bcc crashed")
    result = await bpf.covering("block", "runq", "locks")
    assert (result.status, result.data.exits) == ("partial", None)
    assert result.detail == "no exits probes: bcc crashed, so ftrace stands in"
    assert compiler.runs == [ALL, *([name] for name in ALL)]


async def test_parts_that_the_kernel_refuses_need_no_second_compile(bpf, compiler):
    compiler.refused, compiler.unattachable = {"locks"}, {"block"}
    result = await bpf.until(lambda r: "attach" in r.detail and bpf.covered == {"exits", "runq"})
    assert result.detail.split("; ") == [
        "no block probes: cannot attach (Operation not permitted), so ftrace stands in",
        "no locks probes: the kernel refuses on_x (Invalid argument)",
    ]
    assert compiler.runs == [ALL]


@pytest.mark.parametrize(
    ("error", "runs"),
    [(Unavailable(MISSING, "no bcc", "install it"), 1), (bcc.Killed(ERROR, "killed"), 2)],
)
async def test_a_compiler_that_cannot_run_is_not_tried_for_each_part(bpf, compiler, error, runs):
    compiler.errors["block"] = error
    result = await bpf.until(lambda result: result.status != "starting")
    assert (result.status, result.fix) == (error.status, error.fix)
    assert result.detail == f"{error.detail}, so ftrace stands in"
    assert compiler.runs == [ALL] * runs


async def test_exits_are_compiled_when_kvm_appears_with_the_first_vm(host, monkeypatch, compiler):
    compiler.absent = {"kvm/kvm_exit", "lock/contention_begin"}
    bpf = Running(host, monkeypatch)
    await bpf.covering("block")
    compiler.absent.remove("kvm/kvm_exit")
    host.qemu(10, "db")
    bpf.discover()
    assert (await bpf.covering("block", "runq", "exits")).status == "ok"
    assert compiler.runs == [["block", "runq"], ["exits"]]
    bpf.collector.close()


async def test_a_kernel_without_tracepoints_is_not_ok(bpf, compiler):
    compiler.absent = {hook.event for kind in collector.KINDS for hook in kind.needs}
    result = await bpf.until(lambda result: result.status != "starting")
    assert (result.status, compiler.runs) == ("missing", [])
    assert result.detail == "the kernel lacks the tracepoints, so ftrace stands in"


async def test_a_full_map_withholds_its_part_for_a_while(bpf, compiler, monkeypatch):
    await bpf.covering(*ALL)
    compiler.full["runq"] = "a map was full"
    result = await bpf.collector.collect()
    assert (result.status, result.data.runq, "runq" in bpf.covered) == ("partial", None, False)
    assert result.detail == "no runq probes: a map was full, so ftrace stands in"
    assert result.data.block
    monkeypatch.setattr(slot, "WITHHOLD_S", 0)
    assert (await bpf.covering(*ALL)).status == "ok"
    assert compiler.runs == [ALL]


async def test_a_part_that_the_host_has_outgrown_is_loaded_again(bpf, compiler):
    await bpf.covering(*ALL)
    compiler.room, compiler.full["exits"] = room.room_for(**LARGE), "a map was full"
    await bpf.until(lambda _: len(compiler.runs) == 2)
    assert compiler.runs[1] == ["exits"]


@pytest.mark.parametrize(
    ("code", "log", "why"),
    [
        (-6, "LLVM ERROR: no\nIn f", "bcc crashed with SIGABRT: LLVM ERROR: no"),
        (-11, "", "bcc crashed with SIGSEGV"),
        (1, "/virtual/main.c:9:5: error: no x\n1 error generated.", "bcc failed: error: no x"),
        (1, "Traceback\nKeyError: 4", "bcc failed: KeyError: 4"),
        (1, "", "bcc failed with exit status 1"),
    ],
)  # fmt: skip
def test_the_cause_of_a_failed_compile_is_one_line(code, log, why):
    assert bcc._why_failed(code, log) == why


def entries(**host):
    sizes = [kind.part.sizes(room.room_for(**host)) for kind in collector.KINDS]
    assert all(len(Counter) + len(each) <= SLOTS for each in sizes)
    return sum(sum(each.values()) for each in sizes)


def test_maps_follow_the_size_of_the_host():
    large = room.room_for(**LARGE)
    assert exits.PART.sizes(large)["vcpus"] == 2 * LARGE["threads"]
    assert large.requests == 65536  # Not the three million that the drives could hold.
    assert entries(**SMALL) < 60_000 < 400_000 < entries(**LARGE) < 700_000


def test_only_devices_that_take_requests_have_a_queue_depth(tmp_path):
    for name, queues, depth in (("nvme0n1", 4, "1023\n"), ("sda", 1, "?"), ("md0", 0, "128\n")):
        (device := tmp_path / "sys/block" / name / "queue").mkdir(parents=True)
        (device / "nr_requests").write_text(depth)
        for queue in range(queues):
            (device.parent / f"mq/{queue}").mkdir(parents=True)
    assert sorted(room.queue_depths(module.HostFs(str(tmp_path)))) == [room.DEFAULT_DEPTH, 4092]
