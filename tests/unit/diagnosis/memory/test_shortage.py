"""Memory trouble on a host of plain files, through the real collectors."""

import itertools
import time

import pytest

from tests.support.memory_host import BOOTED_S, GIB, MIB, MemoryHost
from tests.support.stepped_host import VCPU, found
from vmtop.collectors.memory import holders
from vmtop.collectors.system import hostfs


@pytest.fixture
def hv(host, monkeypatch):
    return MemoryHost(host, monkeypatch)


def finding(hv, seconds=6):
    (row,) = hv.run(seconds)[-1].findings
    return row


def run_short(hv, *victims):
    hv.has(available=GIB, swap=32 * GIB)
    hv.vmstat.rates = {"allocstall_normal": 300, "pgsteal_kswapd": 9000, "pgmajfault": 900}
    hv.pressure.rates = {"some": 300_000}
    for cgroup in victims:
        cgroup.stalls(40)


def test_a_vm_at_memory_high_is_told_how_to_raise_it(hv):
    db = hv.scoped_vm("db").set(high=3 * GIB, current=3 * GIB)
    hv.scoped_vm("web")
    assert found(hv.run(3)) == set()
    db.stalls(60)
    db.events.rates = {"high": 200}
    frame = hv.run(5)[-1]
    (row,) = frame.findings
    assert (row.kind, row.severity, row.victims, row.culprit) == (
        *("memory-stalled", "critical", ("db",), None),
    )
    assert row.summary == (
        "db waits for memory 60% of the time (usually 0%). "
        "It is at its cgroup's memory limit of 3.0G."
    )
    assert row.command == f"systemctl set-property --runtime -- db.scope MemoryHigh={4429 * MIB}"
    assert row.undo == f"systemctl set-property --runtime -- db.scope MemoryHigh={3 * GIB}"
    assert [(r.pressure_pct, r.full_pct) for r in frame.vm_memory] == [(60, 30), (0, 0)]
    assert [(r.vms, r.used_pct, r.high_per_s) for r in frame.memory_limits] == [("db", 100, 200)]


def test_memory_max_is_raised_with_memory_high_so_that_nothing_is_killed(hv):
    db = hv.scoped_vm("db", "/a b").set(high=2 * GIB, max=3 * GIB, current=2 * GIB)
    db.stalls(30)
    row, directory = finding(hv), "/sys/fs/cgroup/a b/db.scope"
    assert row.command == (
        f"echo {4982 * MIB} > '{directory}/memory.max' && "
        f"echo {4429 * MIB} > '{directory}/memory.high'"
    )


@pytest.mark.parametrize(
    ("usual_pct", "pct", "hurts"), [(0, 3, False), (0, 7, True), (9, 10, False), (30, 30, True)]
)
def test_light_pressure_counts_only_if_it_is_new(hv, usual_pct, pct, hurts):
    db = hv.scoped_vm("db").set(max=5 * GIB, current=5 * GIB)
    db.pressure.totals["some"] = usual_pct * 10_000 * BOOTED_S
    db.stalls(pct)
    db.events.rates = {"max": 5000}
    assert found(hv.run(6)) == ({("memory-stalled", "db")} if hurts else set())


def test_a_light_stall_stands_while_it_raises_the_lifetime_mean(hv):
    db = hv.scoped_vm("db")
    db.stalls(8)
    assert finding(hv).kind == "memory-stalled"
    db.pressure.totals["some"] += 3 * 10_000 * BOOTED_S
    (last,) = hv.run(15)[-1:]
    assert last.memory_of(last.vms[0]).usual_pressure_pct > 8 / 4
    assert [row.kind for row in last.findings] == ["memory-stalled"]
    db.stalls(3)
    assert not hv.run(8)[-1].findings


def test_bursts_of_pressure_are_one_finding(hv):
    db, frames = hv.scoped_vm("db").set(high=GIB, current=GIB), hv.run(2)
    for _ in range(3):
        db.stalls(70)
        frames += hv.run(1)
        db.stalls(0)
        frames += hv.run(5)
    (row,) = frames[-1].findings
    assert (row.kind, row.period_s) == ("memory-stalled", 6)


