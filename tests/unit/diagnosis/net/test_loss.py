"""Packets that are dropped at a tap, on a shared link or by conntrack, and who causes it."""

import pytest
from msgspec.structs import replace

from tests.support.samples import SECOND, process
from tests.support.stepped_network import said
from vmtop.sample.net import Conntrack, ConntrackCounters, Qdisc
from vmtop.sample.vms import Processes, ThreadTimes

SHAPER = Qdisc("tbf", shapes=True)


def blame(rows):
    return [(row.kind, row.severity, row.victims, row.culprits) for row in rows]


def test_the_neighbour_that_floods_a_tap_is_the_culprit(net):
    net.behind_firewall("web", 100), net.behind_firewall("crawler", 101, sends=4000)
    net.link("br1", "bridge"), net.vm("elsewhere", "tap2", "br1", sends=4000)
    net.rates["tap100i0"] = {"tx": 1000, "drops": 3000}
    assert blame(rows := net.run()) == [("net-drops", "critical", ("web",), ("crawler",))]
    assert "dev tap101i0 ingress matchall action police rate 500000bps" in rows[0].command
    assert rows[0].undo == "tc qdisc del dev tap101i0 ingress"


@pytest.mark.parametrize("doubt", ["outside", "host", "too much", "too little", "takes none"])
def test_a_busy_neighbour_is_no_culprit_without_evidence(net, doubt):
    net.vm("web", "tap0")
    net.vm("backup", "tap1", sends={"too much": 9000, "too little": 1500}.get(doubt, 4000))
    net.rates["tap0"] = {"drops": 4000} if doubt == "takes none" else {"tx": 1000, "drops": 3000}
    net.rates |= {"eth0": {"rx": 4000 * (doubt == "outside")}}
    net.rates |= {"br0": {"tx": 4000 * (doubt == "host")}}
    assert blame(net.run()) == [("net-drops", "critical", ("web",), ())]


def test_a_broadcast_storm_is_one_finding(net):
    net.behind_firewall("web", 100), net.vm("db", "tap1"), net.vm("mail", "tap2")
    net.vm("looped", "tap3", sends=4000), net.vm("slow", "tap4")
    net.rates["tap100i0"] = {"tx": 1000, "drops": 3000}
    net.rates["tap1"], net.rates["tap2"] = {"tx": 3000, "drops": 1050}, {"tx": 2000, "drops": 2000}
    net.rates["tap4"] = {"tx": 100, "drops": 100}
    assert sorted(blame(net.run())) == [
        ("net-drops", "critical", ("slow",), ()),
        ("net-drops", "critical", ("web", "mail", "db"), ("looped",)),
    ]


@pytest.mark.parametrize(("sent", "severity"), [(0, "info"), (1000, "critical")])
def test_broadcasts_to_a_nic_that_its_guest_has_never_set_up(net, sent, severity):
    net.vm("web", "tap0")
    net.totals["tap0"]["rx"], net.rates["tap0"] = sent, {"drops": 30}
    assert said(net.run()) == [("net-drops", severity, "web")]


def test_a_limit_never_replaces_one_that_is_there(net):
    net.vm("web", "tap0"), net.vm("crawler", "tap1", sends=4000, manager="libvirt")
    net.rates["tap0"] = {"tx": 1000, "drops": 3000}
    (row,) = net.run()
    assert row.command.endswith("--domain crawler --live --interface tap1 --outbound 500,500,500")
    net.ingress["tap1"] = Qdisc("ingress")
    assert [(r.command, r.undo) for r in net.run()] == [
        ("tc -s filter show dev tap1 ingress", None)
    ]


def test_short_bursts_of_moderate_loss_add_up(net):
    net.vm("web", "tap0")
    for _ in range(3):
        net.rates["tap0"] = {"tx": 1000}
        net.run(9)
        net.rates["tap0"] = {"tx": 950, "drops": 50}
        net.run(1)
    assert [(row.kind, row.period_s) for row in net.frame.findings] == [("net-drops", 10)]


@pytest.mark.parametrize(
    ("before", "after", "is_found"),
    [
        ({"tx": 5000}, {"tx": 5000, "drops": 25}, True),
        ({"tx": 5000, "drops": 20}, {"tx": 5000, "drops": 25}, False),
        ({"tx": 500}, {"tx": 5000, "drops": 25}, False),
        ({"tx": 20000}, {"tx": 20000, "drops": 20}, False),
    ],
    ids=["risen", "as always", "a transfer starts", "too little"],
)
def test_slight_loss_counts_if_it_is_unusual(net, before, after, is_found):
    net.vm("web", "tap0", age_s=100)
    net.totals["tap0"].update({name: 100 * rate for name, rate in before.items()})
    net.rates["tap0"] = before
    assert net.run(10) == []
    net.rates["tap0"] = after
    rows = net.run(300)
    assert said(rows) == [("net-drops", "warning", "web")] * is_found
    for row in rows:
        assert "loses 0.5%" in row.summary
        assert "It usually loses 0.00%" in row.facts
        assert row.duration_s == 300


def test_slight_loss_that_began_before_vmtop_is_found_from_the_lifetime_counters(net):
    net.vm("web", "tap0", age_s=10_000)
    net.totals["tap0"].update(tx=5000 * 10_000, drops=25 * 300)
    net.rates["tap0"] = {"tx": 5000, "drops": 25}
    assert said(net.run(8)) == [("net-drops", "warning", "web")]


@pytest.mark.parametrize(("counter", "count"), [("queue", 1), ("drops", 0)])
def test_a_few_drops_count_only_in_a_qdisc(net, counter, count):
    net.vm("web", "tap0")
    net.qdiscs["tap0"], net.rates["tap0"] = Qdisc("pfifo"), {counter: 5}
    assert len(net.run()) == count


