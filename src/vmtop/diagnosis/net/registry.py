"""The kinds and rules of the network."""

from vmtop.diagnosis.kinds import Kind, Rule, thrice_within
from vmtop.diagnosis.net import links

KINDS = {
    "net-drops": Kind(("vms", "netdev", "qdiscs")),
    "mac-flapping": Kind(("fdb",), thrice_within(12)),
    "fdb-missing": Kind(("fdb",), thrice_within(10)),  # ARP retries once a second.
    "fdb-stale": Kind(),
    "mtu": Kind(("links", "ovsdb")),
}
RULES: tuple[Rule, ...] = links.drops, links.flapping, links.nowhere_to_flood, links.small_mtus
