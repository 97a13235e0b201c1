"""Fuzz targets for input from the host, QEMU and trace files. Results must encode as a sample."""

import asyncio
import contextlib
import io
import json
import os
import socket
import struct

import msgspec
import pytest
from pyroute2.netlink import rtnl

from tests.support import kernel_log
from tests.support.fake_host import FakeHost
from tests.support.fuzz.mutate import VALUES, mutate_bytes, mutate_text, mutate_tree
from tests.support.samples import last_frame, received, sample, stream_of
from vmtop.cli.main import main
from vmtop.collectors.base import Unavailable
from vmtop.collectors.monitors import poll
from vmtop.collectors.monitors.qmp import client
from vmtop.collectors.monitors.qmp.queries import QmpQueries
from vmtop.collectors.net import fdb, fdb_parser, netlink, raw_netlink, routes
from vmtop.collectors.net.counters import NetdevCollector
from vmtop.collectors.sample_writer import sendable
from vmtop.collectors.storage.diskstats import DiskstatsCollector
from vmtop.collectors.tracing.ftrace import lines
from vmtop.collectors.vms.stat import parse_stat
from vmtop.sample.vms import Processes, Vms
from vmtop.sample.wire.tree import Flattener

COMMAND_LINES = [
    b"qemu-system-x86_64 -name guest=db,debug-threads=on -m size=4G,slots=2 -smp 2,maxcpus=8,cores=2"
    b" -machine q35,accel=kvm -uuid 1-2 -drive file=/a.img,if=virtio,index=1,cache=none,iops=50"
    b" -netdev tap,id=n,fds=20:21 -device virtio-net,netdev=n,mac=52:54:00:00:00:01 -vnc :1,websocket=5700"
    b" -chardev socket,id=m,path=/q,server=on,wait=off -mon chardev=m,mode=control -spice port=5901",
    b'kvm -id 100 -name web -m 512 -blockdev {"driver":"file","filename":"/a","node-name":"f"}'
    b' -blockdev {"driver":"qcow2","file":"f","node-name":"d","cache":{"direct":true}}'
    b' -device {"driver":"virtio-blk-pci","drive":"d","id":"v","num-queues":4,"iothread":"io"}'
    b" -object throttle-group,id=g,x-bps-total=1000 -virtfs local,path=/s,mount_tag=t -hda nbd://u:p@h/x",
    b'kvm -m 1G -object memory-backend-ram,id=m,size=1G -device pc-dimm,memdev=m -blockdev {"driver":'
    b'"throttle","node-name":"t","throttle-group":"g","file":{"driver":"rbd","pool":"p","image":"i",'
    b'"server":[{"host":"::1","port":"3300"}]}} -device scsi-hd,drive=t,bus=s.0 -pflash /vars.fd'
    b" -drive file=rbd:p/n/i@s:mon_host=[\\:\\:1]\\:6789;b -drive file=iscsi://u%p@[::1]:3260/t%3Ax/1"
    b' -cdrom https://h:8/a%ff?b -drive index=1,file=json:{"file.driver":"nbd",,"file.path":"/s"}'
    b" -drive file=nbd+unix:///x?socket=/s%00 -drive driver=pbs,repository=u@h:8:d,snapshot=s",
    b"cloud-hypervisor --cpus boot=2,max=4 --memory size=1G --disk path=/a,direct=on,num_queues=2"
    b" --net tap=t0,mac=52:54:00:00:00:02 --api-socket /run/ch.sock",
]
DISKSTATS = (
    b"   8  0 sda 10 1 80 5 20 2 160 9 0 12 14 0 0 0 0 3 1\n   8  1 sda1 9 1 72 4 2 2 16 9 0 1 14\n"
)
NETDEV = b"Inter-|\n face |\n  eth0: 1 2 0 0 0 0 0 0 3 4 0 0 0 0 0 0\n"
TRACE = b"""\
       CPU 0/KVM-11    [001] d..1.  5.000001: kvm_exit: vcpu 0 reason HLT rip 0x1 info1 0x0
       CPU 0/KVM-11    [001] d..1.  5.000011: kvm_entry: vcpu 0, rip 0x1
       CPU 0/KVM-11    [001] .....  5.000012: kvm_pio: pio_write at 0x80 size 1 count 1 val 0x0
             fio-20    [000] .....  5.000020: block_rq_issue: 8,0 R 4096 () 64 + 8 [fio]
          <idle>-0     [000] ..s1.  5.000420: block_rq_complete: 8,0 R () 64 + 8 [0]
             fio-20    [000] d..2.  5.000500: sched_wakeup: comm=a pid=11 prio=120 target_cpu=001
CPU:1 [LOST 7 EVENTS]
12@5.000600:virtio_blk_handle_read vdev 0x1 req 0x2 sector 8 nsectors 1
2026-01-01T00:00:05.000700Z virtio_blk_rw_complete vdev 0x1 req 0x2 ret 0
"""
_COUNTERS = "rd_operations rd_bytes rd_total_time_ns wr_operations wr_bytes wr_total_time_ns"
_STATS = dict.fromkeys([*_COUNTERS.split(), "flush_operations", "flush_total_time_ns"], 7)
_DISK = {"device": "d", "qdev": "/machine/v/virtio-backend", "node-name": "n", "stats": _STATS}
_DISK |= {"parent": {"node-name": "c"}, "backing": {"node-name": "c"}}
_IMAGE = {"filename": "/a", "format": "qcow2", "virtual-size": 9, "snapshots": [{"name": "s"}]}
_CACHE = {"writeback": True, "direct": True, "no-flush": False}
_OPTIONS = 'json:{"throttle-group": "g", "file": {"driver": "rbd", "server.0.port": "1"}}'
_FILTER = _IMAGE | {"filename": _OPTIONS, "format": "throttle"}
_CHAIN = _FILTER | {"backing-image": _IMAGE | {"backing-image": _IMAGE | {"filename": _OPTIONS}}}
_MEDIUM = {"image": _CHAIN, "cache": _CACHE, "ro": False, "iops": 5}
_RAM = {"total": 9, "remaining": 4, "transferred": 5, "dirty-sync-count": 2, "dirty-pages-rate": 3}
_PEER = {"host": "::1", "service": "5901", "family": "ipv6"}
REPLIES = {
    "qmp_capabilities": {},
    "query-status": {"status": "running"},
    "query-blockstats": [_DISK],
    "query-block": [_DISK | {"inserted": _MEDIUM, "io-status": "ok"}],
    "query-named-block-nodes": [{"node-name": "c", "cache": _CACHE, "ro": False}],
    "query-block-jobs": [{"type": "mirror", "device": "d", "len": 9, "offset": 1, "speed": 0}],
    "query-migrate": {"status": "active", "total-time": 1, "ram": _RAM},
    "query-balloon": {"actual": 1},
    "query-vnc-servers": [{"server": [_PEER], "clients": [_PEER]}],
    "query-spice": {"channels": [{"host": "::1", "connection-id": 1}]},
    "query-cpus-fast": [{"cpu-index": 0, "thread-id": 12}],
    "query-iothreads": [{"thread-id": 11}],
}


