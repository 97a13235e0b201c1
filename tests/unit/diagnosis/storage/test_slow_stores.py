"""A slow VM disk is a finding on any store, and its cause is named where there is evidence."""

import random

import pytest

from tests.support.loads import Work, diagnosed, host_samples, troubles, verdicts

STORES = ["sda", "ceph"]


def run(seconds, store="sda", **options):
    return diagnosed(host_samples(seconds, store, **options))


def test_a_vm_on_a_slow_ceph_pool_is_a_victim_without_any_baseline():
    (finding,) = run([{"db": (40, 800)}] * 5, "ceph")[-1].findings
    assert (finding.kind, finding.severity, finding.victim) == ("disk-slow", "critical", "db")
    assert finding.summary == "db waits 800ms per write. ceph is slow."
    assert "Ruled out: " in finding.evidence
    assert "Unknown: the server's own state" in finding.evidence
    assert finding.command == "ceph health detail"


@pytest.mark.parametrize("store", STORES)
def test_a_fast_store_that_becomes_ten_times_slower_matters(store):
    frames = run([{"db": (400, 0.08)}] * 10 + [{"db": (400, 0.8)}] * 8, store)
    assert not troubles(frames[:10])
    assert verdicts(frames[-1]) == [("disk-slow", "db", None)]
    assert "800us per write (usually 80us)" in frames[-1].findings[0].summary


@pytest.mark.parametrize("store", STORES)
def test_a_vm_that_was_slow_before_vmtop_started_is_compared_with_its_lifetime(store):
    frames = run([{"db": (50, 12)}] * 8, store, past={"db": (50, 1)})
    assert "(usually 1.0ms)" in frames[-1].findings[0].summary
    assert not troubles(run([{"db": (50, 12)}] * 8, store, past={"db": (50, 11)}))


def test_a_vm_without_a_baseline_is_compared_with_its_peers():
    second = {"db": (19, 30), "web": (19, 1), "mail": (19, 1.5)}
    (finding,) = run([second] * 8, "ceph", past=second)[-1].findings
    assert finding.summary.startswith("db waits 30ms per write (its peers 1.5ms).")


def test_a_store_is_not_called_slow_while_its_other_vms_are_quick():
    calm = {"db": (19, 1), "web": (19, 1)}
    (finding,) = run([calm] * 6 + [calm | {"db": (19, 30)}] * 8, "ceph")[-1].findings
    assert finding.summary.endswith("(usually 1.0ms). Other VMs on ceph wait only 1.0ms.")


@pytest.mark.parametrize("store", STORES)
def test_the_smaller_of_two_new_loads_is_no_victim(store):
    calm = {"db": (50, 1), "etl": (0, 0), "backup": (0, 0)}
    storm = {"db": (20, 30), "etl": (170, 40, 32768), "backup": (300, 35, 65536)}
    (finding,) = run([calm] * 8 + [storm] * 5, store)[-1].findings
    assert (finding.victims, finding.culprits) == (("db",), ("backup", "etl"))


@pytest.mark.parametrize("store", STORES)
def test_a_neighbour_is_found_from_the_shares_at_65_percent_busy(store):
    calm, storm = {"db": (50, 1), "backup": (0, 0)}, {"db": (50, 8), "backup": (500, 9, 65536)}
    frames = run([calm] * 8 + [storm] * 7, store, busy=lambda s: 0.65 if s is storm else 0.05)
    assert verdicts(frames[-1]) == [("disk-neighbour", "db", "backup")]


@pytest.mark.parametrize("store", STORES)
def test_two_equal_hogs_are_both_named(store):
    calm = {"db": (50, 1), "etl": (0, 0), "backup": (0, 0)}
    storm = {"db": (30, 30), "etl": (420, 35), "backup": (400, 35)}
    (finding,) = run([calm] * 8 + [storm] * 5, store)[-1].findings
    assert (finding.victims, finding.culprits) == (("db",), ("backup", "etl"))
    assert "backup and etl send 96% of its" in finding.summary


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("watched_s", [8, 0])
def test_a_busy_bystander_is_not_blamed_when_the_store_itself_slows(store, watched_s):
    calm, slow = {"db": (20, 1), "etl": (400, 1)}, {"db": (20, 30), "etl": (380, 30)}
    (finding,) = run([calm] * watched_s + [slow] * 8, store, past=calm)[-1].findings
    assert (finding.culprit, set(finding.victims)) == (None, {"db", "etl"})
    assert finding.is_trouble


@pytest.mark.parametrize("store", STORES)
def test_a_new_load_is_blamed_rather_than_a_larger_old_one(store):
    calm = {"db": (20, 1), "etl": (500, 1), "backup": (0, 0)}
    storm = {"db": (20, 25), "etl": (480, 25), "backup": (400, 25)}
    (finding,) = run([calm] * 8 + [storm] * 5, store)[-1].findings
    assert (finding.culprits, set(finding.victims)) == (("backup",), {"db", "etl"})


