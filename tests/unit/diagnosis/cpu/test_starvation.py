"""VMs that wait for a CPU: against their own baseline, for each other, and for two causes."""

from collections import Counter, defaultdict
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from tests.support.loads import BOOTED_S, diagnosed, host_samples, troubles, verdicts
from tests.support.samples import SECOND, last_frame, process, sample
from tests.support.stepped_host import VCPU, SteppedHost
from vmtop.diagnosis.cpu.starvation import blame
from vmtop.model.cpu.holders import CpuHolderRow
from vmtop.sample.host import CpuTimes, Host, Program, Programs
from vmtop.sample.resources import Placement, Quota, Resources
from vmtop.sample.trace import Latencies, RunqTrace, Trace, VmWaits
from vmtop.sample.vms import Processes, Vm, Vms


class Use(NamedTuple):
    """One VM's second: the shares of it spent running and waiting, and for whom it waits."""

    run: float
    wait: float = 0
    holders: tuple[str, ...] = ()
    quota_pct: int | None = None


def cpu_host(seconds, past=None, pins=None):
    """`past` is the use since the host's boot, and is that of the first second unless given."""
    spent, held = defaultdict(Counter), defaultdict(Counter)
    for name, use in (past or seconds[0]).items():
        spent[name].update(run=use.run * BOOTED_S, wait=use.wait * BOOTED_S)
    vms = {name: Vm(100 + n, name, "kvm", 1, started_ms=0) for n, name in enumerate(seconds[0])}
    for tick, second in enumerate(seconds, 1):
        waits, placements = {}, {}
        for name, use in second.items():
            spent[name].update(run=use.run, wait=use.wait, periods=10 * bool(use.quota_pct))
            for holder in use.holders:
                held[name][holder] += round(use.wait * SECOND / len(use.holders))
            by_vm = {key: ns for key, ns in held[name].items() if key in vms}
            by_program = {key: ns for key, ns in held[name].items() if key not in vms}
            total = Latencies({0: tick}, None, False, held[name].total())
            waits[name] = VmWaits(total, by_vm, by_program)
            periods = spent[name]["periods"]
            quota = use.quota_pct and Quota(use.quota_pct * 1000, 100_000, periods, periods, None)
            pin = {0: pins[name]} if pins else {}
            placements[name] = Placement(pin, quotas={"/vm": quota} if quota else {})
        times = CpuTimes(tick * 500, tick * 500, tick * 3000, 0, 0, tick * 4000)
        uptime_ms = (BOOTED_S + tick) * 1000
        yield sample(
            tick,
            host=Host(8, times, 64 << 30, 24 << 30, 0, 0, {}, 2.5, True, uptime_ms=uptime_ms),
            vms=Vms(vms),
            threads=Processes({n: process(each["run"], each["wait"]) for n, each in spent.items()}),
            resources=Resources(placements, {}),
            bpf=Trace(None, None, RunqTrace(tick * SECOND, tick * SECOND, 0, waits), 0),
        )


def all_verdicts(seconds, **options):
    return {each for frame in diagnosed(cpu_host(seconds, **options)) for each in verdicts(frame)}


@pytest.mark.parametrize(("victim", "hog"), [("a", "b"), ("b", "a")])
@pytest.mark.parametrize("calm_s", [0, 10])
def test_of_two_vms_that_wait_for_each_other_the_newcomer_is_the_culprit(victim, hog, calm_s):
    calm = {victim: Use(1), hog: Use(0.01)}
    storm = {victim: Use(0.5, 0.5, (hog,)), hog: Use(0.5, 0.5, (victim,))}
    found = all_verdicts([calm] * calm_s + [storm] * 300, past=calm)
    assert found == {("cpu-starved", victim, hog)}


@pytest.mark.parametrize(("victim", "hog"), [("a", "b"), ("b", "a")])
def test_without_a_past_the_vm_that_never_sleeps_is_the_culprit(victim, hog):
    storm = {victim: Use(0.25, 0.25, (hog,)), hog: Use(0.75, 0.25, (victim,))}
    assert all_verdicts([storm] * 12) == {("cpu-starved", victim, hog)}


def test_a_victim_that_waits_a_little_less_than_the_threshold_is_not_blamed():
    storm = {"db": Use(0.17, 0.15, ("hog",)), "hog": Use(0.83, 0.17, ("db",))}
    assert all_verdicts([storm] * 12) == {("cpu-starved", "db", "hog")}


def test_a_trace_that_shows_only_the_newcomers_wait_does_not_blame_its_victim():
    calm, storm = {"db": Use(0.4), "x": Use(0)}, {"db": Use(0.3, 0.3), "x": Use(0.7, 0.3, ("db",))}
    assert all_verdicts([calm] * 5 + [storm] * 9) == {("cpu-starved", "db", None)}


@pytest.mark.parametrize(("wait", "culprit"), [(0.18, None), (0.5, "web")])
def test_a_neighbour_that_takes_a_cpu_only_briefly_is_not_blamed(wait, culprit):
    holders = ("web",) * 3 + tuple("abcd")
    storm = {"db": Use(0.5, wait, holders), "web": Use(wait / 2)}
    assert all_verdicts([storm] * 12) == {("cpu-starved", "db", culprit)}


