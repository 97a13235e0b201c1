"""Replays what tests/host recorded of real qdiscs, bonds, Open vSwitch and conntrack."""

import pytest

from tests.support import saved_hosts
from tests.support.core import VMTOP, run


def last(name):
    return saved_hosts.frames(name)[-1]


def anonymized(name, tmp_path):
    recording, copy = saved_hosts.FIXTURES / f"{name}.vmtop", tmp_path / "copy.vmtop"
    run(*VMTOP, "cut", recording, "-o", copy, "--anonymize")
    return last(copy)


def test_a_lossy_qdisc():
    frame = last("qdisc-loss")
    nic, tap = frame["vm_nics"][0], frame.row("paths", name="tap100i0")
    assert nic["qdisc"] == tap["qdisc"] == "netem"
    assert nic["drops_per_s"] == tap["drops_per_s"] == frame.vm("web")["drops_per_s"] > 10
    assert frame.row("findings", kind="net-drops")["command"] == "tc -s qdisc show dev tap100i0"


def test_libvirts_rate_limits():
    frames = saved_hosts.frames("qdisc-limit")
    nic = frames[-1]["vm_nics"][0]
    assert nic["qdisc"] == "htb+sfq, ingress"
    assert nic["drops_per_s"] == nic["limit_drops_per_s"] > 10
    assert nic["backlog_bytes"] > 100_000
    assert not any(frame.rows("findings", kind="net-drops") for frame in frames)


def test_bonds_behind_a_firewall_chain_and_a_vlan():
    frame = last("qdisc-loss")
    assert [(hop["name"], hop["role"]) for hop in frame["paths"][2:]] == [
        *((name, None) for name in ("fwbr100i0", "fwln100i0", "fwpr100p0", "vmbr20", "bond0.20")),
        *(("bond0", None), ("eth1", "failed"), ("eth2", "active")),
    ]
    assert frame.row("links", name="bond1")["active_slaves"] == "lacp0, lacp1"
    assert frame.row("links", name="lacp2")["role"] == "unaggregated"


def test_a_starved_vhost_thread():
    frame = max(saved_hosts.frames("vhost-wait"), key=lambda f: f.vm("web")["vhost_wait_pct"] or 0)
    assert frame["paths"][0]["vhost_wait_pct"] == frame.vm("web")["vhost_wait_pct"] > 50


def test_a_full_conntrack_table():
    stack = last("conntrack-full")["net_stack"][0]
    assert (stack["conntrack_pct"], stack["conntrack_drops_per_s"] > 10) == (100, True)


def test_open_vswitch():
    frame = last("open-vswitch")
    assert [hop["name"] for hop in frame["paths"][1:]] == [
        *("vnet0", "br-int", "to-ex", "br-ex", "uplink", "eth1", "eth2"),
        *("gnv0", "genev_sys_6081", "under0"),
    ]
    assert frame.row("paths", name="uplink")["detail"] == "active-backup, eth1 failed"
    assert frame.row("fdb", device="vnet0", vlan=42)["vm"] == "web"
    assert frame.row("endpoints", remote="10.9.0.2")["macs"] == 1
    assert frame.row("findings", kind="mtu")["command"] == "ip link set dev under0 mtu 1550"


def test_a_bridge_whose_flows_choose_the_port():
    frame = last("open-vswitch-flows")
    assert not frame.rows("findings", kind="mtu")
    assert "OpenFlow rules choose the ports of br-int" in str(frame["unchecked"])
    assert frame.row("links", name="br-int")["fdb_entries"] is None
    assert [frame.row("links", name="any")[field] for field in ("vni", "group")] == [None, None]


@pytest.mark.parametrize(
    ("name", "secrets"),
    [
        ("open-vswitch-userspace", ("br-int", "uplink", "to-ex", "under0", "10.9.0.", "52:54:00")),
        ("qdisc-loss", ("lacp0", "fwbr100i0", "10.0.20.")),
    ],
)
def test_an_anonymized_recording_keeps_its_joins(tmp_path, name, secrets):
    def shape(frame):
        fields = ("depth", "kind", "role", "qdisc", "drops_per_s", "mtu")
        hops = sorted(str([hop[field] for field in fields]) for hop in frame["paths"])
        macs = sorted(
            (bool(row["device"]), bool(row["vm"]), row["vni"] or 0) for row in frame["fdb"]
        )
        return hops, macs, sorted(row["kind"] for row in frame["findings"])

    copy = anonymized(name, tmp_path)
    assert shape(copy) == shape(last(name))
    assert [secret for secret in secrets if secret in str(copy)] == []
