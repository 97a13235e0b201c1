"""The kernel's messages in the table, on the timeline and as evidence."""

import pytest
from msgspec.structs import replace

from tests.support import saved_hosts
from tests.support.kernel_log import NEW_OOM, FakeLog
from tests.support.samples import SECOND, last_frame, record, sample, steady_host
from tests.support.stepped_host import VCPU, SteppedHost
from vmtop.diagnosis.host.kernel_log import with_kernel_log
from vmtop.model.findings import Symptom
from vmtop.recording.anonymize import Anonymizer
from vmtop.recording.files import FileRecording
from vmtop.recording.index import Index
from vmtop.sample.core import OK, Reading
from vmtop.sample.kernel_log import KernelLog, LogEntry
from vmtop.sample.pools import Mappings, ThinPool
from vmtop.sample.remote_stores import Export, NfsMount, NfsMounts
from vmtop.sample.vms import Server
from vmtop.sample.wire.tree import Inflater

FULL = "device-mapper: thin: 253:4: switching pool to out-of-data-space (queue IO) mode"
NO_ANSWER = "nfs: server nas.example not responding, still trying"


@pytest.fixture
def hypervisor(host, monkeypatch):
    """db is on a logical volume on sda, web on a thin pool on sdb, and mail on NFS."""
    stepped = SteppedHost(host, monkeypatch)
    stepped.disk("sda", "8:0"), stepped.disk("sdb", "8:16")
    for name, below in (("dm-1", "sda"), ("dm-4", "sdb"), ("dm-5", "dm-4")):
        stepped.disk(name, f"253:{name[3:]}", [below], dm__name=f"vg-{name}")
    (
        stepped.vm("db", "253:1"),
        stepped.vm("web", "253:5"),
        stepped.vm("mail", "0:50", filesystem="nfs"),
    )
    export = Export("nfs", "/srv", (Server("nas.example"),), "/vms")
    others = {
        "nfs": NfsMounts({"0:50": NfsMount(export)}),
        "dm": Mappings(thin_pools={"dm-4": ThinPool("vg/pool", ("dm-5",))}),
    }
    stepped.log = FakeLog(host, stepped._guests)
    stepped.sources = lambda _: others | {"kmsg": stepped.log.collector.read().data}
    return stepped


def evidence(frame, kind, victim):
    (name,) = (vm.name for vm in frame.vms if vm.name == victim)
    symptom = Symptom(kind, "cause", "warning", 1, (name,), None, "It suffers.", (), "", "")
    return list(with_kernel_log(frame, [symptom])[0].evidence)


def test_messages_are_tied_to_vms_and_stores_also_after_anonymizing(hypervisor):
    hung = (
        f"INFO: task CPU 0/KVM:{hypervisor.vms['db'].pid + VCPU} blocked for more than 120 seconds"
    )
    hypervisor.log.add(f"{hung}\nI/O error, dev sda, sector 8\n{FULL}\n{NO_ANSWER}")
    frame = hypervisor.run(2)[-1]
    subjects = ["nas.example:/vms", "vg/pool", "/srv (vg-dm-1)", "db"]
    assert [row.vm or row.store for row in frame.kernel_log] == subjects
    vms = Reading(1, 1, 0, OK, data=hypervisor._collectors[0].read().data)  # Without labels.
    raw = replace(frame.sample, sources=frame.sample.sources | {"vms": vms})
    anonymous = last_frame(Inflater()(Anonymizer().tree(raw)))
    *on_stores, of_vm = anonymous.kernel_log
    assert of_vm.vm.key == frame.kernel_log[-1].vm.key
    assert [len(row.store_keys) for row in on_stores] == [1, 1, 1]


