"""Exits by vCPU and reason, and the time that they take."""

from collections.abc import Callable

from vmtop.collectors.tracing.bpf.formats import value_names
from vmtop.collectors.tracing.bpf.module import TRACEPOINT, Hook, Module, Part
from vmtop.collectors.tracing.bpf.tallies import Counter, Kind, Setting, Tally
from vmtop.collectors.tracing.bpf.windows import Windowed
from vmtop.collectors.tracing.totals.exits import ExitTotals
from vmtop.collectors.tracing.totals.owners import Owners

EXIT = Hook("on_exit", TRACEPOINT, "kvm/kvm_exit", ("exit_reason", "isa"))
USER_EXIT = Hook("on_user_exit", TRACEPOINT, "kvm/kvm_userspace_exit", ("reason", "errno"))
PART = Part(
    "exits.c",
    (
        Hook("on_fpu", TRACEPOINT, "kvm/kvm_fpu", ("load",)),
        Hook("on_port", TRACEPOINT, "kvm/kvm_pio", ("port",)),
        USER_EXIT,
        # Detaching takes a while and goes backwards, so the most frequent are last.
        Hook("on_entry", TRACEPOINT, "kvm/kvm_entry"),
        EXIT,
    ),
)
KINDS = (Kind.EXIT, Kind.EXIT_TIME, Kind.USER_EXIT, Kind.USER_TIME, Kind.PORT)
_INTEL = 1
_INTERRUPTED = 2**32 - 4  # -EINTR


class ExitProbes(Windowed):
    hooks, gate, counter = PART.hooks, Setting.EXITS_OPENED, Counter.EXITS
    event_ns, min_window_s = 700, 0.01

    def __init__(
        self, module: Module, drain: Callable[[], None], budget: float, owners: Owners
    ) -> None:
        super().__init__(module, drain, budget)
        self.totals = ExitTotals(owners)
        self._names = value_names(module.formats[EXIT.event])  # Intel's, then AMD's.
        self._user_names = [*value_names(module.formats[USER_EXIT.event]), {}][0]

    def _reason(self, isa: int, number: int) -> str:
        number &= 0xFFFF if isa == _INTEL else 0xFFFFFFFF
        names = self._names[isa - 1] if 0 < isa <= len(self._names) else {}
        return names.get(number) or hex(number)

    def _user_reason(self, number: int) -> str:
        if number >= 2**31:
            return "restart" if number == _INTERRUPTED else "error"
        return self._user_names.get(number, hex(number)).removeprefix("KVM_EXIT_").lower()

    def account(self, tallies: list[Tally], open_ns: int, covered_ns: int) -> None:
        scale, totals = covered_ns / open_ns, self.totals
        for kind, tid, a, b, count, total_ns, _, port, _ in tallies:
            if kind == Kind.PORT:
                totals.add_port(tid, hex(port), count * scale)
                continue
            user = kind in (Kind.USER_EXIT, Kind.USER_TIME)
            reason = self._user_reason(b) if user else self._reason(a, b)
            if kind in (Kind.EXIT, Kind.USER_EXIT):
                totals.add(tid, reason, user=user, count=count * scale)
            else:
                totals.add(tid, reason, user=user, timed=count, ns=total_ns)
        totals.cover(open_ns, covered_ns, sum(tally.n for tally in tallies), 0)
