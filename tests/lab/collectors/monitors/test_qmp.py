"""vmtop shares QMP sockets, and outlasts those that do not answer."""

import os
import signal
import socket
from pathlib import Path

import pytest

from tests.support import guests
from tests.support.core import wait_for
from tests.support.needs import need
from tests.support.watch import Watch, reads


def reader(lab, name, *arguments, **options):
    return guests.disk_guest(lab, name, guests.boot_disk(lab, "read", hz=40), *arguments, **options)


def clients(path):
    lines = Path("/proc/net/unix").read_text(errors="replace").splitlines()
    return sum(line.endswith(f" {path}") for line in lines) - 1


def connect(lab, path):
    client = lab.enter_context(socket.socket(socket.AF_UNIX))
    client.settimeout(30)
    client.connect(str(path))
    assert b"QMP" in client.recv(4096)
    return client


def stale_beside_a_sound_vm(watch):
    watch.until(lambda frame: frame.vm("sick")["monitor_status"] == "stale")
    frame = watch.until(reads("well"))
    assert (frame.source("qmp")["status"], frame.vm("sick")["ios_per_s"]) == ("stale", None)
    return frame


def test_a_stopped_qemu_is_stale_and_is_left_alone(lab):
    sick, _ = reader(lab, "sick"), reader(lab, "well")
    sick.process.send_signal(signal.SIGSTOP)
    watch = Watch(lab)
    frame = stale_beside_a_sound_vm(watch)
    assert (frame.vm("sick")["state"], clients(sick.socket)) == ("stopped", 0)
    assert frame.source("qmp")["detail"] == "sick: QEMU is stopped"
    sick.process.send_signal(signal.SIGCONT)
    watch.until(reads("sick"))


def test_a_busy_socket_is_stale_and_its_backlog_stays_empty(lab):
    sick, _ = reader(lab, "sick"), reader(lab, "well")
    owner = connect(lab, sick.socket)
    watch = Watch(lab)
    frame = stale_beside_a_sound_vm(watch)
    assert "another client holds the socket" in frame.source("qmp")["detail"]
    assert frame.vm("sick")["cpu_pct"] > 0
    assert clients(sick.socket) == 1
    owner.close()
    watch.until(reads("sick"))


def test_a_hung_main_loop_costs_at_most_one_backlog_slot(lab):
    fifo = lab.path(".fifo")
    os.mkfifo(fifo)
    control = lab.path(".qmp")
    sick, _ = reader(lab, "sick", "-monitor", f"unix:{control},server,nowait"), reader(lab, "well")
    with socket.socket(socket.AF_UNIX) as human:  # Opening a FIFO blocks until it has a reader.
        human.connect(str(control))
        human.sendall(f'pmemsave 0 1 "{fifo}"\n'.encode())
        watch = Watch(lab)
        stale_beside_a_sound_vm(watch)
        for _ in range(12):
            watch.next()
        assert clients(sick.socket) <= 1
        fifo.read_bytes()
    watch.until(reads("sick"))


def test_the_owner_and_a_second_vmtop_are_never_locked_out(lab):
    guest = reader(lab, "db")
    watches = [Watch(lab, interval_s=0.2) for _ in range(2)]
    for watch in watches * 5:
        watch.until(reads("db"))
        assert guest.qmp("query-status")["running"]


def test_a_qemu_that_waits_for_its_first_client_is_not_started(lab):
    need("kvm")  # Its vCPUs tell that a QEMU has started.
    path = lab.path(".qmp")
    guest = guests.rom_guest(
        lab, "waiting", "idle", "-qmp", f"unix:{path},server", qmp=False, wait=False
    )
    wait_for(path.exists, "the socket")
    watch = Watch(lab)
    watch.until(lambda frame: "may still wait" in frame.source("qmp")["detail"])
    watch.fresh()
    assert not guest.marker.exists() or not guest.marker.read_bytes()
    connect(lab, path).close()
    watch.until(lambda frame: frame.vm("waiting")["monitor_status"] == "ok")


@pytest.mark.parametrize("option", ["-qmp", "-qmp-pretty"])
def test_a_relative_path_in_a_deep_directory(lab, option):
    deep = lab.directory / ("d" * 120)
    deep.mkdir()
    reader(lab, "db", option, "unix:q.sock,server,nowait", qmp=False, prefix=("env", "-C", deep))
    Watch(lab).until(reads("db"))


def test_a_socket_that_is_not_on_the_command_line_can_be_named(lab):
    path, config = lab.path(".qmp"), lab.path(".conf")
    config.write_text(
        f'[chardev "m"]\nbackend = "socket"\npath = "{path}"\nserver = "on"\nwait = "off"\n'
        '[mon "m"]\nchardev = "m"\nmode = "control"\n'
    )
    reader(lab, "db", "-readconfig", config, qmp=False)
    Watch(lab).until(lambda frame: frame.source("qmp")["detail"] == "db: no QMP socket")
    frame = Watch(lab, "--qmp", path, "--qmp", lab.directory / "typo").until(reads("db"))
    assert frame.source("qmp")["detail"] == f"no VM listens on {lab.directory}/typo"


def test_a_path_that_another_qemu_has_taken_is_not_mistaken(lab):
    first = guests.rom_guest(lab, "first")
    reader(lab, "second", "-qmp", f"unix:{first.socket},server,nowait", qmp=False)
    frame = Watch(lab).until(
        lambda f: f.vm("first")["monitor_status"] == "missing" and reads("second")(f)
    )
    assert frame.vm("first")["ios_per_s"] is None
