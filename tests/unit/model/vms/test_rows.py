import pytest
from msgspec.structs import replace

from tests.support.samples import (
    SECOND,
    drive_counters,
    last_frame,
    monitors,
    process,
    sample,
    steady_host,
)
from vmtop.model.frame import Model
from vmtop.sample.exits import KvmCounters
from vmtop.sample.monitor import Monitor
from vmtop.sample.net import LinkCounters, Traffic
from vmtop.sample.trace import ExitTrace, Trace, VmExits
from vmtop.sample.vms import Drive, Nic, Processes, ThreadTimes, Vm, Vms

DB = Vm(10, "db", "kvm", 1)


def frame_of(vm=DB, ticks=(1, 2), **sources):
    """Each source is a function of the tick."""
    sources = {"threads": lambda t: Processes({"k": process(t * 0.5)})} | sources
    return last_frame(
        *(
            sample(t, vms=Vms({"k": vm}), **{n: make(t) for n, make in sources.items()})
            for t in ticks
        )
    )


def test_cpu_splits_into_parts_that_add_up():
    def threads(t):
        iothreads = {5: ThreadTimes(5, t * SECOND // 10, 0)}
        return Processes({"k": process(t * 0.6, t * 0.3, t * 0.45, t * 0.15, iothreads=iothreads)})

    vm = frame_of(threads=threads).vms[0]
    parts = (vm.guest_pct, vm.vcpu_host_pct, vm.emulator_pct, vm.iothread_pct)
    assert (vm.cpu_pct, vm.steal_pct, *parts) == pytest.approx((75, 30, 45, 15, 5, 10))


def test_guest_time_is_inside_the_hosts_user_time_only_once():
    host = last_frame(steady_host(1), steady_host(2)).system[0]
    assert (host.cpu_pct, host.guest_pct, host.io_pressure_pct) == pytest.approx((50, 37.5, 31))


def test_unknown_vcpu_threads_leave_the_split_unknown():
    vm = frame_of(threads=lambda t: Processes({"k": process(t * 0.5, vcpus={})})).vms[0]
    assert (vm.cpu_pct, vm.guest_pct, vm.emulator_pct, vm.steal_pct) == (50, None, None, None)


@pytest.mark.parametrize(
    ("facts", "state"), [({}, None), ({"halted": True}, "running"), ({"state": "T"}, "stopped")]
)
def test_a_sleeping_vm_without_a_monitor_is_not_called_running(facts, state):
    assert frame_of(threads=lambda _: Processes({"k": process(1, **facts)})).vms[0].state == state


def monitor(t, **fields):
    io = {"vda": drive_counters(t * 100, t * 400)}
    return monitors(t, k=replace(Monitor("ok", "", "running", {"vda": Drive()}, io), **fields))


def test_disk_figures_come_from_the_monitor_or_are_unknown():
    vm = frame_of(qmp=monitor).vms[0]
    assert (vm.ios_per_s, vm.io_bytes_per_s, vm.await_ms) == (100, 409600, 4)
    frame = frame_of(replace(DB, drives={"d": Drive("/a", "none")}))
    assert (frame.vms[0].ios_per_s, frame.vm_disks[0].reads_per_s) == (None, None)


def test_a_stale_monitor_shows_no_old_figures():
    def qmp(t):
        return monitor(t) if t < 3 else monitor(t, status="stale", io=None, state=None)

    vm = frame_of(ticks=(1, 2, 3), qmp=qmp).vms[0]
    assert (vm.monitor_status, vm.ios_per_s, vm.cpu_pct) == ("stale", None, 50)


def test_a_replaced_disk_gives_no_spike():
    frame = frame_of(qmp=lambda t: monitor(t, io={"vda": drive_counters(10**6 if t == 1 else 5)}))
    assert frame.vms[0].ios_per_s is None


def traffic(t, index=4):
    return Traffic({"": {"tap0": LinkCounters(index, t * 100, t, 0, 0, t * 7000, t, 0, t * 3)}})


@pytest.mark.parametrize(("macvtap", "rx", "tx"), [(False, 7000, 100), (True, 100, 7000)])
def test_a_taps_tx_is_its_guests_rx(macvtap, rx, tx):
    vm = frame_of(replace(DB, nics={"tap0": Nic(macvtap=macvtap)}), netdev=traffic).vms[0]
    assert (vm.rx_bytes_per_s, vm.tx_bytes_per_s, vm.drops_per_s) == (rx, tx, 3)


def test_a_new_link_under_an_old_name_gives_no_spike():
    assert frame_of(netdev=lambda t: traffic(t, index=t)).links[0].rx_bytes_per_s is None


def trace(t, share=1.0, **tables):
    counts = {table: {k: n * t for k, n in rates.items()} for table, rates in tables.items()}
    vms = {"k": VmExits(**counts)} if tables else {}
    return Trace(ExitTrace(t * SECOND, int(t * share * SECOND), 0, 0, vms), None)


def exits_of(**sources):
    frame = frame_of(**sources)
    reasons = {row.reason: round(row.per_s) for row in frame.exits}
    return frame.vms[0].exits_per_s, frame.vms[0].exits_source, reasons


def counted(t):
    return monitor(t, exits={"exits": t * 1000, "halt_exits": t * 100, "io_exits": 0})


def test_a_silent_tracepoint_is_not_zero_exits():
    assert exits_of(ftrace=trace) == (None, None, {})
    assert exits_of(ftrace=trace, qmp=counted) == (1000, "qmp", {"halt": 100, "other": 900})


def test_vcpus_that_never_ran_made_no_exits():
    assert exits_of(threads=lambda _: Processes({"k": process(1)})) == (0, "threads", {})


def test_userspace_exits_are_a_lower_bound_and_fill_in_reasons():
    def ftrace(t):
        return trace(t, user_reasons={"io": 600}, ports={"0x80": 590, "0x70": 10})

    assert exits_of(ftrace=ftrace) == (None, "userspace", {"io": 600})
    assert exits_of(ftrace=ftrace, qmp=counted)[2] == {"halt": 100, "io": 600, "other": 300}
    assert frame_of(ftrace=ftrace).exits[0].port == "0x80"


def test_the_most_exact_source_gives_the_total_and_the_trace_the_shares():
    def whole(t):
        return trace(t, reasons={"HLT": 600, "CPUID": 200})

    def sampled(t):
        return trace(t, 0.05, reasons={"HLT": 600, "CPUID": 200})

    def debugfs(t):
        return KvmCounters({"k": {"exits": t * 2000}})

    assert exits_of(ftrace=whole, debugfs=debugfs) == (2000, "debugfs", {"HLT": 1500, "CPUID": 500})
    assert exits_of(ftrace=whole, qmp=counted)[:2] == (800, "ftrace")
    assert exits_of(ftrace=sampled, qmp=counted) == (1000, "qmp", {"HLT": 750, "CPUID": 250})
    assert exits_of(ftrace=sampled)[:2] == (800, "ftrace-sampled")


def test_vm_patterns_choose_vms_and_leave_the_host_whole():
    frame = Model(["web[1]", "db-*"]).advance(steady_host(1, ["db-1", "web[1]", "mail"]))
    assert [vm.name for vm in frame.vms] == ["db-1", "web[1]"]
    assert frame.disks[0].vms == "db-1,mail,web[1]"
