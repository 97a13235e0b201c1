"""Rules for VMs that are cut off from their network, and for bonds that have lost a slave."""

from collections.abc import Iterator

from vmtop.diagnosis.net.nics import (
    by_use,
    lifetime,
    lifetime_packets,
    may_be_paused,
    nics_through,
    running_nics,
    vms_of,
)
from vmtop.diagnosis.wording import listed, others, quote, rate
from vmtop.formatting import name_some
from vmtop.model.events import CRITICAL, INFO, WARNING
from vmtop.model.findings import Advice, Symptom
from vmtop.model.frame import Frame
from vmtop.model.net.bonds import FAILED, UNAGGREGATED
from vmtop.model.net.cuts import DELETED, DOWN, LEFT, NO_CARRIER, NO_SLAVE, NOT_ADDED, STRAY, Cut
from vmtop.model.net.index import OVS
from vmtop.model.net.links import LinkRow, NicRow

STARTED_S = 8  # A manager may attach a tap some seconds after it has started QEMU.
ONCE_USED_PACKETS = 100  # IPv6 sends fewer than this on a tap that leads nowhere.


def cut_off(frame: Frame) -> Iterator[Symptom]:
    """One symptom for each shared link. The links of single VMs that fail alike are one too, as a
    restart of the host's networking takes every tap out of its bridge."""
    cuts = frame.cuts
    on_cut_paths = (nic for nic in frame.vm_nics if nic.name in cuts) if cuts else ()
    if not (keys := {n.key for n in on_cut_paths if _is_borne_out(frame, n, cuts[n.name])}):
        return
    started = {vm.key for vm in frame.vms if vm.uptime_s is None or vm.uptime_s >= STARTED_S}
    groups: dict[str, list[NicRow]] = {}
    for nic in running_nics(frame):
        if nic.key in keys and nic.key[0] in started:
            groups.setdefault(_cause(frame, nic, cuts[nic.name]), []).append(nic)
    for cause, nics in groups.items():
        yield _cut_off(frame, cause, by_use(frame, nics))


def _is_borne_out(frame: Frame, nic: NicRow, cut: Cut) -> bool:
    """A program or a tc filter can serve a tap without a bridge. Unless its bridge is known, the
    guest must therefore be seen to get nothing."""
    if cut.why == DOWN and cut.link == nic.name:  # libvirt sets a paused guest's macvtap down.
        is_changing = nic.macvtap and bool(nic.bytes_per_s)
        return not (is_changing or may_be_paused(frame, nic.key[0]))
    if cut.why == STRAY:
        is_unanswered = bool(nic.tx_packets_per_s) and nic.rx_packets_per_s == 0
        total = lifetime(frame, nic.name) if is_unanswered and not nic.has_ingress else None
        return total is not None and total.tx_packets >= ONCE_USED_PACKETS
    is_inferred = cut.why == LEFT and cut.bridge is None and cut.link == nic.name
    return not is_inferred or nic.rx_packets_per_s == 0


def _was_never_used(frame: Frame, cut: Cut) -> bool:
    return cut.why != LEFT and lifetime_packets(frame, cut.link) == 0


def _cause(frame: Frame, nic: NicRow, cut: Cut) -> str:
    if cut.link != nic.name and not frame.topology.peer(cut.link):
        return f"cut {cut.link}"
    return f"cuts {LEFT if cut.why == STRAY else cut.why}" + " unused" * _was_never_used(frame, cut)


def _cut_off(frame: Frame, cause: str, nics: list[NicRow]) -> Symptom:
    nic, victims = nics[0], vms_of(nics)
    cut, *rest = dict.fromkeys(frame.cuts[each.name] for each in nics)
    is_unused = _was_never_used(frame, cut)
    cut_taps = {each.name for each in nics}
    has_more = any(n.key[0] == nic.key[0] and n.name not in cut_taps for n in frame.vm_nics)
    who = f"{nic.vm}'s NIC {nic.name}" if has_more else nic.vm
    whose = "its tap " if cut.link == nic.name and not has_more else ""
    evidence = [
        f"{nic.vm} sends {rate(nic.tx_packets_per_s)} packets a second, and receives {rate(nic.rx_packets_per_s)}",
        *([f"Its path is {_way_to(frame, nic, cut)}"] if cut.link != nic.name else []),
        *map(_describe_slave, _slaves(frame, cut.link) if cut.why == NO_SLAVE else ()),
        *([f"Likewise, {name_some(list(map(str, rest)))}"] if rest else []),
    ]
    advice = _remedy(frame, cut)
    return Symptom(
        kind="net-cut-off",
        cause=cause,
        severity=INFO if is_unused else CRITICAL,
        harm=0 if is_unused else 1,
        victims=victims,
        culprit=None,
        summary=f"{who} is cut off from its network: {whose}{cut}"
        + (", and has never carried a packet." if is_unused else f".{others(victims)}"),
        evidence=tuple(evidence),
    ).advised(advice._replace(text=advice.text + " Do the same for the others." * bool(rest)))


def _way_to(frame: Frame, nic: NicRow, cut: Cut) -> str:
    way: list[str] = []
    for hop in frame.topology.whole_path(nic.name):
        way[hop.depth - 1 :] = [hop.name]
        if hop.name in (cut.link, cut.bridge):
            break
    return ", ".join(way)


def _slaves(frame: Frame, bond: str) -> list[LinkRow]:
    return [link for link in frame.link_settings if link.bridge == bond]


