"""The kinds and rules of the network."""

from vmtop.diagnosis.kinds import SLOWLY_IF_MILD, Debounce, Kind, Rule, thrice_within
from vmtop.diagnosis.net import addresses, conntrack, links, loss, outages, vhost

_LOSS = "net-drops", "net-congested"

KINDS = {
    "net-drops": Kind(("vms", "netdev", "qdiscs")),
    "mac-flapping": Kind(("fdb",), thrice_within(12)),
    "fdb-missing": Kind(("fdb",), thrice_within(10)),  # ARP retries once a second.
    "fdb-stale": Kind(),
    "mtu": Kind(("links", "ovsdb")),
    # A guest that polls its NIC spins on when its traffic stops.
    "net-cut-off": Kind(("links",), explains=(*_LOSS, "fdb-missing", "guest-locked-up")),
    "net-bond-degraded": Kind(("bonds",)),
    "net-congested": Kind(("qdiscs",)),
    "net-conntrack-full": Kind(("conntrack",)),
    # Its moves have already taken time.
    "net-duplicate-ip": Kind(("arp",), Debounce(seen_s=0.5)),
    "net-vhost-starved": Kind(("threads",), SLOWLY_IF_MILD, ("net-drops",), ("cpu-starved",)),
}
RULES: tuple[Rule, ...] = (
    *(outages.cut_off, outages.degraded_bonds),
    *(loss.drops, loss.flooded_limits, loss.congested_links),
    *(conntrack.full_table, addresses.duplicates, vhost.starved),
    *(links.flapping, links.nowhere_to_flood, links.small_mtus),
)
