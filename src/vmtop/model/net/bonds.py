"""The role of each slave in its bond."""

from vmtop.model.net.index import LinkIndex
from vmtop.sample.net import Bond

IN_USE, BACKUP, FAILED = "active", "backup", "failed"
UNAGGREGATED = "unaggregated"  # Its link is up, but it is not in the active aggregator.


def roles_of(bond: Bond, links: LinkIndex) -> dict[str, str | None]:
    return {name: _role(bond, name, links) for name in bond.slaves}


def _role(bond: Bond, name: str, links: LinkIndex) -> str | None:
    slave, link = bond.slaves[name], links.link(name)
    # A bond that does not monitor its slaves takes them all to be up.
    if not slave.up or (link and link.state in ("down", "no-carrier")):
        return FAILED
    # Open vSwitch falls back to one slave if LACP gets no answer.
    if bond.mode == "active-backup" or (bond.mode != "802.3ad" and bond.has_partner is False):
        return IN_USE if name == bond.active else BACKUP
    if bond.mode != "802.3ad":
        return IN_USE
    if bond.aggregator is None:
        return None
    return IN_USE if slave.aggregator == bond.aggregator else UNAGGREGATED
