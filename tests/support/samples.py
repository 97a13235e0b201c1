"""Synthetic samples and recordings, for tests of the model and the screen."""

import io

from msgspec.structs import replace

from vmtop.diagnosis import findings
from vmtop.export.dump import json_writer
from vmtop.fields.tables import TABLES
from vmtop.model.frame import Model
from vmtop.model.history import History
from vmtop.playback.feed import Feed
from vmtop.playback.frame_records import FrameRecords
from vmtop.playback.live import Live
from vmtop.recording.format import FILE_HEAD, Record
from vmtop.sample.core import OK, Reading, Sample
from vmtop.sample.disks import Disk, DiskCounters, DiskLayout, Disks
from vmtop.sample.host import CpuTimes, Host
from vmtop.sample.lines import TraceLine, TraceLines
from vmtop.sample.monitor import DriveCounters, Monitor, Monitors
from vmtop.sample.net import Fdb, FdbEntry, Link, LinkCounters, Links, Traffic, Vxlan
from vmtop.sample.profile import Calls, LockWaits, Profile, Stack
from vmtop.sample.trace import (
    BlockTrace,
    DeviceUse,
    ExitTimes,
    ExitTrace,
    Latencies,
    RequestTimes,
    RunqTrace,
    Share,
    Trace,
    VmExits,
    VmWaits,
    bucket_of,
)
from vmtop.sample.vms import Drive, Image, Nic, Process, Processes, ThreadTimes, Vm, Vms
from vmtop.sample.wire import protocol
from vmtop.sample.wire.tree import Flattener, Inflater

SECOND = 10**9
WALL_S = 1_800_000_000  # 2027-01-15 08:00:00 UTC


def sample(tick, boot_id="boot", **sources):
    """Each keyword names a source, and gives either its data or a whole `Reading`."""
    time_ns = (1000 + tick) * SECOND
    readings = {
        name: data if isinstance(data, Reading) else Reading(tick, time_ns, 1000, OK, data=data)
        for name, data in sources.items()
    }
    return Sample(tick, time_ns, (WALL_S + tick) * SECOND, 1.0, "hv-9", boot_id, "UTC", 0, readings)


def last_frame(*samples):
    model = Model()
    return [model.advance(each) for each in samples][-1]


def counters(**values):
    return DiskCounters(**dict.fromkeys(DiskCounters.__struct_fields__, 0) | values)


def disk(number="8:0", kind="disk", below=(), label=None, **values):
    return Disk(number, counters(**values), DiskLayout(kind, label, below))


def process(run_s=0.0, wait_s=0.0, guest_s=0.0, emulator_s=0.0, **others):
    vcpu = ThreadTimes(2, round(run_s * SECOND), round(wait_s * SECOND), round(guest_s * SECOND))
    fields = {"state": "S", "rss_bytes": 1 << 30, "swap_bytes": 0, "vcpus": {0: vcpu}} | others
    return Process(cpu_ns=round((run_s + emulator_s) * SECOND), **fields)


def drive_counters(reads=0, read_ms=0):
    return DriveCounters(reads, reads * 4096, read_ms * 10**6, 0, 0, 0, 0, 0)


def monitors(tick, **vms):
    return Monitors((1000 + tick) * SECOND, vms)


def busy_host(tick, cpu_s):
    """A host with something in every table. `cpu_s` is each VM's total CPU time, by name."""
    numbered = list(enumerate(cpu_s.items()))
    macs = {name: f"52:54:00:00:{n >> 8:02x}:{n & 255:02x}" for n, (name, _) in numbered}
    drives = {"vda": Drive("/srv/a.qcow2", "none")}
    images = {"/srv/a.qcow2": Image("8:0", "/srv", "xfs")}
    vms = {
        name: Vm(
            100 + n,
            name,
            "kvm",
            1,
            1 << 30,
            "",
            {f"tap{n}": Nic(macs[name])},
            (),
            drives,
            ("8:0",),
            images,
        )
        for n, (name, _) in numbered
    }
    links = {1: Link("br0", "bridge", "up", 1500), 2: Link("eth0", None, "up", 1550)}
    links[3] = Link("vxlan7", "vxlan", "up", 1500, 1, 2, Vxlan(7, "239.1.1.7", None, 4789))
    links |= {10 + n: Link(f"tap{n}", "tun", "up", 1500, 1) for n, _ in numbered}
    flows = {
        link.name: LinkCounters(index, tick * 9000, tick * 9, 0, 0, tick * 4000, tick * 4, 0, 0)
        for index, link in links.items()
    }
    fdb = {n: FdbEntry(macs[name], 10 + n, 2, 0, master=1) for n, (name, _) in numbered}
    fdb[9999] = FdbEntry("52:54:00:ff:00:01", 3, 2, 2, remote="10.0.0.2")
    io = {"vda": drive_counters(tick * 100, tick * 300)}
    exits = {
        name: VmExits({"HLT": tick * 700, "io": tick * 90}, {}, {"0x80": tick}) for name in vms
    }
    latencies = Latencies({bucket_of(2000): tick * 200}, 2000, False)
    reads = {"reads": tick * 200, "read_sectors": tick * 1600, "read_ms": tick * 500}
    return sample(
        tick,
        host=Host(
            8,
            CpuTimes(tick * 500, tick * 500, tick * 3000, 0, 0, tick * 4000),
            64 << 30,
            24 << 30,
            0,
            0,
            {"cpu": tick * 40_000, "memory": 0, "io": tick * 310_000},
            2.5,
            True,
        ),
        vms=Vms(vms),
        threads=Processes({name: process(s, s / 50, s * 0.9) for name, s in cpu_s.items()}),
        diskstats=Disks({"sda": disk(**reads, busy_ms=tick * 400, weighted_ms=tick * 500)}),
        ftrace=Trace(
            ExitTrace(tick * SECOND, tick * SECOND, tick, 0, exits),
            BlockTrace(0, {"8:0": latencies}),
        ),
        qmp=monitors(tick, **{name: Monitor(OK, "", "running", drives, io) for name in vms}),
        netdev=Traffic({"": flows}),
        links=Links(links),
        fdb=Fdb(fdb),
    )


