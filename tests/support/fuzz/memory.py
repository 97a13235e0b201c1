"""A fuzz target for the files that the memory collectors read."""

import msgspec
import pytest

from tests.support.fake_host import FakeHost, stat_line
from tests.support.fuzz.mutate import mutate_text
from vmtop.collectors.memory.collector import MemoryCollector
from vmtop.collectors.memory.writers import WritersCollector
from vmtop.sample.wire.protocol import Request

_PRESSURE = "some avg10=1.00 total={n}\nfull avg10=0.00 total=5\n"
FILES = {
    "proc/vmstat": "pgmajfault {n}\nallocstall_dma {n}\nnr_dirty {n}\nnr_dirtied {n}\npswpin {n}\n",
    "proc/pressure/memory": _PRESSURE,
    "proc/uptime": "20.5 3\n",
    "proc/diskstats": "8 0 sda 1 1 1 1 1 1 {n} 1 1 1 1\n",
    "proc/10/cgroup": "0::/a/b\n",
    "proc/20/cgroup": "0::/a\n",
    "proc/20/stat": stat_line(20, "tar").decode(),
    "proc/20/status": "VmRSS:\t{n} kB\nRssFile:\t4 kB\n",
    "proc/20/io": "write_bytes: {n}\ncancelled_write_bytes: 4\n",
    "proc/20/fdinfo/3": "pos:\t{n}\nflags:\t0100001\nmnt_id:\t1\n",
    "proc/20/mountinfo": "1 0 8:0 / /srv rw - ext4 /dev/sda rw\n",
    "sys/fs/cgroup/a/memory.max": "4096\n",
    "sys/fs/cgroup/a/memory.events": "high 0\nmax {n}\n",
    "sys/fs/cgroup/a/b/memory.pressure": _PRESSURE,
    "sys/fs/cgroup/a/b/memory.stat": "pgmajfault {n}\npgsteal_direct {n}\n",
}


def memory_files(rng, directory):
    host = FakeHost(directory)
    host.qemu(10, "db", "-drive", "file=/dev/sda", fds={12: "/dev/sda"})
    host.write("sys/class/block/sda/dev", "8:0")
    host.write("sys/fs/cgroup/cgroup.controllers", "memory")
    host.process(20, ["tar"], {3: "/srv/a.tar"})
    with pytest.MonkeyPatch.context() as monkeypatch:
        tick = host.finder(monkeypatch)
        collectors = [make(host.fs, tick.guests) for make in (MemoryCollector, WritersCollector)]
        collectors[0].handle_request(Request(focus=tick()["db"].key))
        for step in range(1, 4):
            for name, template in FILES.items():
                text = template.format(n=step << 26).encode()
                host.write(name, mutate_text(text, rng) if rng.random() < 0.2 else text)
            for data in (collector.read().data for collector in collectors):
                encoded = msgspec.msgpack.encode(data)
                assert msgspec.msgpack.decode(encoded, type=type(data)) == data
