import pytest
from msgspec.structs import replace

from tests.support.samples import SECOND, last_frame, probed_host, process, sample
from tests.support.stores import production_host
from vmtop.export import prometheus
from vmtop.export.running_sums import RunningSums
from vmtop.sample.core import STALE
from vmtop.sample.net import Conntrack, ConntrackCounters, Qdisc, Qdiscs, Softnet, SoftnetCounters
from vmtop.sample.vms import Processes, ThreadTimes, Vm, Vms


def series(*samples, sums=None):
    (exposition := prometheus.Exposition(sums)).add_frame(last_frame(*samples))
    found = (each for metric in exposition.metrics() for each in metric.samples)
    return {(each.name.removeprefix("vmtop_"), *each.labels.values()): each.value for each in found}


def test_counters_are_raw_and_buckets_exact():
    found = series(probed_host(9), probed_host(10))
    assert found["vm_cpu_seconds_total", "db-1"] == 9
    assert found["vm_disk_requests_total", "db-1", "vda", "read"] == 1000
    assert found["vm_network_bytes_total", "db-1", "tap0", "transmit"] == 90_000
    ends = ("0.001024", "0.004096", "0.065536", "0.262144", "+Inf")
    assert [found["disk_latency_seconds_bucket", "sda", "bpf", le] for le in ends] == [
        0,
        1980,
        1980,
        2000,
        2000,
    ]


def test_a_source_that_hangs_has_no_series():
    old, new = probed_host(1), probed_host(9)
    hung = replace(old.sources["threads"], status=STALE)
    found = series(probed_host(8), replace(new, sources=new.sources | {"threads": hung}))
    assert ("vm_cpu_seconds_total", "db-1") not in found
    assert found["source_ok", "threads"] == 0
    assert ("findings", "critical") not in series(sample(1))


def test_labels_are_bounded_and_what_is_left_out_is_counted(monkeypatch):
    monkeypatch.setattr(prometheus, "MAX_VMS", 3)
    names = ["x" * 5000 + end for end in "abcde"]
    found = series(probed_host(1, names), probed_host(2, names))
    assert (sum(key[0] == "vm_vcpus" for key in found), found["left_out",]) == (3, 2)
    assert max(len(label) for key in found for label in key) <= prometheus.MAX_LABEL


def test_stores_have_their_health_sums_and_users():
    found = series(production_host(1), production_host(2))
    assert found["store_health", "vms", "rbd", "degraded"] == 1
    assert found["store_requests_per_second", "vms", "rbd"] == 952
    assert found["store_member_works", "vms", "osd", "10.0.0.3:6804"] == 0
    assert found["vm_disk_store", "wiki", "vda", "sda"] == 1
    assert found["store_unmeasured_disks", "sda", "disk"] == 1
    assert ("store_requests_per_second", "sda", "disk") not in found


def test_qdiscs_conntrack_and_softnet_have_raw_counters():
    def host(tick):
        more = sample(
            tick,
            qdiscs=Qdiscs({10: Qdisc("tbf", 1, 7, 2, 3000), 2: Qdisc("mq", 1, 9)}, {}),
            conntrack=Conntrack(5, 64, dict.fromkeys((0, 1), ConntrackCounters(3, 2, 1))),
            softnet=Softnet({0: SoftnetCounters(4, 6)}),
        )
        return replace(more, sources=probed_host(tick).sources | more.sources)

    found = series(host(1), host(2))
    assert found["vm_network_qdisc_drops_total", "db-1", "tap0", "root", "tbf"] == 7
    assert found["vm_network_qdisc_backlog_bytes", "db-1", "tap0"] == 3000
    assert found["link_qdisc_drops_total", "eth0", "root", "mq"] == 9
    assert (found["conntrack_drops_total",], found["softnet_squeezes_total",]) == (6, 6)


def test_a_vms_counters_keep_the_time_of_threads_that_go_away():
    def scrape(tick, *tids):
        vcpus, vhosts = (
            {n: ThreadTimes(n, tick * SECOND, tick * SECOND) for n in tids if n % 2 == odd}
            for odd in (0, 1)
        )
        threads = Processes({"db": process(tick, vcpus=vcpus, kernel_vhosts=vhosts)})
        found = series(sample(tick, vms=Vms({"db": Vm(1, "db")}), threads=threads), sums=sums)
        return [found.get((f"vm_{n}_seconds_total", "db")) for n in ("cpu", "steal", "vhost_wait")]

    sums = RunningSums()
    assert scrape(10, 2, 3, 4, 5) == pytest.approx([30, 20, 20])
    assert scrape(11, 2, 3) == pytest.approx([32, 21, 21])
    assert scrape(12) == [pytest.approx(33), None, None]
    assert scrape(13, 2, 3) == pytest.approx([36, 23, 23])


def test_a_sum_over_cpus_does_not_fall_when_one_wraps_or_goes_offline():
    def scrape(*drops):
        softnet = Softnet({cpu: SoftnetCounters(count, 0) for cpu, count in enumerate(drops)})
        return series(sample(1, softnet=softnet), sums=sums)["softnet_drops_total",] - 2**32

    sums = RunningSums()
    assert [scrape(2**32 - 1, 101), scrape(5, 101), scrape(6), scrape(6, 102)] == [
        100,
        105,
        106,
        107,
    ]
