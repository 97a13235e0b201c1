"""Link counters of the host, and of each network namespace that holds a VM."""

import contextlib
import socket
import time

from vmtop.collectors.base import BlockingCollector, Result
from vmtop.collectors.system.hostfs import HostFs, as_text, read_bytes
from vmtop.collectors.vms.guest import Guests
from vmtop.sample.net import NETDEV, LinkCounters, Traffic
from vmtop.sample.vms import VMS

_Parsed = dict[bytes, tuple[str, LinkCounters]]


class NetdevCollector(BlockingCollector[Traffic]):
    source = NETDEV
    after = (VMS,)

    def __init__(self, fs: HostFs, guests: Guests) -> None:
        self._fs, self._guests = fs, guests
        self._parsed: dict[str, _Parsed] = {}

    def read(self) -> Result[Traffic]:
        parsed = {"": self._read_namespace("", self._fs.own)}
        time_ns = time.monotonic_ns()
        for guest in self._guests.all:
            if guest.vm.netns not in parsed:
                with contextlib.suppress(OSError):
                    parsed[guest.vm.netns] = self._read_namespace(guest.vm.netns, guest.directory)
        self._parsed = parsed
        traffic = Traffic({netns: dict(lines.values()) for netns, lines in parsed.items()})
        return Result(traffic, detail=f"links: {len(parsed[''])}", time_ns=time_ns)

    def _read_namespace(self, netns: str, process_dir: str) -> _Parsed:
        """An idle link's line does not change, so parsed lines are cached."""
        known = self._parsed.get(netns, {})
        in_own_netns = not netns and self._fs.shares_network
        parsed = {}
        for line in read_bytes(f"{process_dir}/net/dev").split(b"\n")[2:]:
            if link := known.get(line):
                parsed[line] = link
            elif line:
                with contextlib.suppress(ValueError, IndexError):
                    parsed[line] = _parse_line(line, in_own_netns)
        return parsed


def _parse_line(line: bytes, in_own_netns: bool) -> tuple[str, LinkCounters]:
    raw_name, _, rest = line.rpartition(b":")
    name, numbers = as_text(raw_name.strip()), [int(number) for number in rest.split()]
    index = None
    if in_own_netns:
        with contextlib.suppress(OSError):
            index = socket.if_nametoindex(name)
    return name, LinkCounters(index, *(numbers[column] for column in (0, 1, 2, 3, 8, 9, 10, 11)))
