"""Exits by vCPU and reason, and the time that they take."""

from vmtop.collectors.tracing.bpf.formats import field_names, value_names
from vmtop.collectors.tracing.bpf.module import TRACEPOINT, Hook, Module, Part
from vmtop.collectors.tracing.bpf.probes import Probes
from vmtop.collectors.tracing.bpf.tallies import Kind, Tally
from vmtop.collectors.tracing.totals.exits import ExitTotals
from vmtop.collectors.tracing.totals.owners import Owners
from vmtop.collectors.vms.guest import Guests
from vmtop.sample.exits import WFE
from vmtop.sample.trace import ExitTrace

X86_EXIT = Hook("on_x86_exit", TRACEPOINT, "kvm/kvm_exit", ("exit_reason", "isa"))
ARM64_EXIT = Hook("on_arm64_exit", TRACEPOINT, "kvm/kvm_exit", ("ret", "esr_ec"))
USER_EXIT = Hook("on_user_exit", TRACEPOINT, "kvm/kvm_userspace_exit", ("reason", "errno"))
REASON_WFE = 0x100  # No class of trap has this number: they have six bits.
PART = Part(
    "exits",
    (
        Hook("on_fpu", TRACEPOINT, "kvm/kvm_fpu", ("load",)),
        Hook("on_port", TRACEPOINT, "kvm/kvm_pio", ("port",)),
        Hook("on_mmio", TRACEPOINT, "kvm/kvm_mmio", ("type", "gpa")),
        Hook("on_fast_mmio", TRACEPOINT, "kvm/kvm_fast_mmio", ("gpa",)),
        Hook("on_wfx", TRACEPOINT, "kvm/kvm_wfx_arm64", ("is_wfe",)),
        USER_EXIT,
        # The most frequent are attached last.
        Hook("on_entry", TRACEPOINT, "kvm/kvm_entry"),
        X86_EXIT,
        ARM64_EXIT,
    ),
    lambda room: {"tallies": 2048 + 12 * room.threads, "vcpus": room.threads},
    defines={"REASON_WFE": REASON_WFE},
)
_INTEL = 1
_INTERRUPTED = 2**32 - 4  # -EINTR


class ReasonNames:
    """Names the numbers that the programs report as trace_pipe would, from the format files."""

    def __init__(self, exit_format: str, user_exit_format: str) -> None:
        self._is_arm64 = field_names(exit_format) >= set(ARM64_EXIT.fields)
        # On x86, Intel's and AMD's reasons. On arm64, types of exception and classes of trap.
        self._tables = [*value_names(exit_format), {}, {}][:2]
        self._user_table = [*value_names(user_exit_format), {}][0]

    def of_exit(self, group: int, number: int) -> str:
        first, second = self._tables
        if not self._is_arm64:
            table, number = (first, number & 0xFFFF) if group == _INTEL else (second, number)
        elif first.get(group) == "TRAP":
            table = second | {REASON_WFE: WFE}
        else:
            table, number = first, group
        return table.get(number) or hex(number)

    def of_user_exit(self, number: int) -> str:
        if number >= 2**31:
            return "restart" if number == _INTERRUPTED else "error"
        return self._user_table.get(number, hex(number)).removeprefix("KVM_EXIT_").lower()


class ExitProbes(Probes):
    part, needs, subject = PART, (X86_EXIT, ARM64_EXIT), "exits"
    event_ns, gated_ns, min_window_s = 900, 600, 0.01
    sampling_share = 0.4  # In a storm, the whole cost falls on one guest.

    def __init__(self, module: Module, budget: float, owners: Owners) -> None:
        super().__init__(module, budget, owners)
        self.totals = ExitTotals(owners)
        self._names = ReasonNames(module.format_of(X86_EXIT), module.format_of(USER_EXIT))

    @staticmethod
    def is_wanted(guests: Guests) -> bool:
        return any(guest.vm.accelerator == "kvm" for guest in guests.all)

    def snapshot(self) -> ExitTrace:
        return self.totals.snapshot()

    async def remove_stale(self) -> None:
        self.module.map("vcpus", "I", "32x").remove_if(
            lambda tid, _: not self._owners.guest_of(tid)
        )

    def account(self, tallies: list[Tally], open_ns: int, covered_ns: int) -> None:
        scale, totals = covered_ns / open_ns, self.totals
        counts = {(t.who, t.a, t.b): t.n for t in tallies if t.kind == Kind.EXIT}
        for tally in (tally for tally in tallies if tally.kind == Kind.WFE):
            trap = tally.who, tally.a, tally.b
            moved = min(tally.n, counts.get(trap, 0))  # Its exit may have been in the last batch.
            counts[trap] = counts.get(trap, 0) - moved
            counts[tally.who, tally.a, REASON_WFE] = moved
        for (tid, a, b), count in counts.items():
            totals.add(tid, self._names.of_exit(a, b), user=False, count=count * scale)
        for kind, tid, a, b, count, total_ns, _, port, _ in tallies:
            if kind == Kind.PORT:
                totals.add_port(tid, hex(port), count * scale)
            elif kind == Kind.EXIT_TIME:
                totals.add(tid, self._names.of_exit(a, b), user=False, timed=count, ns=total_ns)
            elif kind == Kind.USER_EXIT:
                totals.add(tid, self._names.of_user_exit(b), user=True, count=count * scale)
            elif kind == Kind.USER_TIME:
                totals.add(tid, self._names.of_user_exit(b), user=True, timed=count, ns=total_ns)
        totals.add_accesses(
            (t.n * scale, t.who, hex(t.extra)) for t in tallies if t.kind == Kind.MMIO
        )
        totals.cover(open_ns, covered_ns, sum(tally.n for tally in tallies), 0)
