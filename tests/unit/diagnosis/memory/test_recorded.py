"""Anonymized recordings of real guests, on a host that had other load too."""

from pathlib import Path

import pytest

from tests.support.saved_hosts import frames

FIXTURES = Path(__file__).parents[3] / "fixtures/memory"
_OF_INTEREST = ("swapping", "memory-", "disk-")


@pytest.mark.parametrize(
    ("name", "expected", "command"),
    [
        # dd takes 141 MiB in the cgroup of a guest whose memory is a file.
        ("shared-limit", ("swapping", "anon-vm6", "anon-program2"), "memory.limit_in_bytes"),
        # tar writes beside a guest's image.
        ("writeback-flood", ("disk-neighbour", "anon-vm7", "anon-program15"), "kill -STOP 26133"),
        # The cases of these names in the blind benchmark's family `hosts`.
        ("ksm", ("memory-stalled", "anon-vm1", None), "ksm/run"),
        ("numa-balancing", ("memory-stalled", "anon-vm2", None), "numa_balancing=0"),
        ("balloon", ("swapping", "anon-vm2", None), "setmem --domain anon-vm2"),
        ("balloon-panic", ("memory-stalled", "anon-vm1", None), "setmem --domain anon-vm1"),
        ("host-oom-kill", ("memory-oom-kill", "anon-vm6", "anon-program13"), "dmesg"),
    ],
)
def test_the_only_finding_about_the_victim_names_the_culprit(name, expected, command):
    rows = [
        row
        for frame in frames(FIXTURES / f"{name}.vmtop")
        for row in frame.rows("findings", victim=expected[1])
        if row["kind"].startswith(_OF_INTEREST)
    ]
    assert {(row["kind"], row["victim"], row["culprit"]) for row in rows} == {expected}
    assert command in rows[-1]["command"]


def test_a_systemd_service_at_memory_high():
    rows = [
        row for frame in frames("memory-high") for row in frame.rows("findings", victim="tight")
    ]
    assert {row["kind"] for row in rows} == {"memory-stalled"}
    assert "tight.service MemoryHigh=" in rows[-1]["command"]


def test_a_vm_that_allocates_its_memory_on_a_full_host_is_the_culprit_and_no_victim():
    rows = (row for frame in frames(FIXTURES / "overcommit.vmtop") for row in frame["findings"])
    found = {(row["victim"], row["culprit"]) for row in rows if row["kind"] != "cpu-starved"}
    assert found == {("anon-vm1", "anon-vm2")}
