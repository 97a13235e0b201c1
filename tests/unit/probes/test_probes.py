"""`vmtop probe`."""

import contextlib
import json
import socket
import subprocess
import threading
import time

import pytest

from tests.support.core import VMTOP, vmtop

DELAY_S = 0.02


def probed(*arguments):
    done = vmtop("probe", *arguments, "--format", "json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("order", ["sequential", "interleaved", "random"])
def test_each_way_to_write_is_timed(tmp_path, order):
    rows = probed("disk", tmp_path, "-n", "3", "--order", order, "--append", "--seconds", "600")
    counts = {row["method"]: row["count"] for row in rows["methods"]}
    assert counts == dict.fromkeys(("fsync", "fdatasync", "o_sync", "o_dsync", "none"), 3)
    assert list(tmp_path.iterdir()) == []


def slow_relay(lab, port):
    server = lab.enter_context(socket.create_server(("127.0.0.1", 0)))

    def relay():
        near, far = server.accept()[0], socket.create_connection(("127.0.0.1", port))
        with near, far, contextlib.suppress(OSError):
            while byte := near.recv(1):
                time.sleep(DELAY_S)
                far.sendall(byte)
                near.sendall(far.recv(1))

    threading.Thread(target=relay, daemon=True).start()
    return server.getsockname()[1]


def test_the_net_probe_sees_an_injected_delay(lab):
    listener = lab.spawn(*VMTOP, "probe", "net", "127.0.0.1:0", "--listen", stderr=subprocess.PIPE)
    port = int(listener.stderr.readline().split(b";")[0].rsplit(b":")[-1])
    direct = probed("net", f"127.0.0.1:{port}", "-n", "500")
    delayed = probed("net", f"127.0.0.1:{slow_relay(lab, port)}", "-n", "20")
    assert direct["min_us"] < DELAY_S * 1e6 <= delayed["min_us"] < 2 * DELAY_S * 1e6
    assert sum(sum(row["counts"]) for row in direct["histogram"]) == direct["count"] == 500


def test_a_probe_that_cannot_run_says_why(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = vmtop("probe", "net", f"127.0.0.1:{closed.getsockname()[1]}")
    assert (done.returncode, "refused; is `vmtop probe net" in done.stderr) == (1, True)
    done = vmtop("probe", "disk", tmp_path / "none")
    assert done.stderr == f"vmtop: cannot write in {tmp_path}/none: No such file or directory\n"
