"""Helpers for the sentences and commands of findings."""

import shlex
from collections.abc import Sequence

from vmtop.fields.units import BYTES, MILLISECONDS, RATE
from vmtop.formatting import format_duration
from vmtop.model.events import CRITICAL, WARNING
from vmtop.model.vms.rows import VmRow
from vmtop.sample.labels import name_of

ms, rate, size = MILLISECONDS.show, RATE.show, BYTES.show
quote = shlex.quote


def pct(value: float | None) -> str:
    return "-" if value is None else f"{value:.{1 if 0.05 <= value < 1 else 0}f}%"


def severity(critical: bool) -> str:
    return CRITICAL if critical else WARNING


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def others(victims: Sequence[str]) -> str:
    """A sentence about the victims after the first."""
    rest = victims[1:]
    if not rest:
        return ""
    return f" {rest[0]} suffers too." if len(rest) == 1 else f" {len(rest)} more VMs suffer too."


def virsh(vm: VmRow | None, command: str, arguments: str = "") -> str:
    """A virsh command for the VM, or "" if libvirt does not manage it."""
    if vm is None or vm.manager not in ("libvirt", "nova"):
        return ""
    if vm.monitor is None and vm.monitor_detail:  # Another libvirt than root's has it.
        return ""
    # A shared name may be ambiguous to virsh too, because each user can run a libvirt.
    domain = vm.id or (vm.name if vm.name == name_of(vm.name) else vm.uuid)
    return f"virsh {command} --domain {quote(domain)} {arguments}".rstrip() if domain else ""


def profile(name: str | None = None) -> str:
    return f"vmtop profile -- {quote(name)}" if name else "vmtop profile"


def unreported(seconds: float, period_s: int) -> str:
    return f"Its balloon driver last reported {format_duration(seconds)} ago, and should every {period_s}s"