def _assert_encodes(data):
    assert msgspec.convert(msgspec.msgpack.decode(msgspec.msgpack.encode(data)), type(data)) == data


def _guests(host):
    with pytest.MonkeyPatch.context() as monkeypatch:
        tick = host.finder(monkeypatch)
        tick()
        return tick.guests


def command_lines(rng, directory):
    """A VM is found whatever its arguments are."""
    host = FakeHost(directory)
    host.qemu(10, "db")
    host.write("proc/10/cmdline", mutate_text(rng.choice(COMMAND_LINES), rng).replace(b" ", b"\0"))
    (guest,) = _guests(host).all
    _assert_encodes(guest.vm)


def proc_files(rng, directory):
    """A malformed line or process does not affect the others."""
    host = FakeHost(directory)
    host.qemu(10, "odd")
    host.qemu(20, "sound")
    for name in ("stat", "status", "task/12/stat", "task/12/schedstat"):
        spoiled = mutate_text((path := directory / "proc/10" / name).read_bytes(), rng)
        path.write_bytes(spoiled if rng.random() < 0.4 else path.read_bytes())
    host.write("proc/diskstats", mutate_text(DISKSTATS, rng) + b"\n8 16 sdb" + b" 1" * 11)
    host.write("proc/net/dev", NETDEV + mutate_text(NETDEV[16:], rng).replace(b"eth0", b"eth1"))
    guests = _guests(host)
    assert guests.threads[guests.all[-1].key].process.vcpus
    disks, traffic = DiskstatsCollector(host.fs).read(), NetdevCollector(host.fs, guests).read()
    assert "sdb" in disks.data.devices
    assert "eth0" in traffic.data.namespaces[""]
    vms = Vms({g.key: g.vm for g in guests.all})
    threads = {g.key: guests.threads[g.key].process for g in guests.all}
    threads = Processes({key: process for key, process in threads.items() if process})
    made = sample(1, vms=vms, threads=threads, diskstats=disks.data, netdev=traffic.data)
    (arrived,) = received(stream_of([sendable(Flattener()(made))]))
    for name, reading in arrived.sources.items():
        assert reading == made.sources[name] or "nonsense" in reading.detail
    comm = mutate_text(b"a) R 1 (b", rng)[:15]
    assert parse_stat(b"1 (%s) S" % comm + b" 1" * 49).comm == comm


