"""Times the virtqueue steps of one VM's disk requests, on request and for a limited time."""

import asyncio
import collections
import enum
import os
import time

from vmtop.collectors.base import Result, Unavailable
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.tracing.bpf import tallies
from vmtop.collectors.tracing.bpf.module import RAW, TRACEPOINT, UPROBE, Hook, Module, Part
from vmtop.collectors.tracing.bpf.on_request import OnRequest, flawed
from vmtop.collectors.tracing.bpf.tallies import Kind, Setting
from vmtop.collectors.tracing.totals.accumulators import Histogram
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.sample import layers
from vmtop.sample.core import DENIED, MISSING
from vmtop.sample.wire.protocol import LAYERS_S, Request

Step = enum.IntEnum("Step", [name.upper() for name in layers.STEPS], start=0)  # type: ignore[misc]
_SECOND_ARGUMENT = {"x86_64": 13, "aarch64": 1}  # Its index among the saved registers.
START = Hook("on_start", UPROBE, "block_acct_start")
PART = Part(
    "layers",
    (
        START,
        Hook("on_done", UPROBE, "block_acct_done"),
        Hook("on_pop", UPROBE, "virtqueue_pop"),
        Hook("on_notify", UPROBE, "virtio_notify"),
        Hook("on_notify", UPROBE, "virtio_notify_irqfd"),
        Hook("on_port", TRACEPOINT, "kvm/kvm_pio", ("rw", "port")),
        Hook("on_mmio", TRACEPOINT, "kvm/kvm_mmio", ("type", "gpa")),
        Hook("on_fast_mmio", TRACEPOINT, "kvm/kvm_fast_mmio", ("gpa",)),
        Hook("on_exit", TRACEPOINT, "kvm/kvm_exit"),
        Hook("on_entry", TRACEPOINT, "kvm/kvm_entry"),
        Hook("on_interrupt", RAW, "kvm/kvm_set_irq"),
        Hook("on_interrupt", RAW, "kvm/kvm_msi_set_irq"),
    ),
    lambda room: {"tallies": 2048, "doorbells": 64, "threads": room.threads, "cookies": 8192},
    defines=tallies.defines(Step)
    | {"SECOND_ARGUMENT": _SECOND_ARGUMENT.get(os.uname().machine, 0)},
)
POLL_S = 0.25
MIN_VOTES, MIN_VOTE_SHARE = 5, 0.2


class _Run:
    def __init__(self, module: Module, guest: Guest, seconds: float) -> None:
        self._module, self.guest = module, guest
        self.began_ns = time.monotonic_ns()
        self.until_ns = self.began_ns + round(seconds * 1e9)
        self._steps: dict[str, layers.Step] = {}
        self.flaw = module.refusal()
        self._requests, self._votes = Histogram(), collections.Counter[int]()

    def drain(self) -> None:
        for kind, _, a, bucket, count, total_ns, max_ns, *_ in self._module.take():
            if kind == Kind.STEP:
                old = self._steps.get(name := layers.STEPS[a], layers.Step(0, 0))
                self._steps[name] = layers.Step(old.count + count, old.total_ns + total_ns)
            elif kind == Kind.VOTE:
                self._votes[a] += count
            else:
                self._requests.add(bucket, count, total_ns, max_ns)
        if (votes := self._votes.total()) >= MIN_VOTES:
            for doorbell, count in self._votes.items():
                if count >= votes * MIN_VOTE_SHARE:
                    self._module.map("doorbells", "I", "B").put(doorbell)
                    self._module.set(Setting.LEARNED, 1)
            self._votes.clear()

    def snapshot(self) -> layers.Layers:
        self.drain()
        full = self._module.overflowed()
        self.flaw = full or self.flaw
        requests = self._requests.snapshot(sampled=bool(full))
        return layers.Layers(
            self.guest.key, self.began_ns, self.until_ns, self._steps.copy(), requests
        )


class LayersCollector(OnRequest[layers.Layers]):
    source = layers.LAYERS
    idle = "times a VM's virtqueues on request"

    def __init__(self, fs: HostFs, guests: Guests, off: str) -> None:
        super().__init__(fs, guests, off)
        self._run: _Run | None = None

    def handle_request(self, request: Request) -> None:
        if request.layers is not None:
            self._run = None
            self.close()
        if request.layers:
            self._begin(self._measure(request.layers, request.seconds or LAYERS_S))

    async def _measure(self, wanted: str, seconds: float) -> None:
        guest = await self._find(wanted)
        if os.uname().machine not in _SECOND_ARGUMENT:
            raise Unavailable(MISSING, f"uprobes are not known on {os.uname().machine}")
        module = await self._compile(PART, guest.vm.pid)
        if START.program in module.refused:
            raise Unavailable(DENIED, module.refusal())
        if not module.has(START):
            raise Unavailable(MISSING, f"the program of {guest.label} exports no {START.event}")
        module.set(Setting.TARGET, guest.vm.pid)
        async with module.attached():
            run = self._run = _Run(module, guest, seconds)
            while time.monotonic_ns() < run.until_ns and self._guests.find(guest.key):
                await asyncio.sleep(POLL_S)
                run.drain()
            self._run = None

    def result(self) -> Result[layers.Layers] | None:
        if (run := self._run) is None:
            return None
        left_s = max(run.until_ns - time.monotonic_ns(), 0) / 1e9
        label = (self._guests.find(run.guest.key) or run.guest).label
        return flawed(run.snapshot(), f"on for {label}, {left_s:.0f} s more", run.flaw)
