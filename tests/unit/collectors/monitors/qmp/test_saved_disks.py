"""Replays what QEMU 10 and libvirt 11 said of their disks in the host tier."""

import asyncio
import json
import socket

import msgspec
import pytest

from tests.support import saved_hosts
from tests.support.fake_host import KVM_FDS, FakeHost
from vmtop.cli.main import main
from vmtop.collectors.monitors.libvirt.description import describe
from vmtop.collectors.monitors.qmp import query_block
from vmtop.collectors.monitors.qmp.client import Session
from vmtop.collectors.monitors.qmp.queries import QmpQueries
from vmtop.collectors.vms.cmdline.config import parse_config
from vmtop.recording.files import FileRecording
from vmtop.recording.reader import Reader
from vmtop.sample.vms import CACHE_FLAGS

GREETING = {"QMP": {"version": {"qemu": {"major": 10, "minor": 0}}}}


def saved(name):
    return json.loads((saved_hosts.FIXTURES / f"{name}.json").read_text())


async def answer(peer, replies, asked):
    reader, writer = await asyncio.open_connection(sock=peer)
    writer.write(json.dumps(GREETING).encode() + b"\n")
    async for line in reader:
        command = json.loads(line)
        asked.add(command["execute"])
        key = [command["execute"], command.get("arguments", {})]
        known = [["qmp_capabilities", {}, {"return": {}}], *replies]
        reply = next((each[2] for each in known if each[:2] == key), {"error": {}})
        writer.write(json.dumps(reply | {"id": command["id"]}).encode() + b"\n")
    writer.close()


@pytest.fixture
def poll(tmp_path, monkeypatch):
    qemu, host = saved("nested-nodes"), FakeHost(tmp_path)
    host.process(10, qemu["argv"], KVM_FDS | dict(enumerate(qemu["files"], 20)))
    for fd, flags in enumerate(qemu["files"].values(), 20):
        host.write(f"proc/10/fdinfo/{fd}", f"pos:\t0\nflags:\t0{flags:o}\n")
    tick = host.finder(monkeypatch)
    guest = tick()["shop"]

    async def run(blocking_queries):
        ours, theirs = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        asked = set()
        answering = asyncio.create_task(answer(theirs, qemu["replies"], asked))
        with Session(ours) as session:
            result = await QmpQueries(tick.guests, blocking_queries).run(session, guest, True)
        await answering
        return result.monitor.drives, asked

    return run


@pytest.mark.parametrize("blocking_queries", [False, True])
async def test_disks_under_throttle_nodes(poll, blocking_queries):
    """Since QEMU started, limits were changed, `none` was moved and `later` was plugged in."""
    drives, asked = await poll(blocking_queries)
    assert drives.keys() == {*CACHE_FLAGS, "overlay", "remote", "later"}
    assert [drives[mode].cache_mode for mode in CACHE_FLAGS] == list(CACHE_FLAGS)
    assert {name: drive.limits for name, drive in drives.items() if drive.limits} == {
        "overlay": {"iops": 5000},
        "later": {"read_iops": 70},
    }
    assert (drives["overlay"].format, drives["unsafe"].backing) == ("qcow2", ())
    assert (drives["remote"].file, drives["remote"].remote.image) == ("nbd://127.0.0.1/vol", "vol")
    assert drives["none"].file != "/srv/none"
    assert bool(asked & {"query-block", "query-named-block-nodes"}) == blocking_queries


async def test_the_mode_in_effect_is_that_of_the_lowest_node(poll):
    drives, _ = await poll(blocking_queries=True)
    assert [drives[mode].effective_cache_mode for mode in CACHE_FLAGS] == list(CACHE_FLAGS)
    assert (drives["later"].file, drives["later"].effective_cache_mode) == ("/srv/later", "unsafe")
    assert (drives["none"].file, drives["overlay"].backing) == ("/srv/moved", ("/srv/base",))


def test_the_command_line_the_xml_and_qmp_agree():
    domain = saved("domain-setup")
    config = parse_config(domain["argv"])
    description = describe(domain["xml"].encode(), [], config.drives)
    files = [description.drives[name].file for name in sorted(description.drives)]
    assert files == [
        "rbd:tenants/ledger",
        "nbd://127.0.0.1/journal",
        "iscsi://127.0.0.1/iqn.2026-01.example:payroll/1",
        "http://127.0.0.1:8000/installer",
        "/srv/pool/volume",
        "/srv/cached",
        "vhost-user:/run/served.sock",
    ]
    shared = ("file", "remote", "format", "cache_mode", "read_only", "aio", "iothread", "limits")
    for configured, described in zip(config.drives, description.drives.values(), strict=True):
        for name in shared:
            assert getattr(configured.drive, name) == getattr(described, name), name
    blocks = msgspec.convert(domain["query-block"], list[query_block.Block])
    reported = {query_block.file_of(block) for block in blocks}
    assert reported == {*files[:-1], *config.flash_files}
    # The guest was paused, and had not yet plugged the 64 MiB that virtio-mem asks for.
    assert (config.memory_bytes, description.memory_bytes) == (448 << 20, 384 << 20)


def test_an_anonymized_recording_hides_servers_pools_and_images(tmp_path):
    argv = [word.replace("127.0.0.1", "vault.example") for word in saved("domain-setup")["argv"]]
    host, plain, hidden = FakeHost(tmp_path / "root"), tmp_path / "a.vmtop", tmp_path / "b.vmtop"
    host.process(10, argv, KVM_FDS)
    assert main(["record", str(plain), "-n", "2", "-d", "0.2", "--root", str(host.root)]) == 0
    assert main(["cut", str(plain), "-o", str(hidden), "--anonymize"]) == 0
    before, after = (
        repr([entry.tree for entry in Reader(FileRecording(str(file))).read()])
        for file in (plain, hidden)
    )
    assert "signature4711" in " ".join(argv)
    assert "signature4711" not in before
    for name in ("vault", "tenants", "ledger", "journal", "payroll", "installer", "served"):
        assert name in before
        assert name not in after
    files = [row["file"] for row in saved_hosts.frames(hidden)[-1]["vm_storage"]]
    assert [file.partition(":")[0] for file in files[:4]] == ["rbd", "nbd", "iscsi", "http"]