def trace_lines(rng, directory):
    text = mutate_text(TRACE, rng)
    for events in (lines.kvm_events, lines.block_events, lines.sched_events):
        assert len(list(events(text))) <= text.count(b"\n") + 1
    (directory / "trace").write_bytes(text)
    output = io.TextIOWrapper(io.BytesIO(), "utf-8")
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(io.StringIO()):
        form = rng.choice(["text", "json", "timeline", "chrome"])
        assert main(["trace", str(directory / "trace"), "--format", form]) in (0, 1)
    assert b"\x1b" not in output.buffer.getvalue()


def kernel_messages(rng, directory):
    log = kernel_log.FakeLog(host := FakeHost(directory))
    texts = (kernel_log.OLD_OOM, kernel_log.NEW_OOM, *(each[2] for each in kernel_log.MESSAGES))
    log.add("\n".join(rng.sample(texts, 8)))
    host.write("dev/kmsg", mutate_text((directory / "dev/kmsg").read_bytes(), rng))
    each = sample(1, kmsg=log.collector.read().data)
    (decoded,) = received(stream_of([Flattener()(each)]))
    assert len(last_frame(decoded).kernel_log) == len(each.sources["kmsg"].data.entries)


def _message(kind, head, attributes):
    body = head + b"".join(
        (struct.pack("=HH", 4 + len(value), number) + value).ljust(7 + len(value) & ~3, b"\0")
        for number, value in attributes.items()
    )
    header = raw_netlink.HEADER
    return header.pack(header.size + len(body), kind, 0, 0, 0) + body


def netlink_messages(rng, _):
    """Parsing terminates, and a malformed message raises only a decoding error."""
    address, number = bytes([10, 0, 0, 2]), struct.pack("=I", 7)
    hops = struct.pack("=HBBiHH", 16, 0, 0, 2, 8, 5) + address
    kind, parse, head, attributes = rng.choice(
        [
            (rtnl.RTM_NEWADDR, routes.parse_address, b"\2\30\0\0", {1: address, 2: address}),
            (rtnl.RTM_NEWROUTE, routes.parse_route, b"\2\30\0\0\0\0\0\1", {1: address, 6: number, 9: hops}),
            (rtnl.RTM_NEWNEIGH, routes.parse_neighbour, b"\2\0\0\0" + number, {1: address, 2: bytes(6)}),
        ]
    )  # fmt: skip
    # pyroute2 trusts the kernel's framing, so only the values are mutated.
    assert parse(*netlink.decode([_message(kind, head + bytes(4), attributes)]))
    values = {n: value if value is hops else rng.randbytes(len(value)) for n, value in attributes.items()}  # fmt: skip
    for each in netlink.decode([_message(kind, head + rng.randbytes(4), values)]):
        if (found := parse(each)) and parse is not routes.parse_neighbour:
            _assert_encodes(found)

    rows = fdb_parser.RowParser()
    attributes = {2: bytes(6), 1: address, 3: bytes(16), 7: number}
    message = _message(rtnl.RTM_NEWNEIGH, b"\7\0\0\0" + number * 2, attributes)
    assert rows.parse(message)
    with contextlib.suppress(ValueError, struct.error):
        for each in raw_netlink.split(mutate_bytes(message * 2, rng)):
            found = rows.parse(each.data)
            assert found == fdb_parser.parse_entry(each.data)
            if found:
                _assert_encodes(found)
                assert fdb.identity(found)


async def _answer(peer, rng):
    loop, replies = asyncio.get_running_loop(), json.loads(json.dumps(REPLIES))
    mutate_tree(replies, rng, VALUES | {int: [*VALUES[int], 2**64, 10**400, 1.5]})
    await loop.sock_sendall(peer, b'{"QMP": {}}\n')
    unfinished = b""
    while data := await loop.sock_recv(peer, 4096):
        *commands, unfinished = (unfinished + data).split(b"\n")
        for command in map(json.loads, commands):
            known = command["execute"] in replies
            body = {"return": replies[command["execute"]]} if known else {"error": {"desc": "no"}}
            text = json.dumps(body | {"id": command["id"]}).encode()
            if spoils := rng.random() < 0.03:
                text = mutate_text(text, rng)
            await loop.sock_sendall(peer, text + b"\n")
            if spoils:
                peer.shutdown(socket.SHUT_WR)
                return


def qmp(rng, directory):
    host = FakeHost(directory)
    host.qemu(10, "db", *map(os.fsdecode, COMMAND_LINES[0].split()[3:]))
    guests = _guests(host)
    (guest,) = guests.all

    async def queries():
        ours, theirs = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        answering = asyncio.create_task(_answer(theirs, rng))
        with theirs, client.Session(ours) as session:
            with contextlib.suppress(client.ProtocolError, client.Refused, Unavailable):
                _assert_encodes(
                    poll.checked(
                        await QmpQueries(guests, blocking_queries=rng.random() < 0.5).run(
                            session, guest, True
                        )
                    ).monitor
                )
            answering.cancel()
            await asyncio.wait([answering])
        assert client.Session._held_bytes == 0

    asyncio.run(queries())