def test_one_cause_with_twenty_victims_is_one_finding_and_two_causes_are_two():
    stores = {f"vm-{n}": "ceph" for n in range(20)} | {"db": "sda"}
    calm, slow = dict.fromkeys(stores, (20, 1)), dict.fromkeys(stores, (6, 150))
    found = run([calm] * 6 + [slow] * 5, stores)[-1].findings
    assert sorted(len(row.victims) for row in found) == [1, 20]
    assert "vm-19" in max(found, key=lambda row: len(row.victims)).all_victims


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize(
    "own_load", [Work(4000, 16), Work(200, 4, 1 << 20), Work(400, 300, 1 << 20), Work(2, 9)]
)
def test_a_vm_that_changes_its_own_load_is_not_in_trouble(store, own_load):
    assert not troubles(run([{"etl": (100, 0.5)}] * 8 + [{"etl": own_load}] * 15, store))


def test_a_vm_that_fills_its_own_disk_is_worth_an_info():
    (finding,) = run([{"etl": (100, 5)}] * 8 + [{"etl": (800, 40)}] * 5)[-1].findings
    assert (finding.kind, finding.severity) == ("disk-saturated", "info")


@pytest.mark.parametrize("seed", range(4))
def test_noise_is_no_finding(seed):
    chance = random.Random(seed)

    def work(usual_ms):
        spike = 5 if chance.random() < 0.02 else 1
        return chance.randint(0, 120), usual_ms * spike * chance.lognormvariate(0, 0.4)

    seconds = [{"db": work(0.4), "web": work(1), "mail": work(3)} for _ in range(300)]
    assert not troubles(run(seconds, STORES[seed % 2]))


def test_a_batch_vm_at_its_limit_is_an_info_and_a_lowered_limit_is_trouble():
    def severity(before, now):
        seconds = [{"etl": before}] * 8 + [{"etl": now}] * 5
        (finding,) = run(seconds, "ceph", limits={"etl": 100})[-1].findings
        assert finding.kind == "disk-throttled"
        return finding.severity

    assert severity((100, 9.9), (100, 9.9)) == "info"
    assert severity((20, 0.5), (100, 9.9)) == "info"
    assert severity((400, 0.5), (100, 9.9)) == "warning"
    assert severity((150, 0.5), (100, 4)) == "warning"  # It also thinks between its requests.


def test_a_throttled_vm_stays_a_finding_somewhat_below_its_limit():
    seconds = [{"etl": (400, 0.5)}] * 6 + [{"etl": (98, 10)}] * 4 + [{"etl": (60, 16)}] * 20
    frames = run(seconds, "ceph", limits={"etl": 100})
    assert all(verdicts(frame) == [("disk-throttled", "etl", None)] for frame in frames[9:])


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("frozen_s", [1, 2])
def test_a_vm_that_catches_up_after_a_freeze_is_not_blamed_for_it(store, frozen_s):
    calm, frozen = {"db": (200, 1), "web": (20, 1)}, {"db": (0, 0), "web": (0, 0)}
    thawed = {"db": (200 * (1 + frozen_s), 40), "web": (20, 60)}
    frames = run([calm] * 10 + ([frozen] * frozen_s + [thawed] + [calm] * 3) * 6, store)
    assert frames[-1].findings[0].period_s == frozen_s + 4
    assert not any(row.culprit for frame in frames for row in frame.findings)


@pytest.mark.parametrize("store", STORES)
def test_a_latency_that_always_varies_widely_must_rise_further(store):
    chance = random.Random(1)

    def seconds(count, ms):
        for _ in range(count):
            yield {"db": (chance.randint(5, 150), ms * chance.lognormvariate(0, 0.6))}

    frames = run([*seconds(600, 3), *seconds(10, 60)], store)
    assert not troubles(frames[:600])
    assert troubles(frames[-1:])


@pytest.mark.parametrize("store", STORES)
def test_no_queue_of_its_own_excuses_800_ms(store):
    (finding,) = run([{"db": (400, 800)}] * 6, store)[-1].findings
    assert finding.severity == "critical"


@pytest.mark.parametrize("store", STORES)
def test_a_neighbour_is_found_without_any_baseline(store):
    storm = {"db": (20, 25), "backup": (400, 25, 65536)}
    frames = run([storm] * 30, store, busy=lambda _: 0.65)
    assert verdicts(frames[-1]) == [("disk-neighbour", "db", "backup")]


def test_a_device_that_slows_under_its_usual_load_is_not_called_saturated():
    (finding,) = run([{"db": (100, 1)}] * 9 + [{"db": (11, 90)}] * 5, "sda")[-1].findings
    assert finding.summary.endswith("sda is slow.")