def test_two_equal_vms_are_both_named():
    calm = {"db": Use(0.9), "x": Use(0.01), "y": Use(0.01)}
    storm = {name: Use(0.33, 0.66, tuple(calm.keys() - {name})) for name in calm}
    (finding,) = diagnosed(cpu_host([calm] * 5 + [storm] * 8))[-1].findings
    assert (finding.victims, finding.culprits) == (("db",), ("x", "y"))


def test_two_causes_on_separate_cpus_are_two_findings_with_their_own_durations():
    calm = {"db": Use(0.9), "web": Use(0.9)}
    one = calm | {"web": Use(0.45, 0.55, ("xz",))}
    both = one | {"db": Use(0.2, 0.8, ("cc1",))}
    seconds = [calm] * 3 + [one] * 20 + [both] * 10
    frame = diagnosed(cpu_host(seconds, pins={"db": "0-1", "web": "4"}))[-1]
    assert verdicts(frame) == [("cpu-starved", "db", "cc1"), ("cpu-starved", "web", "xz")]
    assert [row.duration_s for row in frame.findings] == [10, 30]


def test_one_program_that_starves_many_pinned_vms_is_one_finding():
    names = [f"vm-{number}" for number in range(20)]
    seconds = [dict.fromkeys(names, Use(0.4, 0.6, ("make",)))] * 8
    pins = {name: str(cpu) for cpu, name in enumerate(names)}
    (finding,) = diagnosed(cpu_host(seconds, pins=pins))[-1].findings
    assert (set(finding.victims), finding.culprit) == (set(names), "make")


def test_a_little_steal_is_a_finding_only_if_it_is_new_and_has_a_culprit():
    calm, storm = {"db": Use(0.5, 0.01)}, {"db": Use(0.5, 0.12, ("xz",))}
    assert troubles(diagnosed(cpu_host([calm] * 5 + [storm] * 200))) == {
        "db waits for a CPU 12% of the time (usually 1%). xz runs during 100% of that wait."
    }
    assert not all_verdicts([storm] * 20)
    assert not all_verdicts([calm] * 5 + [{"db": Use(0.5, 0.12, tuple("abcdef"))}] * 20)


def test_a_quota_that_is_lowered_step_by_step_does_not_become_the_usual():
    steps = [{"db": Use(pct / 100, 1 - pct / 100, ("xz",), pct)} for pct in range(99, 70, -1)]
    frames = diagnosed(cpu_host([{"db": Use(1)}] * 5 + [s for s in steps for _ in range(20)]))
    assert [(row.kind, row.severity) for row in frames[-1].findings] == [("cpu-quota", "warning")]
    assert not any(row.culprit for frame in frames for row in frame.findings)


def test_a_vm_that_has_always_run_at_its_quota_is_an_info():
    frame = diagnosed(cpu_host([{"batch": Use(0.5, 0.5, (), 50)}] * 10))[-1]
    assert [(row.kind, row.severity) for row in frame.findings] == [("cpu-quota", "info")]


@pytest.mark.parametrize(
    ("held_pcts", "cpu_pct", "culprits"),
    [
        ({"xz": 8, "sshd": 4}, 0, []),
        ({"xz": 12}, 0, ["xz"]),
        ({"xz": 20, "sshd": 10}, 0, ["xz"]),
        ({"xz": 3}, 5, []),
        ({"xz": 3}, 99, ["xz"]),
    ],
)
def test_a_trace_that_saw_little_of_a_wait_needs_more_evidence(held_pcts, cpu_pct, culprits):
    frame = last_frame(*host_samples([{"db": (0, 0)}] * 3))
    (db,) = frame.vms
    frame.cpu_holders = [
        CpuHolderRow((db.key, name), db.name, name, "process", pct, None, "ftrace-sampled")
        for name, pct in held_pcts.items()
    ]
    frame.programs = [SimpleNamespace(name="xz", cpu_pct=cpu_pct)]
    assert blame(frame, [db], 95)[0] == culprits


@pytest.mark.parametrize(
    ("cpu", "cpu_pct", "culprit"), [(0, 90, "xz"), (1, 90, None), (None, 90, None), (0, 50, None)]
)
def test_without_a_trace_a_program_is_blamed_only_on_the_victims_own_cpu(
    host, monkeypatch, cpu, cpu_pct, culprit
):
    stepped = SteppedHost(host, monkeypatch)
    db = stepped.vm("db")
    db.shares[VCPU], db.blocked[VCPU] = (0.1, 0.9), ("R", "0")
    stepped.sources = lambda tick: {
        "programs": Programs({900: Program("xz", tick * cpu_pct * SECOND // 100, cpu)})
    }
    (finding,) = stepped.run(6)[-1].findings
    assert (finding.kind, finding.culprit) == ("cpu-starved", culprit)
    assert ("queued on CPU 0, of which xz takes 90%" in finding.summary) == bool(culprit)
