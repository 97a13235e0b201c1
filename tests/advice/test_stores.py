"""Runs the commands that findings print for systemd, BFQ, md and LVM, in a nested host."""

import contextlib
import time

import pytest

from benchmarks.blind import draws, hosts
from benchmarks.blind.hosts.nested import START_S, NestedHost
from tests.support.core import Lab, wait_for
from tests.support.hypervisor.host import spare_disk

SLOW = spare_disk("slow")
FLOOD = (
    f"fio --name=scan --filename={SLOW} --direct=1 --thread --ioengine=libaio --iodepth=16 "
    "--rw=randread --bs=16k --time_based --runtime=900"
)
# Of a healthy guest's best speed. An emulated one varies by a quarter, and a limit leaves the
# culprit a quarter of the disk.
RECOVERED = 0.5


@pytest.fixture(scope="module")
def host():
    with Lab() as lab:
        yield NestedHost(lab)


@pytest.fixture(scope="module")
def watch(host):
    options = {"tracing": True, "interval_s": 2, "timeout_s": 30}
    with host.hypervisor.watch("findings", "--no-bpf", "--trace-budget", "100", **options) as watch:
        yield watch


@contextlib.contextmanager
def guest(host, name, path, prefix=""):
    worker = host.tenant(draws.Work(name, False, 8, 0), path, "STRIDE=8", prefix=prefix)
    try:
        wait_for(worker.rounds, name, START_S)
        yield worker
    finally:
        host.sh(f"pid=$(cat /run/{name}.pid); kill $pid; tail --pid $pid -f /dev/null")


def speed(worker):
    """Rounds a second, over the next 25."""
    began_s, first = time.monotonic(), worker.rounds()
    wait_for(lambda: worker.rounds() >= first + 25, "the guest's work")
    return (worker.rounds() - first) / (time.monotonic() - began_s)


def finding(watch, kind, text):
    def found(frame):
        print([(row["kind"], row["summary"], row["command"]) for row in frame["findings"]])
        return [row for row in frame.rows("findings", kind=kind) if text in row["command"]]

    return found(watch.until(found))[0]


def assert_relieves(host, watch, worker, disturb, kind, text):
    """The command must contain `text`. Its undo must bring the trouble back."""

    def is_well():
        print(f"Speed: {(share := speed(worker) / healthy):.0%}")
        return share > RECOVERED

    watch.fresh()
    healthy = max(speed(worker) for _ in range(3))
    host.sh(disturb)
    watch.fresh()
    row = finding(watch, kind, text)
    assert row["victim"] == worker.name
    assert not is_well()
    host.sh(row["command"])
    wait_for(is_well, "the victim to recover", 20)
    host.sh(row["undo"])
    wait_for(lambda: not is_well(), "the trouble to return", 20)


@pytest.mark.parametrize(
    ("case", "text"), [("full-thin-pool", "--extents"), ("filling-thin-metadata", "--poolmetadata")]
)
def test_a_full_thin_pool_is_extended(lab, case, text):
    def writes_per_s(frame):
        """QEMU counts only those that succeed."""
        return frame.row("vm_disks", vm=draw.subject.name, name="vda")["writes_per_s"]

    draw = draws.draw(0, hosts.CASES, case)._replace(strength=1, bystanders=())
    host = draw.case.stage(lab, draw)
    with host.hypervisor.watch("findings", "vm_disks", interval_s=2, timeout_s=60) as watch:
        watch.fresh()
        host.turn(1)
        row = finding(watch, "disk-full", text)
        watch.until(lambda frame: writes_per_s(frame) == 0)
        host.sh(row["command"])
        watch.until(lambda f: writes_per_s(f) > 5 and not f.rows("findings", kind="disk-full"))


def test_a_service_that_floods_a_disk_gets_a_limit(host, watch):
    with guest(host, "db", SLOW) as db, contextlib.ExitStack() as stack:
        stack.callback(host.sh, "systemctl stop scan")
        start = f"systemd-run -q --unit scan {FLOOD}"
        assert_relieves(host, watch, db, start, "disk-neighbour", "-- scan.service ")


def test_a_limit_that_systemd_has_set_is_raised(host, watch):
    with guest(host, "wiki", spare_disk("b"), "systemd-run -q --scope --unit wiki") as wiki:
        limit = f"systemctl set-property --runtime wiki.scope 'IOReadIOPSMax={spare_disk('b')} 5'"
        assert_relieves(host, watch, wiki, limit, "disk-throttled", "wiki.scope 'IOReadIOPSMax")


@pytest.mark.parametrize(("depth", "text"), [(1, "ionice"), (32, "kill -STOP")])
def test_a_program_in_the_vms_own_cgroup_under_bfq(host, watch, depth, text):
    disk = f"cd /sys/block/$(basename $(realpath {SLOW}))"
    host.sh(f"""
        {disk}; modprobe bfq; echo bfq >queue/scheduler; echo 0 >queue/iosched/low_latency
        echo {depth} >device/queue_depth
    """)
    with guest(host, f"mail{depth}", SLOW) as mail, contextlib.ExitStack() as stack:
        stack.callback(host.sh, f"kill -9 $(cat /run/fio.pid); {disk}; echo none >queue/scheduler")
        start = f"{FLOOD} &>/dev/null & echo $! >/run/fio.pid"
        assert_relieves(host, watch, mail, start, "disk-neighbour", text)


def test_an_array_is_checked_more_slowly(host, watch):
    host.sh(f"""
        echo 200000 >/proc/sys/dev/raid/speed_limit_min
        mdadm -q --create /dev/md7 --run --assume-clean --bitmap none --level 1 --raid-devices 2 \\
            {SLOW} --write-mostly {spare_disk("c")}
    """)
    with contextlib.ExitStack() as stack:
        stack.callback(host.sh, "udevadm settle; mdadm -q --stop /dev/md7")
        shop = stack.enter_context(guest(host, "shop", "/dev/md7"))
        start = "echo check >/sys/block/md7/md/sync_action"
        assert_relieves(host, watch, shop, start, "disk-neighbour", "md7/md/sync_speed_max")