@pytest.mark.parametrize(
    ("qdisc", "severity", "culprits"),
    [
        (Qdisc("pfifo_fast"), "critical", ("backup",)),
        (SHAPER, "critical", ("backup",)),
        (Qdisc("htb", shapes=True, classes=1), "critical", ("backup",)),
        (Qdisc("htb", shapes=True, classes=2), "info", ("backup",)),
        (Qdisc("mq", below=("fq_codel",)), "info", ("backup",)),
        (Qdisc("netem"), "critical", ()),
    ],
    ids=lambda each: getattr(each, "kind", None),
)
def test_a_shared_uplink_that_drops(net, qdisc, severity, culprits):
    net.vm("web", "tap0", sends=50), net.behind_firewall("db", 100, sends=20)
    net.vm("backup", "tap2", sends=3000), net.vm("idle", "tap3", sends=0)
    net.qdiscs["eth0"], net.rates["eth0"] = qdisc, {"tx": 1000, "queue": 2070}
    victims = ("backup",) * (not culprits) + ("web", "db")
    assert blame(net.run()) == [("net-congested", severity, victims, culprits)]


@pytest.mark.parametrize(
    ("senders", "expected"),
    [
        ({"a": 3000}, ("info", ("a",), ())),
        ({"a": 1500, "b": 1500}, ("critical", ("a", "b"), ())),
        ({"a": 1500, "b": 1500, "c": 10}, ("critical", ("c",), ("a", "b"))),
        ({"c": 10}, ("critical", ("c",), ())),
    ],
)
def test_who_suffers_on_a_full_uplink(net, senders, expected):
    for name, sends in senders.items():
        net.vm(name, f"tap-{name}", sends=sends)
    net.qdiscs["eth0"], net.rates["eth0"] = SHAPER, {"tx": 1000, "queue": 2000}
    assert blame(net.run()) == [("net-congested", *expected)]


def test_tcp_that_fills_a_link_is_no_finding(net):
    net.vm("web", "tap0"), net.vm("backup", "tap1", sends=10_000)
    net.qdiscs["eth0"], net.rates["eth0"] = SHAPER, {"tx": 9900, "queue": 110}
    assert net.run() == []


@pytest.mark.parametrize(
    ("dropped", "sender", "expected"),
    [(2000, "tap1", ["critical"]), (2000, "eth0", ["info"]), (50, "tap1", [])],
)
def test_a_rate_limit_pages_only_if_a_neighbour_floods_it(net, dropped, sender, expected):
    net.vm("web", "tap0"), net.vm("crawler", "tap1")
    net.qdiscs["tap0"], net.rates["tap0"] = SHAPER, {"tx": 1000, "queue": dropped}
    net.rates[sender] = {"rx": 1000 + dropped}
    assert [row.severity for row in net.run()] == expected


def test_a_flood_that_overflows_both_the_limit_and_the_tap_is_one_finding(net):
    net.vm("web", "tap0"), net.vm("crawler", "tap1", sends=3000)
    net.qdiscs["tap0"], net.rates["tap0"] = SHAPER, {"tx": 500, "drops": 500, "queue": 2000}
    assert blame(net.run()) == [("net-drops", "critical", ("web",), ("crawler",))]


def table(entries, drops=0, evictions=0, tracks_bridges=True):
    def at(tick):
        cpus = {} if drops is None else {0: ConntrackCounters(drops * tick, evictions * tick, 0)}
        return Conntrack(entries, 1000, cpus, tracks_bridges)

    return at


@pytest.mark.parametrize(
    ("conntrack", "expected"),
    [
        (table(1000, drops=40), [("critical", "web", "nat")]),
        (table(1000, drops=40, tracks_bridges=False), [("critical", "nat")]),
        (table(995, evictions=40), [("warning", "web", "nat")]),
        (table(700, drops=40, evictions=40), [("critical", "web", "nat")]),
        (table(1000, drops=None), [("warning", "web", "nat")]),
        (table(950), [("info",)]),
        (table(500, drops=40), []),
    ],
)
def test_conntrack(net, conntrack, expected):
    net.vm("web", "tap0", sends=50), net.link("virbr0", "bridge"), net.vm("nat", "tap1", "virbr0")
    net.sources["conntrack"] = conntrack
    assert said(rows := net.run()) == [("net-conntrack-full", *each) for each in expected]
    assert all(row.command.endswith("max=2000") and row.undo.endswith("max=1000") for row in rows)


def test_a_nearly_full_conntrack_table_that_drops_in_bursts(net):
    def at(tick):
        drops = 40 * sum(each % 8 in (1, 2) for each in range(tick + 1))
        return Conntrack(960, 1000, {0: ConntrackCounters(drops, 0, 0)}, True)

    net.vm("web", "tap0", sends=50)
    net.sources["conntrack"] = at
    assert said(rows := net.run(30))[0] == ("net-conntrack-full", "critical", "web")
    assert "It recurs every 8" in rows[0].summary


@pytest.mark.parametrize(
    ("run", "wait", "packets", "expected"),
    [
        (0.05, 0.7, 100, [("net-vhost-starved", "critical", "web")]),
        (0.3, 0.3, 100, []),
        (0.05, 0.7, 0, []),
    ],
)
def test_a_vhost_thread_that_waits_explains_the_drops(net, run, wait, packets, expected):
    def threads(tick):
        vhost = ThreadTimes(9, round(run * tick * SECOND), round(wait * tick * SECOND))
        return Processes({"web": replace(process(tick / 10), kernel_vhosts={9: vhost})})

    net.vm("web", "tap0")
    net.sources["threads"] = threads
    net.rates["tap0"] = {"tx": packets, "drops": packets * bool(expected)}
    assert said(net.run()) == expected
