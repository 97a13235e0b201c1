"""The collectors of Open vSwitch, against daemons that repeat a real one's replies."""

import contextlib
import json
import random
import socket

import msgspec
import pytest

from tests.support import saved_hosts
from tests.support.fuzz.mutate import mutate_text, mutate_tree
from vmtop.collectors.base import Unavailable
from vmtop.collectors.net import ovs_rpc, ovsdb, vswitchd
from vmtop.collectors.system.hostfs import HostFs
from vmtop.sample.net import Ovsdb, Vxlan


def saved_replies():
    return json.loads((saved_hosts.FIXTURES / "open-vswitch-replies.json").read_text())


class Daemon:
    """Runs only in `read`, between two readings of its collector."""

    def __init__(self, root, stack, name, collector):
        self.replies, self.asked, self.clients, self._stack = saved_replies(), [], [], stack
        (directory := root / "run/openvswitch").mkdir(parents=True)
        self.listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        with contextlib.chdir(directory):
            self.listener.bind(name)
        self.listener.listen()
        self.listener.setblocking(False)
        self.collector = collector(HostFs(str(root)))
        stack.callback(self.collector.close)

    def accept(self):
        with contextlib.suppress(BlockingIOError):
            while True:
                self.clients.append(self._stack.enter_context(self.listener.accept()[0]))

    def send(self, message):
        self.clients[-1].sendall(json.dumps(message).encode())

    def attempt(self):
        try:
            return self.collector.read()
        except Unavailable as error:
            return error

    def read(self):
        """The reading after every request has been answered."""
        while True:
            result = self.attempt()
            self.accept()
            try:
                request = json.loads(self.clients[-1].recv(1 << 16, socket.MSG_DONTWAIT) or "0")
            except BlockingIOError:
                return result
            if not request:
                return result
            method = request["method"]
            self.asked.append(
                method if method == "monitor" else " ".join([method, *request["params"]])
            )
            reply = self.replies.get(self.asked[-1])
            self.send({"id": request["id"], "result": reply, "error": None if reply else "no"})


@pytest.fixture
def start(tmp_path, monkeypatch):
    for module in (ovs_rpc, ovsdb, vswitchd):
        monkeypatch.setattr(module, "WAIT_S", 0)
    with contextlib.ExitStack() as stack:
        yield lambda *arguments: Daemon(tmp_path, stack, *arguments)


@pytest.fixture
def database(start):
    return start("db.sock", ovsdb.OvsdbCollector)


@pytest.fixture
def switch(start):
    return start("ovs-vswitchd.7.ctl", vswitchd.VswitchdCollector)


def test_the_topology_is_read_once_and_holds_no_key(database):
    found = database.read().data
    assert found.ports["vx0"].interfaces["vx0"].tunnel == Vxlan(43, "10.9.0.3", None, 4789)
    bond = found.ports["uplink"]
    assert (bond.bridge, bond.trunks, list(bond.interfaces)) == (
        "br-ex",
        (42, 50),
        ["eth1", "eth2"],
    )
    assert "hunter2" in str(database.replies)
    assert "hunter2" not in str(found)
    assert database.read().data is found
    assert database.asked == ["monitor", "echo"]


def test_an_update_may_arrive_in_pieces(database):
    database.read()
    ports = database.replies["monitor"]["Port"]
    uuid, row = next((u, r["new"]) for u, r in ports.items() if r["new"]["name"] == "vnet0")
    change = {"Port": {uuid: {"old": {"tag": 42}, "new": row | {"name": "é}", "tag": 7}}}}
    update = {"id": None, "method": "update", "params": [None, change]}
    for byte in json.dumps(update, ensure_ascii=False).encode():
        assert "vnet0" in database.attempt().data.ports
        database.clients[0].send(bytes([byte]))
    assert database.attempt().data.ports["é}"].tag == 7


def test_macs_bonds_and_flows(switch):
    found = switch.read().data
    assert found.normal == {"br-ex": True, "br-int": True}
    assert [m.vlan for m in found.macs.values() if m.static] == [43]
    bond = found.bonds["uplink"]
    assert (bond.active, [slave.up for slave in bond.slaves.values()]) == ("eth2", [False, True])
    asked = len(switch.asked)
    assert switch.read().data is found
    assert len(switch.asked) == asked