def steady_host(tick, names=("db-1", "web-1", "web-2")):
    """The first VM is the busiest."""
    return busy_host(tick, {name: tick * 0.9 / place for place, name in enumerate(names, 1)})


def probed_host(tick, names=("db-1", "web-1", "web-2")):
    """`steady_host` plus BPF, profile and trace data. Every hundredth request is slow."""
    base, first = steady_host(tick, names), names[0]
    buckets = {bucket_of(2000): tick * 198, bucket_of(90_000): tick * 2}
    times, none = (
        Latencies(buckets, 90_000, False, tick * 576 * 10**6),
        Latencies({}, None, False, 0),
    )
    shares = {first: Share(tick * 100, tick * 409_600, tick * 10**6, tick * 200 * 10**6)}
    spots = ((tick * 4096) << 17 | 256 << 1, (tick * 7919 % 1000 * 512) << 17 | 8 << 1 | 1)
    use = DeviceUse(times, none, shares, {"rsync": shares[first]}, tick * 4, tick * 3, spots)
    block = BlockTrace(0, {"8:0": times}, {"8:0": use}, {first: RequestTimes(times, none, times)})
    waits = VmWaits(times, {names[-1]: tick * 10**8}, {"make": tick * 3 * 10**8})
    threads = {2: {"io": ExitTimes(tick * 90, tick * 90, tick * 450_000)}}
    counts = {first: VmExits({"io": tick * 90}, threads=threads)}
    exits = ExitTrace(tick * SECOND, tick * SECOND, tick, 0, counts)
    lines = tuple(
        TraceLine(tick * 10**6 + n, 0, 2, "CPU 0/KVM", name, "kvm_exit", f"reason R{tick}-{n}")
        for n, name in enumerate(names)
    )
    stacks = (
        Stack(first, "vCPU 0", ("ioctl",), ("vcpu_run", "emulate"), 60),
        Stack(first, "vCPU 0", ("ioctl",), ("vcpu_run",), 10),
        Stack(None, "rsync", ("main",), ("copy_page",), 29),
        Stack(None, "cron", (), (), 1),
    )
    locks = (LockWaits("ext4_write", "down_write", 4, 8 * 10**6, 5 * 10**6),)
    calls = (Calls(first, "main loop", 100, "ppoll", 10, SECOND, SECOND // 5),)
    more = sample(
        tick,
        bpf=Trace(exits, block, RunqTrace(tick * SECOND, tick * SECOND, 0, {first: waits}), 0),
        trace=TraceLines(lines, False, 0),
        profile=Profile(None, SECOND, 10 * SECOND, 97, stacks, locks, calls, 0),
    )
    return replace(base, sources=base.sources | more.sources)


def record(path, samples):
    """Write a recording, and return the frames that were seen meanwhile."""
    flatten, frame_records, model, frames = Flattener(), FrameRecords(), Model(), []
    history = History()
    with open(path, "wb") as file:
        file.write(FILE_HEAD)
        for each in samples:
            frames.append(model.advance(each))
            history = findings.advance(
                history, frame_records.time_of(tree := flatten(each)), frames[-1]
            )
            file.writelines(map(Record.pack, frame_records.write(tree, frames[-1])))
    return frames


def live_feed(samples, send=lambda _: None):
    live, flatten = Live(send), Flattener()
    for each in samples:
        live.take(flatten(each))
    return Feed(live)


def as_json(frame):
    return json_writer(list(TABLES.values()))(frame)


def text_of(page):
    return "\n".join("".join(text for text, _ in line) for line in page)


def incident(ticks):
    """web-2 exits at tick 20, and batch starts at tick 45."""
    return [
        steady_host(t, ["db-1", "web-1", *["web-2"] * (t < 20), *["batch"] * (t >= 45)])
        for t in ticks
    ]


def troubled_run(rng, count):
    """VMs come and go, sources lag for long, samples are lost, and the clock jumps both ways."""
    names, held, tick, shift_s, boot, interval_s = {"db"}, {}, 0, 0, "a", 1.0
    for _ in range(count):
        tick += rng.choice([1] * 20 + [2, 9])
        if rng.random() < 0.1:
            names ^= {rng.choice(["web", "mail", "batch"])}
        shift_s += rng.choice([0] * 40 + [-30, 3600])
        boot = rng.choice([boot] * 60 + [boot + "b"])
        interval_s = rng.choice([interval_s] * 20 + [0.5, 1.0, 5.0])
        base = probed_host(tick, sorted(names))
        if rng.random() < 0.2:
            name = rng.choice(sorted(base.sources))
            held[name] = base.sources[name], tick + rng.choice([2, 8, 30])
        late = {name: reading for name, (reading, until) in held.items() if tick < until}
        wall_ns = base.wall_ns + shift_s * SECOND
        yield replace(
            base, wall_ns=wall_ns, boot_id=boot, interval_s=interval_s, sources=base.sources | late
        )


def stream_of(trees):
    pairs = zip([None, *trees], trees, strict=False)
    return b"".join(protocol.encode(before, tree) for before, tree in pairs)


def received(data):
    return list(map(Inflater(), protocol.decode(io.BytesIO(data))))