def _describe_slave(slave: LinkRow) -> str:
    state = {DOWN: "is down", NO_CARRIER: "has no carrier"}.get(slave.state or "")
    if slave.role == UNAGGREGATED:
        state = "is outside the active aggregator"
    failures = f"; its link has failed {slave.link_failures} times" * (
        (slave.link_failures or 0) > 1
    )
    return f"{slave.name} {state or 'is disabled in its bond'}{failures}"


def _set_up(name: str) -> Advice:
    command = f"ip link set dev {quote(name)}"
    return Advice(
        f"Set {name} up, unless it was set down on purpose.", f"{command} up", f"{command} down"
    )


def _check_carrier(frame: Frame, name: str) -> Advice:
    if frame.topology.kind(name) in (None, "bond"):
        return Advice(f"Check the cable and the switch port of {name}.", f"ethtool {quote(name)}")
    return Advice(
        f"See what is down at the other end of {name}.", f"ip -d link show dev {quote(name)}"
    )


def _restore_slave(frame: Frame, slaves: list[LinkRow]) -> Advice:
    if down := next((slave for slave in slaves if slave.state == DOWN), None):
        return _set_up(down.name)
    if (slave := slaves[0]).state == NO_CARRIER:
        return _check_carrier(frame, slave.name)
    bond = slave.bridge or ""
    in_ovs = frame.topology.links.ovs.kind(bond) == "bond"
    return Advice(
        f"Check the switch port of {slave.name}, and its LACP group.",
        f"ovs-appctl bond/show {quote(bond)}"
        if in_ovs
        else f"cat {quote(f'/proc/net/bonding/{bond}')}",
    )


def _remedy(frame: Frame, cut: Cut) -> Advice:
    name = quote(cut.link)
    if cut.why == DOWN:
        return _set_up(cut.link)
    if cut.why == NO_SLAVE and (slaves := _slaves(frame, cut.link)):
        return _restore_slave(frame, slaves)
    if cut.why == NO_SLAVE:
        return Advice(f"Give {cut.link} its slaves again.", "ip -brief link show")
    if cut.why == DELETED:
        return Advice(
            f"Bring {cut.link} back, and put it in {cut.bridge}. See whether its driver has failed.",
            f"dmesg | grep -F -e {name}",
        )
    if cut.why == NO_CARRIER:
        return _check_carrier(frame, cut.link)
    if cut.why == NOT_ADDED:
        return Advice(
            "See why Open vSwitch could not open it.", f"ovs-vsctl get interface {name} error"
        )
    return _reattach(frame, cut)


def _reattach(frame: Frame, cut: Cut) -> Advice:
    links, name, bridge = frame.topology.links, quote(cut.link), cut.bridge or ""
    port = links.ovs.former_ports.get(cut.link)
    if port and port.bridge == bridge and bridge in links.ovs.bridges:
        if port.bond_mode:  # As separate ports, its slaves would make a loop.
            return Advice(f"Add the bond of {cut.link} to {bridge} again.", "ovs-vsctl show")
        settings = f" tag={port.tag}" * (port.tag is not None)
        settings += f" trunks={','.join(map(str, port.trunks))}" if port.trunks else ""
        settings += f" vlan_mode={quote(port.vlan_mode)}" if port.vlan_mode else ""
        return Advice(
            f"Add {cut.link} to {bridge} again. Under a controller, it needs its external_ids too.",
            f"ovs-vsctl add-port {quote(bridge)} {name}{settings}",
            f"ovs-vsctl del-port {quote(bridge)} {name}",
        )
    if bridge == OVS or bridge in links.ovs.bridges:
        # Without its tag, the port would carry every VLAN.
        return Advice(f"Add {cut.link} to its bridge again, with its VLAN tag.", "ovs-vsctl show")
    if bridge not in links.indexes:
        advice = f"Create {bridge} again, and put {cut.link} in it." if bridge else None
        advice = advice or f"Put {cut.link} back in the bridge that the VM's configuration names."
        return Advice(advice, "ip -brief link show type bridge")
    link = links.link(cut.link)
    is_down = link is not None and link.state == DOWN
    return Advice(
        f"Put {cut.link} back in {bridge}. If that bridge filters VLANs, set the port's VLANs too.",
        f"ip link set dev {name} master {quote(bridge)}" + " up" * is_down,
        f"ip link set dev {name} nomaster",
    )


def degraded_bonds(frame: Frame) -> Iterator[Symptom]:
    """A bond that is on no VM's path counts too: it may carry their storage, or their routed packets."""
    for bond in (link for link in frame.link_settings if link.bond_mode and link.state != DOWN):
        slaves = _slaves(frame, bond.name)
        if not (lost := [slave for slave in slaves if slave.role in (FAILED, UNAGGREGATED)]):
            continue
        left = [slave.name for slave in slaves if slave not in lost]
        nics = nics_through(frame, bond.name)
        if not left and any(nic.name in frame.cuts for nic in nics):
            continue
        victims = vms_of(nics)
        has_worked = any(s.link_failures or lifetime_packets(frame, s.name) != 0 for s in lost)
        rest = (
            f"It now runs on {listed(left)}{' alone' * (len(left) == 1)}"
            if left
            else "It has no other"
        )
        users = f", for {name_some(list(victims))}" if victims else ""
        yield Symptom(
            kind="net-bond-degraded",
            cause=f"bond {bond.name}",
            severity=WARNING if has_worked and len(left) <= 1 else INFO,
            harm=0,
            victims=victims,
            culprit=None,
            summary=f"{bond.name} {'has lost' if has_worked else 'cannot use'} its slave{'s' * (len(lost) > 1)} {listed([s.name for s in lost])}. {rest}{users}.",
            evidence=(*map(_describe_slave, lost), f"Its mode is {bond.bond_mode}"),
        ).advised(_restore_slave(frame, lost))
