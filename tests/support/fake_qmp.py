"""A fake QEMU whose monitor misbehaves, until the file MODE says `well`.

Run as `qemu-system-x86_64 fake_qmp.py MODE -qmp unix:PATH,server,nowait`, through a link to Python.
"""

import contextlib
import itertools
import json
import socket
import sys
from pathlib import Path

WELL = {"query-status": {"status": "running"}, "query-migrate": {}, "query-balloon": {}}
MISBEHAVIOUR = {
    "garbage": [b"\x1b[2J\xff garbage\n"],
    "half": [b'{"return": {"sta'],
    "endless": itertools.repeat(b"x" * 65536),
    "flood": itertools.repeat(b'{"event": "STOP"}\n' * 1000),
    "nested": [b'{"id":' + b"[" * 100_000 + b"\n"],
    "swollen": [b'{"id": [' + b"[]," * 2_000_000 + b"0]}\n"],
}


def serve(client, mode):
    client.sendall(b'{"QMP": {}}\n')
    for data in MISBEHAVIOUR.get(mode, ()):
        client.sendall(data)
    for command in map(json.loads, client.makefile()):
        if mode not in MISBEHAVIOUR:
            replies = WELL | ({"query-balloon": {"actual": 2**70}} if mode == "huge" else {})
            reply = {"return": replies.get(command["execute"], []), "id": command["id"]}
            client.sendall(json.dumps(reply).encode() + b"\n")


if __name__ == "__main__":
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(sys.argv[sys.argv.index("-qmp") + 1].removeprefix("unix:").split(",")[0])
    listener.listen()
    while True:
        with listener.accept()[0] as client, contextlib.suppress(ConnectionError):
            serve(client, Path(sys.argv[1]).read_text())
