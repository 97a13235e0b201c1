"""Finds the cgroup that holds one VM and nothing else, so that its counters are the VM's."""

import itertools
import os
import re

from vmtop.collectors.system.hostfs import read_text
from vmtop.collectors.vms.cgroups import Cgroup, cached_until_cleared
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
    in_a_pod = guest.vm.manager == "kubevirt"
    return _first_tenants(guest.fs.proc, cgroup, in_a_pod) == (str(guest.vm.pid),)


@cached_until_cleared
def _first_tenants(proc: str, cgroup: Cgroup, in_a_pod: bool) -> tuple[str, ...]:
    """Up to two pids in the cgroup or below it, apart from helpers."""
    tree = itertools.islice(os.walk(cgroup.top + cgroup.path), MAX_CGROUPS)
    below = (cgroup._replace(path=directory.removeprefix(cgroup.top)) for directory, _, _ in tree)
    found: list[str] = []
    for pid in (pid for each in below for pid in each.read("cgroup.procs").split()):
        if pid not in found and not _is_helper(read_text(f"{proc}/{pid}/comm") or "", in_a_pod):
            found.append(pid)
        if len(found) == 2:
            break
    return tuple(found)


def _is_helper(name: str, in_a_pod: bool) -> bool:
    return bool(_HELPERS.fullmatch(name) or (in_a_pod and _KUBEVIRT_HELPERS.fullmatch(name)))
