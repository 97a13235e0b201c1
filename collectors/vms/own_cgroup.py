"""Finds the cgroup that holds one VM and nothing else, so that its counters are the VM's."""

import itertools
import os
import re

from vmtop.collectors.system.hostfs import read_text
from vmtop.collectors.vms.cgroups import Cgroup
from vmtop.collectors.vms.guest import Guest

MAX_CGROUPS = 1024  # libvirt makes one for each vCPU.
# Kernel threads that KVM and vhost put in a VM's cgroup, and programs that serve only that VM.
_HELPERS = re.compile(r"vhost-\d+|kvm-pit/\d+|kvm-nx-lpage.*|swtpm|passt.*|qemu-pr-helper")
_KUBEVIRT_HELPERS = re.compile(r"virt-launcher.*|virtqemud|libvirtd|virtlogd")


def own_cgroup(guest: Guest, cgroup: Cgroup | None, *files: str) -> Cgroup | None:
    """`cgroup` is that of the VM's main thread, and `files` those that the caller would read."""
    if cgroup is None:
        return None
    # libvirt puts a VM's threads in cgroups below its scope, which lack most controllers.
    for leaf in ("emulator", "libvirt"):
        parent, name = os.path.split(cgroup.path)
        if name == leaf and (leaf == "emulator" or not any(map(cgroup.has, files))):
            cgroup = cgroup._replace(path=parent)
    has_files = cgroup.path != "/" and any(map(cgroup.has, files))
    return cgroup if has_files and _is_alone(guest, cgroup) else None


def _is_alone(guest: Guest, cgroup: Cgroup) -> bool:
    own, is_there = str(guest.vm.pid), False
    for directory, _, _ in itertools.islice(os.walk(cgroup.top + cgroup.path), MAX_CGROUPS):
        below = cgroup._replace(path=directory.removeprefix(cgroup.top))
        for pid in below.read("cgroup.procs").split():
            is_there |= pid == own
            if pid != own and not _is_helper(guest, pid):
                return False
    return is_there


def _is_helper(guest: Guest, pid: str) -> bool:
    name = read_text(f"{guest.fs.proc}/{pid}/comm") or ""
    in_its_pod = guest.vm.manager == "kubevirt" and _KUBEVIRT_HELPERS.fullmatch(name)
    return bool(in_its_pod or _HELPERS.fullmatch(name))
