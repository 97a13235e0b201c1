"""Commands for a VM's manager. Each is "" for a VM that the manager does not have."""

from vmtop.diagnosis import wording
from vmtop.diagnosis.wording import quote
from vmtop.model.findings import Advice
from vmtop.model.vms.endings import EndedRow
from vmtop.model.vms.rows import VmRow
from vmtop.sample.labels import name_of

_CLIENTS = {"incus": "incus", "lxd": "lxc"}


def is_known_to_virsh(vm: VmRow) -> bool:
    return bool(wording.virsh(vm, "dominfo"))


def proxmox_id(vm: VmRow | EndedRow) -> str | None:
    return vm.id if vm.manager == "proxmox" and vm.id and vm.id.isdecimal() else None


def qm(vm: VmRow | EndedRow, action: str, arguments: str = "") -> str:
    return f"qm {action} {number} {arguments}".rstrip() if (number := proxmox_id(vm)) else ""


def _incus(vm: VmRow | EndedRow, action: str) -> str:
    if client := _CLIENTS.get(vm.manager or ""):
        project = quote(vm.project or "default")
        return f"{client} {action} --project={project} -- {quote(name_of(vm.name))}"
    return ""


def _nova(vm: VmRow | EndedRow, action: str) -> str:
    is_novas = vm.manager == "nova" and vm.uuid
    return f"openstack server {action} -- {quote(vm.uuid or '')}" if is_novas else ""


def start_again(vm: EndedRow, text: str, otherwise: str) -> Advice:
    """`otherwise` is the command for a VM that runs again, or that no manager can start."""
    if vm.runs_again:
        return Advice(f"{text} It has been started again.", otherwise)
    text = f"{text} Then start it again."
    # Nova refuses `start` until it has noticed the death, and stops a domain that virsh starts.
    if command := qm(vm, "start") or _incus(vm, "start") or _nova(vm, "reboot --hard"):
        return Advice(text, command, qm(vm, "shutdown") or _incus(vm, "stop") or _nova(vm, "stop"))
    if vm.manager == "libvirt" and not vm.was_seen:  # A cgroup's name may be shortened.
        return Advice(text, "virsh list --inactive")
    if vm.manager == "libvirt" and not vm.has_own_monitor:
        domain = f"--domain {quote(name_of(vm.name))}"
        return Advice(text, f"virsh start {domain}", f"virsh shutdown {domain}")
    return Advice(text, otherwise)


def reboot(vm: VmRow) -> str:
    """A hard reset of a guest whose vCPUs QEMU has stopped. It could not shut down if asked to."""
    if command := _incus(vm, "restart --force") or _nova(vm, "reboot --hard"):
        return command
    steps = [wording.virsh(vm, action) or qm(vm, action) for action in ("reset", "resume")]
    return " && ".join(filter(None, steps))


def qemu_log(vm: VmRow) -> str:
    if is_known_to_virsh(vm) and "/" not in (domain := vm.id or name_of(vm.name)):
        return f"tail -n 60 {quote(f'/var/log/libvirt/qemu/{domain}.log')}"
    return f"readlink /proc/{vm.pid}/fd/2"
