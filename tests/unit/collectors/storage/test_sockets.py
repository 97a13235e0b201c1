import contextlib
import os
import random
import socket
import struct
import time
from unittest import mock

import pytest

from vmtop.collectors.base import Unavailable
from vmtop.collectors.storage.sockets import collector, tcp_tables
from vmtop.collectors.storage.sockets.peers import PeerTotals
from vmtop.collectors.storage.sockets.tcp_tables import TcpInfo, TcpSocket
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms.fds import read_fds
from vmtop.collectors.vms.guest import Guests
from vmtop.sample.vms import Drive, Remote, Server, Vm

HEAD = "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid\n"


def line(inode, local, port, state=1, queued=0, timeouts=0):
    address = f"{struct.unpack('=I', socket.inet_aton('10.0.0.2'))[0]:08X}"
    return (
        f"   0: 0100007F:{local:04X} {address}:{port:04X} {state:02X} {queued:08X}:00000000"
        f" 00:00000000 {timeouts:08X}     0        0 {inode} 1 0000000000000000 20 4 30 10 -1\n"
    )


def reader(root, directory, remote):
    guest = mock.Mock(key="a", label="a", directory=str(directory), fds=read_fds(directory))
    guest.vm, guests = Vm(1, "a", drives={"vda": Drive(remote=remote)}), Guests()
    guests.all = (guest,)
    return collector.SocketsCollector(HostFs(str(root)), guests).read


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(collector, "MAX_PAUSE_S", 0)
    monkeypatch.setattr(collector, "SEARCH_S", 60)


@pytest.fixture
def connect():
    with contextlib.ExitStack() as stack:

        def connect(address="127.0.0.1"):
            with socket.create_server((address, 0)) as server:
                client = stack.enter_context(socket.create_connection(server.getsockname()))
                return client, stack.enter_context(server.accept()[0])

        yield connect


def test_the_dump_and_proc_agree_with_the_socket_itself(connect):
    client, server = connect()
    client.sendall(b"x" * 1000)
    server.sendall(server.recv(300, socket.MSG_WAITALL))
    client.recv(300, socket.MSG_WAITALL)
    inode = os.fstat(client.fileno()).st_ino
    dumped = tcp_tables.dump(None)[inode]
    assert (tcp_tables.format_address(dumped.address), dumped.port) == client.getpeername()
    assert (dumped.info.acked_bytes, dumped.info.received_bytes) == (1001, 300)  # With the SYN.
    own = client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 72)
    assert dumped.info.rtt_us == struct.unpack_from("=I", own, 68)[0] > 0
    assert tcp_tables.read_proc("/proc/self")[inode] == dumped._replace(info=None)


def test_a_server_that_takes_a_request_and_is_silent_is_waited_for(connect):
    client, server = connect()
    read = reader("/", "/proc/self", Remote("nbd", (Server(*client.getpeername()),)))
    inode = os.fstat(client.fileno()).st_ino
    while not tcp_tables.dump(None)[inode].info.last_received_ms:  # Until the next jiffy.
        pass
    client.sendall(b"request")
    deadline_s = time.monotonic() + 30
    while not (waits := read().data.waits) and time.monotonic() < deadline_s:
        time.sleep(0.1)
    assert [wait.state for wait in waits["a"].values()] == ["no reply"]
    server.sendall(b"reply")
    client.recv(5)
    (peer,) = (found := read().data).peers.values()
    assert (found.waits, peer.connections, peer.address) == ({}, 1, "127.0.0.1")


def made_up_vm(root, inodes, lines):
    directory = root / "proc/7"
    (directory / "net").mkdir(parents=True, exist_ok=True)
    (directory / "fd").mkdir(exist_ok=True)
    for inode in inodes:
        (directory / f"fd/{inode}").symlink_to(f"socket:[{inode}]")
    if lines is not None:
        (directory / "net/tcp").write_text(HEAD + "".join(lines))
    return directory