def test_many_flows_are_not_dumped(switch):
    switch.replies["memory/show"] = "handlers:2 ports:9 rules:150000"
    assert switch.read().data.normal == {"br-ex": None, "br-int": None}
    assert not any("dump-flows" in command for command in switch.asked)


def test_a_mac_keeps_its_key_when_it_moves(switch, monkeypatch):
    monkeypatch.setattr(vswitchd, "EVERY_S", 0)
    monkeypatch.setattr(vswitchd, "CHARS_PER_S", float("inf"))
    for port in ("3", "LOCAL"):
        table = f" port  VLAN  MAC  Age\n{port} 0 02:00:00:00:00:01 1\n"
        switch.replies = {"ofproto/list": "br-int\n", "fdb/show br-int": table}
        ((key, entry),) = switch.read().data.macs.items()
    assert (key, entry.moves, entry.last_ofport, entry.ofport) == (0, 1, 3, 0xFFFE)


def test_a_silent_daemon_loses_its_macs_but_not_what_its_flows_were(switch, monkeypatch):
    monkeypatch.setattr(vswitchd, "EVERY_S", 0)
    monkeypatch.setattr(vswitchd, "CHARS_PER_S", float("inf"))
    switch.replies["bridge/dump-flows br-int"] = "duration=4s, in_port=1,actions=output:4\n"
    switch.read()
    monkeypatch.setattr(ovs_rpc, "SILENT_AFTER_S", -1)
    result = switch.attempt()
    assert (result.status, result.data.macs, result.data.bonds) == ("stale", None, {})
    assert result.data.normal == {"br-ex": True, "br-int": False}


def test_a_bond_before_version_2_15_has_slaves():
    text = saved_replies()["bond/show"]
    assert vswitchd.parse_bonds(text.replace("member", "slave")) == vswitchd.parse_bonds(text)


@pytest.mark.parametrize("which", ["database", "switch"])
def test_a_stopped_daemon_gets_one_connection_and_one_request(request, monkeypatch, which):
    monkeypatch.setattr(ovs_rpc, "SILENT_AFTER_S", -1)
    daemon = request.getfixturevalue(which)
    assert {daemon.attempt().status for _ in range(100)} == {"stale"}
    assert daemon.read().status == "ok"
    assert len(daemon.clients) == 1


@pytest.mark.parametrize("junk", [b"HTTP/1.1 400", b'{"method": 5}', b'{"a":' + b"[" * 9000 + b"}"])
def test_an_invalid_message_is_an_error_until_the_next_connection(database, junk):
    database.read()
    database.clients[0].sendall(junk)
    assert database.attempt().status == "error"
    assert database.read().status == "ok"


def test_a_daemon_that_has_exited_is_missing_if_its_datapath_remains(database, tmp_path):
    database.read()
    (tmp_path / "sys/class/net/ovs-system").mkdir(parents=True)
    database.listener.close()
    database.clients[0].close()
    assert [database.attempt().status for _ in range(2)] == ["stale", "missing"]


def test_a_link_out_of_the_root_is_not_followed(tmp_path):
    (tmp_path / "outside/openvswitch").mkdir(parents=True)
    (tmp_path / "root/var").mkdir(parents=True)
    (tmp_path / "root/var/run").symlink_to(tmp_path / "outside")
    assert list(ovs_rpc.run_dirs(HostFs(str(tmp_path / "root")))) == []


def test_damaged_replies_cost_only_their_rows():
    rng = random.Random(1)
    for _ in range(300):
        replies, database = saved_replies(), ovsdb.Database()
        mutate_tree(replies["monitor"], rng)
        with contextlib.suppress(msgspec.ValidationError):
            database.apply(replies["monitor"])
        topology = database.topology()
        assert msgspec.msgpack.decode(msgspec.msgpack.encode(topology), type=Ovsdb) == topology
        macs, bonds = (
            mutate_text(replies[command].encode(), rng).decode(errors="replace")
            for command in ("fdb/show br-int", "bond/show")
        )
        assert msgspec.msgpack.encode([vswitchd.parse_macs("b", macs), vswitchd.parse_bonds(bonds)])
