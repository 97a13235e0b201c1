import asyncio
import contextlib
import json
import socket

import pytest

from vmtop.collectors.monitors.qmp import client

GREETING = b'{"QMP": {"capabilities": []}}\r\n'


@pytest.fixture
def peer(lab):
    @contextlib.asynccontextmanager
    async def serve(answer, greeting=GREETING):
        """`answer` gives the bytes to send in reply to a query with a given id."""
        heard = []

        async def talk(reader, writer):
            writer.write(greeting)
            with contextlib.suppress(ConnectionError):
                async for line in reader:
                    heard.append(command := json.loads(line))
                    first = len(heard) == 1
                    writer.write(reply(command["id"], {}) if first else answer(command["id"]))
            writer.close()

        path = str(lab.path(".qmp"))
        async with await asyncio.start_unix_server(talk, path):
            endpoint = socket.socket(socket.AF_UNIX)
            endpoint.setblocking(False)
            endpoint.connect(path)
            with client.Session(endpoint) as session:
                session.heard = heard
                yield session

    return serve


def reply(ticket, value, **options):
    return json.dumps({"return": value, "id": ticket}, **options).encode() + b"\r\n"


async def ask(session):
    await session.greet()
    return await session.query("query-status", str)


async def test_late_replies_and_events_are_passed_over(peer):
    noise = reply("another client's", "wrong") + b'{"event": "STOP"}\r\n'
    async with peer(lambda ticket: noise + reply(ticket, "right"), noise + GREETING) as session:
        assert await ask(session) == "right"


async def test_a_reply_may_exceed_asyncios_line_limit(peer):
    async with peer(lambda ticket: reply(ticket, "x" * 1_000_000)) as session:
        assert len(await ask(session)) == 1_000_000


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (lambda _: b"x" * (client.MAX_REPLY_BYTES + 100_000), "over 8 MiB"),
        (lambda _: b'{"event": "X"}\n' * (client.MAX_EVENTS + 1), "events and no reply"),
        (lambda _: b'{"id":' + b"[" * 100_000 + b"\n", "nested too deeply"),
        (lambda ticket: reply(ticket, [[]] * client.MAX_VALUES), "values"),
        (lambda _: b"\xff\n", "does not speak QMP"),
        (lambda ticket: reply(ticket, 5), "odd reply"),
    ],
)
async def test_nonsense_is_refused_with_its_cause(peer, answer, words):
    async with peer(answer) as session:
        with pytest.raises(client.ProtocolError, match=words):
            await ask(session)


async def test_nothing_is_sent_to_a_human_monitor(peer):
    async with peer(None, b"QEMU 7.2 monitor - type 'help'\r\n(qemu) ") as session:
        with pytest.raises(client.ProtocolError):
            await ask(session)
        assert session.heard == []
