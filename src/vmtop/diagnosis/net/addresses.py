"""The rule for two machines that use one IP address."""

from collections.abc import Iterator

from vmtop.diagnosis import wording
from vmtop.diagnosis.net.nics import lifetime
from vmtop.diagnosis.wording import listed, quote
from vmtop.formatting import format_duration
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.model.net.conflicts import ConflictRow
from vmtop.model.vms.rows import VmRow

MOVES = 3  # Back to an earlier holder. A failover and its return make one such move.
PATIENCE, LEAST_QUIET_S = 2, 2  # It is over after this multiple of the longest time between moves.
NEWCOMER_S = 3  # A VM that started this long after another had the address has taken it.


def duplicates(frame: Frame) -> Iterator[Symptom]:
    """An address that moves among the NICs of one VM, or among other machines, is left alone:
    Linux answers ARP on any of its NICs, and a balance-alb bond answers with each slave's MAC."""
    for row in frame.ip_conflicts:
        if row.moves < MOVES or row.age_s > max(PATIENCE * row.period_s, LEAST_QUIET_S):
            continue
        users = list(dict.fromkeys(vm or mac for mac, vm in row.holders))
        vms = [vm for vm in map(frame.vm_of, users) if vm and vm.state in ("running", None)]
        if vms and len(users) > 1:
            yield _duplicate(frame, row, users, vms)


def _kept_share(frame: Frame, vm: VmRow) -> float:
    """Of the packets that it receives on average, in steps that keep an order steady."""
    nics = [nic for nic in frame.vm_nics if nic.key[0] == vm.key and not nic.macvtap]
    totals = (lifetime(frame, nic.name) for nic in nics if not frame.is_elsewhere(nic))
    if not ((received := sum(each.tx_packets for each in totals if each)) and vm.uptime_s):
        return 1
    share = sum(nic.rx_packets_per_s or 0 for nic in nics) * vm.uptime_s / received
    return min(round(4 * share) / 4, 1)


def _duplicate(frame: Frame, row: ConflictRow, users: list[str], vms: list[VmRow]) -> Symptom:
    late = [vm for vm in vms if vm.uptime_s is not None and vm.uptime_s < row.held_s - NEWCOMER_S]
    culprit = late[0] if len(late) == 1 and late[0].name != users[0] else None
    worst_first = sorted(vms, key=lambda vm: _kept_share(frame, vm))
    victims = tuple(vm.name for vm in worst_first if vm is not culprit) or (vms[0].name,)
    evidence = [
        *(
            f"{mac} is {f'the MAC of {vm}' if vm else 'not a VM of this host'}"
            for mac, vm in row.holders
        ),
        f"The address moves between them on {row.link}, at least every {format_duration(max(row.period_s, 1))}",
    ]
    advice = "Give one of them another address. If they fail over, see why both are active."
    command, undo = f"tcpdump -n -e -c 20 -i {quote(row.link)} arp host {quote(row.address)}", ""
    if culprit:
        evidence.append(f"{users[0]} had it before {culprit.name} started")
        macs = {mac for mac, vm in row.holders if vm == culprit.name}
        nics = (nic for nic in frame.vm_nics if nic.key[0] == culprit.key and nic.mac in macs)
        if (nic := next(nics, None)) and not frame.is_elsewhere(nic):
            advice = f"Disconnect {culprit.name}, and give it another address."
            command, undo = (_set_link(culprit, nic.name, state) for state in ("down", "up"))
    return Symptom(
        kind="net-duplicate-ip",
        cause=f"address {row.address} {row.macs}",
        severity=wording.severity(len(vms) > 1),
        harm=0.5,
        victims=victims,
        culprit=None,
        summary=f"{listed(users)} {'both' if len(users) == 2 else 'all'} use {row.address}, and take each other's packets."
        + (f" {culprit.name} came later." if culprit else ""),
        evidence=tuple(evidence),
        advice=advice,
        command=command,
        undo=undo,
    ).blaming([culprit.name] if culprit else [])


def _set_link(vm: VmRow, tap: str, state: str) -> str:
    managed = wording.virsh(vm, "domif-setlink", f"--interface {quote(tap)} --state {state}")
    return managed or f"ip link set dev {quote(tap)} {state}"
