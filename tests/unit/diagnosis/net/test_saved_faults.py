"""Replays the faults that the host tier recorded of real guests."""

import pytest

from tests.support.saved_hosts import FIXTURES, frames, unpack
from tests.support.stepped_network import said
from vmtop.cli.main import main
from vmtop.collectors.net.bonds import BondsCollector
from vmtop.collectors.net.conntrack import ConntrackCollector
from vmtop.collectors.net.links import LinksCollector
from vmtop.collectors.system.hostfs import HostFs
from vmtop.diagnosis import findings
from vmtop.model.diagnosis_state import DiagnosisState
from vmtop.playback.playback import Playback
from vmtop.recording.files import FileRecording

RECORDINGS = {
    "qdisc-tbf": ("net-congested", "sender", "tc qdisc add dev tap1 ingress"),
    "net-left-bridge": ("net-cut-off", None, "ip -brief link show type bridge"),
    "net-vhost-starved": ("net-vhost-starved", "sha256sum", "sums.service CPUQuota=20%"),
    "net-shared-address": ("net-duplicate-ip", None, "-i vmbr0 arp host 10.7.0.101"),
}


def each_found(file):
    """The network's findings in each frame, by today's rules."""
    state = DiagnosisState()
    for entry, frame in Playback.at(FileRecording(str(file))).read():
        frame.checkpoint = None
        state = findings.step(state, entry.time_us, frame)
        yield [row for row in frame.findings if row.kind.startswith("net-")]


def found(file):
    return list(each_found(file))[-1]


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_fault_is_one_finding_also_when_anonymized(name, tmp_path):
    (kind, culprit, command), (row,) = RECORDINGS[name], found(file := FIXTURES / f"{name}.vmtop")
    assert (row.kind, row.culprit, row.is_trouble) == (kind, culprit, True)
    assert {"web", "proxy-78"} & set(row.victims)
    assert command in row.command
    assert not main(["cut", str(file), "-o", str(tmp_path / "copy.vmtop"), "--anonymize"])
    (copy,) = found(tmp_path / "copy.vmtop")
    assert (copy.kind, len(copy.victims), not copy.culprit) == (kind, len(row.victims), not culprit)
    assert not any(word in str(copy) for word in ("web", "flooder", "10.7.0", "52:54"))


def test_an_open_vswitch_bond_with_a_failed_slave():
    (row,) = found(FIXTURES / "open-vswitch.vmtop")
    assert row.summary == "uplink cannot use its slave eth1. It now runs on eth2 alone, for web."


def test_a_sampling_window_that_misses_the_long_waits_names_nobody():
    found = each_found(FIXTURES / "net-vhost-starved.vmtop")
    assert {row.culprit for rows in found for row in rows} == {"sha256sum"}


def test_a_vhost_thread_that_waits_a_little_is_no_finding():
    assert not any(frame.rows("findings", kind="net-vhost-starved") for frame in frames("vhost"))


def captured(name, root):
    unpack(name, root)
    if not (root / "proc/net").exists():
        (root / "proc/self").symlink_to(next(root.glob("proc/[0-9]*")).name)
    return HostFs(str(root))


def test_the_files_of_real_bonds(net, tmp_path):
    fs = captured("bonds", tmp_path)
    net.vm("web", "tap100i0")
    net.sources |= {"links": LinksCollector(fs).read().data, "netdev": None}
    net.sources["bonds"] = BondsCollector(fs).read().data
    degraded = "net-bond-degraded"
    assert said(rows := net.run()) == [(degraded, "warning", "web"), (degraded, "info")]
    assert "lacp2 is outside the active aggregator" in rows[1].facts


def test_the_files_of_a_real_full_conntrack_table(net, tmp_path):
    net.vm("web", "tap0")
    net.sources["conntrack"] = ConntrackCollector(captured("conntrack", tmp_path)).read().data
    assert [row.command for row in net.run()] == ["sysctl -w net.netfilter.nf_conntrack_max=128"]
