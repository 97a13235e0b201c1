"""A VM's taps and the MAC address behind each, including NICs that were plugged in later."""

import re
from collections.abc import Iterable

from vmtop.collectors.vms.cmdline.config import Config
from vmtop.collectors.vms.facts import ReportedNic
from vmtop.collectors.vms.fds import Tap
from vmtop.sample.vms import Nic

_PROXMOX_TAP = re.compile(r"tap\d+i(\d+)")


def find_nics(
    taps: Iterable[Tap], config: Config, reported: tuple[ReportedNic, ...] | None
) -> dict[str, Nic]:
    nics: dict[str, Nic] = {}
    for tap in taps:  # One for each queue.
        mac = config.tap_macs.get(tap.name) or config.tap_macs.get(tap.fd)
        if mac or tap.name not in nics:
            nics[tap.name] = Nic(mac, tap.macvtap)
    if reported is None:
        return nics
    macs = _reported_macs({name: nic.mac for name, nic in nics.items()}, config, reported)
    set_up = {nic.tap: (nic.bridge, nic.is_set_down) for nic in reported}
    return {
        name: Nic(macs[name], nic.macvtap, *set_up.get(name, (None, False)))
        for name, nic in nics.items()
    }


def find_macs(config: Config, reported: tuple[ReportedNic, ...] | None) -> tuple[str, ...]:
    """A monitor may leave out NICs that have no tap, such as those of SR-IOV."""
    if reported is None:
        return config.macs
    present, on_taps = [nic.mac for nic in reported], config.tap_macs.values()
    kept = [mac for mac in config.macs if mac in present or mac not in on_taps]
    return (*kept, *(mac for mac in present if mac not in kept))


def _reported_macs(
    configured: dict[str, str | None], config: Config, reported: tuple[ReportedNic, ...]
) -> dict[str, str | None]:
    """A new tap may reuse the name or the fd that the command line gives for another NIC."""
    by_tap = {nic.tap: nic.mac for nic in reported}
    by_netdev = {nic.netdev: nic.mac for nic in reported}
    present, macs = {nic.mac for nic in reported}, {}
    for tap, mac in configured.items():
        proxmox = _PROXMOX_TAP.fullmatch(tap)
        named = by_tap.get(tap) or (by_netdev.get(f"net{proxmox[1]}") if proxmox else None)
        macs[tap] = named or (mac if mac in present else None)
    # QEMU does not say which tap a netdev has, so a MAC is assigned only if it alone is left.
    taps = [tap for tap, mac in macs.items() if mac is None]
    new = present - {*macs.values(), *config.macs}
    return macs | {taps[0]: new.pop()} if len(taps) == len(new) == 1 else macs
