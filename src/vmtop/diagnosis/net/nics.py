"""What the rules of the network ask about a VM's NICs."""

from collections.abc import Iterable

from vmtop.model.frame import Frame
from vmtop.model.net.links import NicRow
from vmtop.sample.net import NETDEV, LinkCounters
from vmtop.sample.vms import THREADS


def vms_of(nics: Iterable[NicRow]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(nic.vm for nic in nics))


def may_be_paused(frame: Frame, key: str) -> bool:
    """A monitor's state can be some seconds old. A guest that runs uses its vCPUs, or halts in KVM."""
    span = frame.spans.of(THREADS)
    old, new = (
        (each and each.vms.get(key) for each in (span.before, span.after)) if span else (None, None)
    )
    return bool(old and new and new.vcpus and new.vcpus == old.vcpus and not new.halted)


def running_nics(frame: Frame) -> list[NicRow]:
    """The NICs in the host's namespace whose guest runs, and whose link is not set down."""
    # Without a monitor and named vCPU threads, only its CPU time shows that a guest runs.
    keys = {
        vm.key for vm in frame.vms if vm.state == "running" or (not vm.state and vm.cpu_pct != 0)
    }
    return [
        nic
        for nic in frame.vm_nics
        if nic.key[0] in keys and not nic.is_set_down and not frame.is_elsewhere(nic)
    ]


def nics_through(frame: Frame, link: str) -> list[NicRow]:
    """The running NICs whose path has the link, the most used first."""
    paths = frame.topology.whole_path
    nics = (nic for nic in running_nics(frame) if any(h.name == link for h in paths(nic.name)))
    return by_use(frame, nics)


def by_use(frame: Frame, nics: Iterable[NicRow]) -> list[NicRow]:
    """By the packets of their lifetime, which keeps the order steady while no traffic passes."""
    return sorted(nics, key=lambda nic: (-(lifetime_packets(frame, nic.name) or 0), nic.vm))


def lifetime(frame: Frame, link: str) -> LinkCounters | None:
    traffic = frame.spans.latest(NETDEV)
    return traffic.namespaces.get("", {}).get(link) if traffic else None


def lifetime_packets(frame: Frame, link: str) -> int | None:
    """Including those that it dropped."""
    total = lifetime(frame, link)
    return total.rx_packets + total.tx_packets + total.rx_drops + total.tx_drops if total else None
