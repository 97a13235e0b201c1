"""Tells whether a QEMU that runs under TCG was meant to."""

import os
from collections.abc import Sequence

from vmtop.collectors.system.hostfs import HostFs, read_text
from vmtop.collectors.vms.cmdline.config import Config
from vmtop.sample.vms import BY_DEFAULT, BY_FALLBACK, BY_MANAGER


def unintended_tcg(fs: HostFs, config: Config, programs: Sequence[str], manager: str | None) -> str:
    """Empty if KVM cannot run its architecture, or if someone typed `-accel tcg`."""
    if "kvm" in config.accelerators:
        return BY_FALLBACK
    machine = read_text(f"{fs.proc}/sys/kernel/arch") or os.uname().machine
    if not {f"qemu-system-{machine}", "qemu-kvm", "kvm"}.intersection(programs):
        return ""
    if not config.accelerators:
        return BY_DEFAULT
    # virt-install and Nova's installers choose TCG by themselves if they find no KVM.
    return BY_MANAGER if manager else ""