def test_under_another_root_only_storage_connections_come_from_proc(tmp_path):
    lines = [
        line(11, 40000, 3300),
        line(12, 40001, 6800, queued=4096, timeouts=3),
        line(13, 5900, 0, state=10),
        line(14, 5900, 6801),  # A VNC client that happens to have an OSD's port.
        line(15, 40002, 49152),  # A migration.
        line(99, 40003, 6802),  # Another process.
        "   9: garbage\n",
    ]
    read = reader(tmp_path, made_up_vm(tmp_path, range(11, 16), lines), Remote("rbd"))
    result = read()
    found = {(p.address, p.port, p.send_queue_bytes, p.rtt_us) for p in result.data.peers.values()}
    assert found == {("10.0.0.2", 3300, 0, None), ("10.0.0.2", 6800, 4096, None)}
    assert result.status == "partial"
    made_up_vm(tmp_path, [16], [*lines, line(16, 40004, 6808)])  # Discovery has not seen it yet.
    assert sorted(peer.port for peer in read().data.peers.values()) == [3300, 6800, 6808]


@pytest.mark.parametrize(("remote", "status"), [(None, "unused"), (Remote("rbd"), "missing")])
def test_it_says_why_it_has_nothing(tmp_path, remote, status):
    with pytest.raises(Unavailable) as raised:
        reader(tmp_path, made_up_vm(tmp_path, [11], None), remote)()
    assert raised.value.status == status


def test_a_damaged_table_costs_only_its_lines(tmp_path):
    rng = random.Random(1)
    for _ in range(300):
        damaged = list(line(12, 40001, 6800))
        for _ in range(rng.randint(1, 4)):
            damaged[rng.randrange(len(damaged))] = rng.choice(["", "F" * 9, " ", ":", "9" * 5000])
        directory = made_up_vm(tmp_path, [], ["".join(damaged), "\n", line(11, 40000, 3300)])
        found = tcp_tables.read_proc(str(directory))
        assert found[11].port == 3300
        assert all(tcp_tables.format_address(each.address) for each in found.values())


def tcp(sent=0, received=0, ack=0, retransmits=0, received_bytes=1):
    info = TcpInfo(0, sent, received, ack, 100, retransmits, 0, received_bytes)
    return TcpSocket(1, 40000, bytes(4), 6800, 0, 0, info)


@pytest.mark.parametrize(
    ("connection", "waited_ms"),
    [
        (tcp(sent=9000, received=8990, ack=8990), None),
        (tcp(sent=9000, received=9000, ack=9000), None),
        (tcp(sent=9000, received=9000, ack=100), None),  # Idle, with TCP keepalives.
        (tcp(sent=9000, received=9000, ack=8960), 9000),
        (tcp(sent=2000, received=60_000, ack=1960), 2000),
    ],
)
def test_an_idle_connection_does_not_wait(connection, waited_ms):
    waits = PeerTotals().update({"a": ("", {1: connection})}, 10**6).waits
    assert (waits["a"][1].waited_ms if waits else None) == waited_ms


def test_pings_do_not_restart_a_wait():
    totals = PeerTotals()
    totals.update({"a": ("", {1: tcp(sent=3000, received=4000)})}, 10_000)
    found = totals.update({"a": ("", {1: tcp(sent=100, received=9000)})}, 15_000)
    assert found.waits["a"][1].waited_ms == 8000


def test_a_new_connection_that_gets_no_greeting_continues_the_wait():
    totals = PeerTotals()
    totals.update({"a": ("", {1: tcp(sent=3000, received=4000)})}, 10_000)
    found = totals.update({"a": ("", {2: tcp(100, 100, 100, received_bytes=0)})}, 11_000)
    assert found.waits["a"][1].waited_ms == 4000
    assert not totals.update({"a": ("", {2: tcp(50, 50, 50)})}, 12_000).waits


def test_a_peers_totals_outlast_its_connections():
    totals, steps = PeerTotals(), [{1: 50, 2: 7}, {1: 53, 2: 8}, {2: 9, 3: 1000}]
    found = [
        totals.update({"a": ("", {i: tcp(retransmits=n) for i, n in step.items()})}, 0)
        for step in steps
    ]
    assert [each.peers[1].retransmits for each in found] == [0, 4, 5]


def test_a_vm_that_has_just_started_is_not_yet_said_to_have_no_connection():
    totals = PeerTotals()
    assert [totals.update({"a": ("", {})}, ms).vms for ms in (0, 1000, 2000)] == [{}, {}, {"a": ()}]