def test_the_stalls_of_another_process_in_its_cgroup_are_not_the_vms(hv):
    hv.scoped_vm("db")
    hv.program(900, "make")
    hv.cgroup("/machine.slice/db.scope", 100, 900).stalls(90)
    frames = hv.run(6)
    assert (found(frames), frames[-1].vm_memory[0].pressure_pct) == (set(), None)


def test_asynchronous_faults_are_found_without_any_pressure(hv):
    db = hv.scoped_vm("db")
    hv.resize(100, 3 * GIB, swap=GIB)
    db.stat.rates = hv.vmstat.rates = {"pgmajfault": 1500}
    frame = hv.run(7)[-1]
    assert frame.vm_memory[0].async_faults_per_s == 1500
    assert frame.findings[0].summary == (
        "db's memory is being swapped, with 1.0G out: 1.5k faults a second wait for a disk. "
        "The host has 32G available, so these pages were evicted earlier."
    )


def test_a_host_without_room_for_a_vms_swapped_pages_is_short_even_between_reclaims(hv):
    db = hv.scoped_vm("db")
    hv.resize(100, GIB, swap=8 * GIB)
    hv.program(900, "indexer", 40 * GIB)
    hv.has(available=4 * GIB)
    db.stat.rates = hv.vmstat.rates = {"pgmajfault": 1500}
    (finding,) = hv.run(7)[-1].findings
    assert finding.summary.endswith("The host is short of memory, and indexer holds 40G.")


def test_a_program_that_grows_is_named_and_not_a_larger_one_that_does_not(hv):
    db, web = hv.scoped_vm("db"), hv.scoped_vm("web")
    hv.program(900, "ceph-osd", 12 * GIB)
    hv.program(901, "leak", 2 * GIB)
    run_short(hv, db, web)
    hv.run(3)
    hv.resize(901, 9 * GIB)
    row = finding(hv, 4)
    assert (row.victims, row.culprit) == (("db", "web"), "leak")
    assert "The host is short of memory, and leak has taken 7.0G." in row.summary
    assert (row.command, row.undo) == ("kill -STOP 901", "kill -CONT 901")


@pytest.mark.parametrize(
    ("size_gib", "age_s", "culprit"), [(30, 4000, "java"), (6, 60, "java"), (6, 4000, None)]
)
def test_who_took_the_memory_before_vmtop_started(hv, size_gib, age_s, culprit):
    run_short(hv, hv.scoped_vm("db"))
    hv.program(900, "java", size_gib * GIB, age_s)
    assert finding(hv).culprit == culprit


def test_a_vm_that_grows_is_the_culprit_although_it_stalls_too(hv):
    db, etl = hv.scoped_vm("db"), hv.scoped_vm("etl")
    hv.run(2)
    hv.resize(200, 20 * GIB)
    run_short(hv, db, etl)
    row = finding(hv)
    assert (row.victims, row.culprit) == (("db",), "etl")


def test_vms_that_have_grown_alike_have_no_culprit(hv):
    cgroups = [hv.scoped_vm(name) for name in ("db", "etl", "web")]
    hv.run(2)
    for pid in (100, 200, 300):
        hv.resize(pid, 20 * GIB)
    run_short(hv, *cgroups)
    assert finding(hv).culprit is None


def test_storage_daemons_that_hold_what_they_always_did_are_not_named(hv):
    run_short(hv, hv.scoped_vm("db"))
    for pid in range(900, 904):
        hv.program(pid, "ceph-osd", 5 * GIB)
    assert finding(hv).culprit is None


def test_a_program_that_starts_between_two_searches_is_found(hv, monkeypatch):
    monkeypatch.setattr(holders, "SEARCH_SHARE", 1e-9)
    monkeypatch.setattr(time, "thread_time", itertools.count(step=1e-4).__next__)
    run_short(hv, hv.scoped_vm("db"))
    assert finding(hv).culprit is None
    hv.program(900, "sort", 9 * GIB, age_s=0)
    assert finding(hv).culprit == "sort"


