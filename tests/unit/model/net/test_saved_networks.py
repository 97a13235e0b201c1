"""Replays what tests/host recorded of real networks."""

import pytest

from tests.support import saved_hosts
from tests.support.core import VMTOP, run


def last(name):
    return saved_hosts.frames(name)[-1]


def anonymized(name, tmp_path):
    recording, copy = saved_hosts.FIXTURES / f"{name}.vmtop", tmp_path / "copy.vmtop"
    run(*VMTOP, "cut", recording, "-o", copy, "--anonymize")
    return last(copy)


def test_a_qdisc_that_overflows_is_a_finding():
    frame = last("qdisc-pfifo")
    nic, tap = frame.row("vm_nics", vm="web"), frame.row("paths", name="tap0")
    assert nic["drops_per_s"] == tap["drops_per_s"] == frame.vm("web")["drops_per_s"] > 50
    assert frame.row("findings", kind="net-drops")["command"] == "tc -s qdisc show dev tap0"


def test_a_rate_limit_is_no_finding():
    frames = saved_hosts.frames("qdisc-tbf")
    nic = frames[-1].row("vm_nics", vm="web")
    assert nic["drops_per_s"] == nic["limit_drops_per_s"] > 50
    assert not any(frame.rows("findings", kind="net-drops") for frame in frames)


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


@pytest.mark.parametrize("name", ["open-vswitch", "open-vswitch-flows", "open-vswitch-userspace"])
def test_an_anonymized_recording_keeps_its_joins(tmp_path, name):
    secrets = "br-int", "uplink", "to-ex", "under0", "10.9.0.", "52:54:00"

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
