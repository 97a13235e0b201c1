"""Storms of MMIO, and page faults, which exit with the same reasons."""

import pytest

from tests.support import saved_hosts
from tests.support.samples import SECOND, last_frame, process, sample
from vmtop.diagnosis.kvm.exit_storms import exit_storms
from vmtop.sample.exits import KvmCounters
from vmtop.sample.trace import ExitTrace, Trace, VmExits
from vmtop.sample.vms import Processes, Vm, Vms

HPET, EOI = "0xfed000f0", "0xfee000b0"


def frame_of(reasons=None, addresses=None, user=0, counters=None, new_mib=0, **sources):
    """The figures are those of one second, in which the vCPU spends 70% of its time in the host."""

    def host(tick):
        def grown(rates):
            return {name: tick * rate for name, rate in (rates or {}).items()}

        exits = VmExits(grown(reasons), grown({"mmio": user}), addresses=grown(addresses))
        own = process(tick * 0.9, guest_s=tick * 0.2, rss_bytes=tick * new_mib << 20)
        return sample(
            tick,
            vms=Vms({"k": Vm(1, "db", "kvm", 1)}),
            threads=Processes({"k": own}),
            bpf=Trace(ExitTrace(tick * SECOND, tick * SECOND, tick, 0, {"k": exits}), None),
            debugfs=KvmCounters({"k": grown(counters)} if counters else {}),
            **sources,
        )

    return last_frame(host(1), host(2))


def storms(frame):
    return [each.summary.partition("storm: ")[2] for each in exit_storms(frame)]


@pytest.mark.parametrize(
    ("reason", "address", "device"),
    [
        ("EPT_MISCONFIG", HPET, "the HPET"),
        ("EPT_VIOLATION", HPET, "the HPET"),  # With kvm.mmio_caching=0.
        ("npf", HPET, "the HPET"),
        ("DABT_LOW", "0x9000018", "the serial port"),
    ],
)
def test_a_storm_names_its_device_and_page_faults_are_none(reason, address, device):
    frame = frame_of({reason: 20_000}, {address: 20_000}, user=20_000)
    assert storms(frame) == [f"20k a second for MMIO at {address} ({device})."]
    if reason != "EPT_MISCONFIG":
        frame = frame_of({reason: 300_000}, {address: 200}, user=200)
        assert (storms(frame), frame.exits[0].mmio_per_s) == ([], 200)


def test_intels_faults_get_none_of_its_mmio():
    frame = frame_of({"EPT_VIOLATION": 300_000, "EPT_MISCONFIG": 900}, {HPET: 1000}, user=1000)
    rows = {row.reason: (row.mmio_per_s, row.address) for row in frame.exits}
    assert rows == {"EPT_VIOLATION": (0, None), "EPT_MISCONFIG": (900, HPET)}
    assert storms(frame) == []


def test_the_time_of_page_faults_is_not_the_cost_of_mmio():
    assert storms(frame_of({"npf": 300_000}, {HPET: 6000}, user=6000)) == []


@pytest.mark.parametrize("reason", ["APIC_ACCESS", "npf"])
def test_a_device_inside_kvm_takes_a_higher_rate(reason):
    assert storms(frame_of({reason: 20_000}, {EOI: 20_000})) == []
    frame = frame_of({reason: 90_000}, {EOI: 90_000})
    assert storms(frame) == [f"90k a second for MMIO at {EOI} (the local APIC)."]


def test_the_device_in_qemu_is_named_before_a_busier_one_in_kvm():
    addresses = {EOI: 15_000, HPET: 4000, "0xe00000c0": 3000, "0xe00000d0": 3500}
    (storm,) = exit_storms(frame_of({"npf": 25_500}, addresses, user=10_500))
    assert storm.summary.endswith("MMIO at 0xe00000d0.")
    assert "/proc/iomem" in storm.advice


def test_counters_alone_tell_mmio_from_page_faults():
    for counter in ("mmio_exits", "mmio_exit_user"):
        frame = frame_of(counters={"exits": 9000, counter: 9000})
        assert storms(frame) == ["9.0k a second for MMIO."]
    assert storms(frame_of(counters={"exits": 200_000, "pf_fixed": 199_000})) == []
    assert storms(frame_of(counters={"exits": 200_000}, new_mib=750)) == []
    assert len(storms(frame_of(counters={"exits": 200_000}, new_mib=5))) == 1


def test_a_recorded_guest_that_polls_its_nic():
    frame = saved_hosts.frames(saved_hosts.FIXTURES.with_name("staged") / "mmio-storm.vmtop")[-1]
    summary = frame.row("findings", kind="exit-storm")["summary"]
    assert "for MMIO at 0xe0000008 (e1000 at PCI 00:05.0, id anon-" in summary


def test_recorded_arm64_guests_that_poll_a_device_and_touch_fresh_memory():
    frame = saved_hosts.frames("arm64-mmio")[-1]
    polls, touches = (frame.row("exits", vm=vm, reason="DABT_LOW") for vm in ("polls", "touches"))
    assert (polls["address"], polls["device"]) == ("0x9000018", "the serial port")
    assert polls["mmio_per_s"] == pytest.approx(polls["per_s"], rel=0.1)
    assert (touches["mmio_per_s"], touches["address"]) == (0, None)