def test_a_limit_is_the_cause_while_it_has_no_room_for_what_is_in_swap(hv):
    db = hv.scoped_vm("db").set(high=3 * GIB, current=2 * GIB)
    hv.resize(100, 2 * GIB, swap=2 * GIB)
    db.stat.rates = hv.vmstat.rates = {"pgmajfault": 1500}
    assert "MemoryHigh=" in finding(hv, 7).command


@pytest.mark.parametrize(("grown_mib", "culprit"), [(300, "leak"), (20, None)])
def test_the_largest_program_is_named_if_it_still_grows(hv, grown_mib, culprit):
    run_short(hv, hv.scoped_vm("db"))
    hv.program(900, "leak", 12 * GIB)
    hv.run(3)
    hv.resize(900, 12 * GIB + grown_mib * MIB)
    assert finding(hv).culprit == culprit


def test_being_swapped_out_is_no_finding_if_the_vms_own_pressure_is_none(hv):
    hv.scoped_vm("db")
    hv.host.write("sys/fs/cgroup/machine.slice/db.scope/memory.stat", "")
    run_short(hv)
    frames = []
    for swapped in range(0, 600 * MIB, 100 * MIB):
        hv.resize(100, 4 * GIB - swapped, swap=swapped)
        frames += hv.run(1)
    assert (found(frames), frames[-1].vms[0].swapped_bytes_per_s) == (set(), 100 * MIB)


def test_a_program_with_locked_memory_is_not_paused_in_vain(hv):
    run_short(hv, hv.scoped_vm("db"))
    hv.program(900, "java")
    hv.resize(900, 30 * GIB, VmLck=31 * GIB)
    assert finding(hv).command == "kill 900"


def test_reserved_huge_pages_are_neither_room_nor_taken(hv):
    run_short(hv, hv.scoped_vm("db"))
    hv.has(available=100 * MIB, Hugetlb=56 * GIB, Shmem=GIB)
    hv.program(900, "ovs-vswitchd")
    hv.resize(900, 200 * MIB, HugetlbPages=32 * GIB)
    hv.program(901, "rsync", 2 * GIB, age_s=60)
    row = finding(hv)
    assert row.culprit == "rsync"
    assert "56G of that is reserved as huge pages" in row.facts
    assert "Files in tmpfs and shared memory hold 1.0G" in row.facts


def test_a_host_that_is_mostly_huge_pages_is_not_always_short(hv):
    hv.scoped_vm("db").stalls(30)
    hv.has(available=3 * GIB, Hugetlb=56 * GIB)
    assert finding(hv).summary.endswith("The host has 3.0G available.")


def test_compaction_on_a_full_host_is_a_shortage(hv):
    run_short(hv, hv.scoped_vm("db"))
    hv.vmstat.rates["compact_stall"] = 300
    assert finding(hv).summary.endswith("The host is short of memory.")


def test_a_host_that_only_turns_its_page_cache_over_is_not_short(hv):
    hv.scoped_vm("db").stalls(30)
    hv.program(900, "java", 20 * GIB)
    hv.vmstat.rates = {"pgsteal_kswapd": 9000}
    row = finding(hv)
    assert (row.culprit, row.command) == (None, "numastat -m")
    assert "although 32G is available" in row.summary


@pytest.mark.parametrize(("age_s", "culprit"), [(60, "java"), (4000, None)])
def test_a_host_that_swaps_with_memory_available_blames_only_growth(hv, age_s, culprit):
    hv.scoped_vm("db").stalls(30)
    hv.program(900, "java", 20 * GIB, age_s)
    hv.vmstat.rates = {"pgsteal_kswapd": 9000, "pswpout": 2000}
    row = finding(hv)
    assert row.culprit == culprit
    assert "although 32G is available" in row.summary


def test_a_roomy_limit_that_is_full_of_page_cache_does_not_hide_a_short_host(hv):
    db = hv.scoped_vm("db").set(max=6 * GIB, current=6 * GIB)
    db.events.rates = {"max": 50}
    run_short(hv, db)
    assert finding(hv).summary.endswith("The host is short of memory.")


