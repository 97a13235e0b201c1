"""A real device that hangs under a guest whose asynchronous I/O blocks no thread."""

import signal
from pathlib import Path

import pytest

from tests.support import devices, guests
from tests.support.core import wait_for
from tests.support.watch import Watch, reads

OPTIONS = ("--trace-budget", "0", "--no-bpf")


@pytest.mark.parametrize("vmtop_runs_first", [True, False])
def test_a_hang_is_named_with_only_the_guest_that_waits(lab, vmtop_runs_first):
    store = devices.limited_device(lab)
    image = guests.boot_disk(lab, "read", hz=50, onto=store.path)
    guests.disk_guest(lab, "reader", image, drive="cache=none,aio=native,file.locking=off")
    unused = f"file={store.path},format=raw,if=virtio,file.locking=off"
    guests.rom_guest(lab, "bystander", "idle", "-drive", unused)
    if vmtop_runs_first:
        (watch := Watch(lab, *OPTIONS)).until(reads("reader"))
    lab.callback(store.daemon.send_signal, signal.SIGCONT)
    store.daemon.send_signal(signal.SIGSTOP)
    in_flight = Path(f"/sys/block/{store.name}/inflight")
    wait_for(lambda: in_flight.read_text().split()[0] != "0", "a request to be stuck")
    if not vmtop_runs_first:
        watch = Watch(lab, *OPTIONS)
    frame = watch.until(lambda frame: frame.rows("findings", kind="disk-stalled"))
    (finding,) = frame.rows("findings", kind="disk-stalled")
    assert f"{store.name} has 1 in flight" in finding["summary"]
    assert (finding["victim"], frame.vm("bystander")["finding"]) == ("reader", None)