def test_a_symptom_gets_only_the_messages_of_its_victim_and_its_layer(hypervisor):
    hypervisor.log.add(
        f"I/O error, dev sda, sector 8\nI/O error, dev sda, sector 9\n{NO_ANSWER}", 30
    )
    frame = hypervisor.run(1)[-1]
    line = "The kernel logged 2 times, last 30s ago: I/O error, dev sda, sector 9"
    assert evidence(frame, "disk-stalled", "db") == evidence(frame, "io-error", "db") == [line]
    assert evidence(frame, "disk-stalled", "mail") == [f"The kernel logged 30s ago: {NO_ANSWER}"]
    assert evidence(frame, "disk-stalled", "web") == evidence(frame, "cpu-starved", "db") == []


def test_an_old_message_counts_only_while_its_state_lasts(hypervisor):
    hypervisor.log.add(f"I/O error, dev sda, sector 8\n{FULL}\n{NO_ANSWER}", ago_s=3600)
    hypervisor.log.add("nfs: server nas.example OK", ago_s=3000)
    frame = hypervisor.run(1)[-1]
    assert evidence(frame, "disk-stalled", "web") == [f"The kernel logged 1h00m ago: {FULL}"]
    assert evidence(frame, "disk-stalled", "db") == evidence(frame, "disk-stalled", "mail") == []


def test_an_oom_kill_in_another_cgroup_is_no_evidence(hypervisor):
    hypervisor.log.add(f"{NEW_OOM}Memory cgroup out of memory: Killed process 9 (a)")
    (line,) = evidence(hypervisor.run(1)[-1], "swapping", "db")
    assert line.endswith("Out of memory: Killed process 700 (kvm)")


def test_a_links_messages_are_evidence_for_the_vms_that_use_it():
    def frame_with(link):
        entry = LogEntry("tx-hang", 1001 * SECOND, 1001 * SECOND, link=link, text="It hangs")
        each = steady_host(2)
        log = Reading(2, each.time_ns, 0, OK, data=KernelLog({0: entry}))
        return last_frame(steady_host(1), replace(each, sources=each.sources | {"kmsg": log}))

    frame = frame_with("other0")
    nic = frame.vm_nics[0]
    assert evidence(frame, "net-drops", nic.vm) == []
    assert len(evidence(frame_with(nic.bridge), "net-drops", nic.vm)) == 1
    assert frame_with(nic.name).kernel_log[0].vm == nic.vm


def test_events_are_limited_and_repeats_make_none(hypervisor):
    hypervisor.run(2)
    hypervisor.log.add("\n".join(f"nfs: server s{n} OK" for n in range(30)) + f"\n{FULL}")
    *messages, more = (event for event in hypervisor.run(1)[0].events if event.kind != "finding")
    assert (len(messages), messages[-1].text) == (20, f"vg/pool: {FULL}")
    assert more.text == "11 more messages of the kernel"
    hypervisor.log.add(FULL)
    assert [event for event in hypervisor.run(1)[0].events if event.kind == "kernel"] == []


def test_a_recorded_vm_that_is_killed_at_its_cgroups_limit():
    first, *_, last = saved_hosts.frames(
        saved_hosts.FIXTURES.with_name("staged") / "oom-kill.vmtop"
    )
    (vm,), row = first["vms"], last["kernel_log"][0]
    assert (row["kind"], row["vm"], row["pid"]) == ("oom-kill", vm["name"], vm["pid"])
    assert last["vms"] == []
    assert all(event["age_s"] > 0 for event in first.rows("events", kind="kernel"))


def test_an_old_message_is_on_the_timeline_once_at_its_own_time(tmp_path):
    entry = LogEntry("pool-full", 400 * SECOND, 400 * SECOND, is_old=True, text=FULL)
    samples = [sample(tick, kmsg=KernelLog({0: entry})) for tick in range(1, 7)]
    samples[3:] = (replace(each, seq=each.seq - 3, run=2) for each in samples[3:])
    record(tmp_path / "file", samples)
    index = Index(recording := FileRecording(str(tmp_path / "file")))
    index.scan()
    (timed,) = index.marks
    assert recording.segments[0].first_us - timed.time_us == 601 * 10**6