def test_only_those_under_a_shared_limit_can_be_its_culprit(hv):
    db = hv.scoped_vm("db", "/tenant.slice")
    hv.cgroup("/tenant.slice").set(max=8 * GIB, current=8 * GIB).events.rates = {"max": 90}
    hv.program(900, "outside", 20 * GIB, age_s=10)
    hv.program(901, "inside", 4 * GIB, age_s=10)
    hv.cgroup("/tenant.slice/job.scope", 901)
    db.stalls(30)
    row = finding(hv)
    assert row.summary.endswith("It shares a memory limit of 8.0G, and inside has taken 4.0G.")
    assert row.command.startswith("systemctl set-property --runtime -- tenant.slice MemoryMax=")


def test_compaction_is_told_from_a_shortage(hv):
    hv.host.write("sys/kernel/mm/transparent_hugepage/defrag", "always defer [madvise] never\n")
    hv.scoped_vm("db").stalls(25)
    hv.vmstat.rates = {"compact_stall": 80, "allocstall_normal": 20}
    row = finding(hv)
    assert "fragmented" in row.summary
    assert row.undo == "echo madvise > /sys/kernel/mm/transparent_hugepage/defrag"


@pytest.mark.parametrize(
    ("compactions", "hits", "hurts"), [(20, 0, True), (2, 0, False), (20, 5000, False)]
)
def test_light_pressure_that_compaction_explains_need_not_be_new(hv, compactions, hits, hurts):
    db = hv.scoped_vm("db").set(max=5 * GIB, current=4 * GIB)
    db.pressure.totals["some"] = 9 * 10_000 * BOOTED_S
    db.stalls(9)
    db.events.rates, hv.vmstat.rates = {"max": hits}, {"compact_stall": compactions}
    assert ["fragmented" in row.summary for row in hv.run(6)[-1].findings] == [True] * hurts


def test_a_host_in_reclaim_whose_vms_do_not_wait_is_quiet(hv):
    hv.scoped_vm("db")
    hv.program(900, "java", 40 * GIB)
    run_short(hv)
    frames = hv.run(6)
    assert (found(frames), frames[-1].memory_holders) == (set(), [])
    assert frames[-1].host_memory[0].direct_reclaims_per_s == 300


def test_a_limit_of_cgroup_version_1(hv):
    vm, directory = hv.vm("db"), "sys/fs/cgroup/memory/vms"
    hv.host.write("proc/100/cgroup", "4:memory:/vms\n")
    for name, size in (("limit", GIB), ("usage", GIB), ("memsw.limit", 2 * GIB)):
        hv.host.write(f"{directory}/memory.{name}_in_bytes", f"{size}\n")
    vm.blocked[VCPU] = "D", "mem_cgroup_oom_synchronize"
    assert finding(hv).undo == (
        f"echo {GIB} > /{directory}/memory.limit_in_bytes && "
        f"echo {2 * GIB} > /{directory}/memory.memsw.limit_in_bytes"
    )


def opened_files(hv, monkeypatch, seconds):
    paths, real = [], hostfs.open_file
    monkeypatch.setattr(hostfs, "open_file", lambda path: paths.append(path) or real(path))
    hv.run(seconds)
    return paths


def test_a_calm_host_with_many_vms_reads_no_cgroup_until_one_stalls(hv, monkeypatch):
    cgroups = [hv.scoped_vm(f"vm-{number}") for number in range(10)]
    hv.run(2)
    assert [path for path in opened_files(hv, monkeypatch, 2) if "cgroup" in path] == []
    cgroups[7].stalls(50)
    hv.pressure.rates = {"some": 4000}
    assert finding(hv, 4).victims == ("vm-7",)


def test_the_search_reads_no_file_that_takes_the_mmap_lock(hv, monkeypatch):
    db = hv.scoped_vm("db")
    hv.program(900, "java", 40 * GIB)
    hv.run(2)
    run_short(hv, db)
    names = {p.rpartition("/")[2] for p in opened_files(hv, monkeypatch, 3) if "/900/" in p}
    assert {"stat", "status"} <= names <= {"stat", "status", "cgroup", "io", "comm"}
