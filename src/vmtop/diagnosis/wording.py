"""The pieces of a finding's sentences and commands."""

import shlex
from collections.abc import Sequence

from vmtop.fields.units import BYTES, MILLISECONDS, RATE
from vmtop.model.events import CRITICAL, WARNING
from vmtop.model.frame import Frame
from vmtop.model.vms.rows import VmRow
from vmtop.sample.labels import name_of

ms, rate, size = MILLISECONDS.show, RATE.show, BYTES.show
quote = shlex.quote


def pct(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}%"


def severity(critical: bool) -> str:
    return CRITICAL if critical else WARNING


def others(victims: Sequence[str]) -> str:
    """A sentence about all but the first."""
    rest = victims[1:]
    if not rest:
        return ""
    return f" {rest[0]} suffers too." if len(rest) == 1 else f" {len(rest)} more VMs suffer too."


def virsh(vm: VmRow | None, command: str, arguments: str = "") -> str:
    """Empty for a VM that is not libvirt's."""
    if vm is None or vm.manager not in ("libvirt", "nova"):
        return ""
    # Where the name is shared, so may be the domain's: each user can have a libvirt.
    domain = vm.id or (vm.name if vm.name == name_of(vm.name) else vm.uuid)
    return f"virsh {command} --domain {quote(domain)} {arguments}".rstrip() if domain else ""


def threads_of(frame: Frame, name: str) -> str:
    """For the shell: every thread id of a VM or program."""
    if vm := frame.vm_of(name):
        return f"$(ls /proc/{vm.pid}/task)"
    return f"$(pgrep -w -x -- {quote(name)})"


def profile(name: str | None = None) -> str:
    return f"vmtop profile -- {quote(name)}" if name else "vmtop profile"
