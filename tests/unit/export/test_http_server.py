"""`vmtop serve` on loopback, with many clients and with bad ones."""

import contextlib
import gzip
import http.client
import socket
import subprocess

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.core import TIMEOUT_S, VMTOP, Lab, wait_for
from tests.support.fake_host import FakeHost

NAME = 'a|b"c\\d\nvmtop_forged 1'


class Server:
    def __init__(self, lab):
        self.host = FakeHost(lab.path("-host"))
        self.host.qemu(10, NAME)
        options = ("--root", self.host.root, "-d", "0.2", "--trace-budget", "0")
        process = lab.spawn(
            *VMTOP, "serve", "--listen", "127.0.0.1:0", *options, stderr=subprocess.PIPE
        )
        self.port = int(process.stderr.readline().split(b":")[-1].split(b"/")[0])
        self.process = psutil.Process(process.pid)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), TIMEOUT_S)

    def get(self, target="/metrics", **headers):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as client:
            client.sock = self.connect()
            client.request("GET", target, headers=headers)
            return client.getresponse().read()

    def series(self):
        families = text_string_to_metric_families(self.get().decode())
        samples = (each for family in families for each in family.samples)
        return {(s.name.removeprefix("vmtop_"), *s.labels.values()): s.value for s in samples}

    def until(self, *key):
        return wait_for(lambda: (found := self.series()).get(key) and found, key)


@pytest.fixture(scope="module")
def server():
    with Lab() as lab:
        yield Server(lab)


def test_idle_clients_take_no_threads_and_keep_nobody_out(server):
    with contextlib.ExitStack() as stack:
        for _ in range(300):
            stack.enter_context(server.connect()).sendall(b"GET /metr")
        assert b"vmtop_sample_age_seconds" in server.get()
        assert server.process.num_threads() < 10


def test_a_burst_waits_in_the_backlog_and_is_served(server):
    with contextlib.ExitStack() as stack:
        server.process.suspend()
        stack.callback(server.process.resume)
        clients = [stack.enter_context(socket.socket()) for _ in range(100)]
        for client in clients:
            client.settimeout(0.9)  # Less than TCP waits before it sends a dropped SYN again.
            client.connect(("127.0.0.1", server.port))
            client.settimeout(TIMEOUT_S)
            client.sendall(b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n")
        server.process.resume()
        assert all(b"vmtop_sample_age" in client.makefile("rb").read() for client in clients)


def test_it_negotiates_as_the_prometheus_client_does(server):
    assert b"vmtop_sample_age" in gzip.decompress(server.get(**{"Accept-Encoding": "gzip"}))
    assert server.get("/", Accept="application/openmetrics-text; version=1.0.0").endswith(b"EOF\n")
    with server.connect() as client:
        client.sendall(b"nonsense\r\n\r\n")
        assert client.recv(100).startswith(b"HTTP/1.0 400 ")


def test_the_metrics_follow_the_verdict(lab):
    server = Server(lab)  # Not the shared one, because this test breaks it.
    found = server.until("verdict", "ok")
    assert found["findings", "critical"] == 0
    assert ("forged",) not in found
    (unchecked,) = (key for key in found if key[0] == "vm_unchecked")
    assert NAME.replace("\n", "\\n") in unchecked
    (server.host.root / "proc/diskstats").unlink()
    found = server.until("unknown", "blind")
    assert (found["verdict", "unknown"], ("findings", "critical") in found) == (1, False)
    server.process.children()[0].kill()
    found = server.until("unknown", "no-samples")
    assert {key[0] for key in found} == {"sample_age_seconds", "verdict", "unknown"}
