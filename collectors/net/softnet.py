"""Each CPU's drops and time squeezes in receiving packets."""

import re

from vmtop.collectors.base import BlockingCollector, Result, Unavailable
from vmtop.collectors.system.hostfs import HostFs, read_bytes
from vmtop.sample.core import ERROR
from vmtop.sample.net import SOFTNET, Softnet, SoftnetCounters

_CPU_COLUMN = 12  # Since Linux 5.10. Offline CPUs have no line.
_LINE = re.compile(rb"[0-9a-f]{1,8}( +[0-9a-f]{1,8}){2,} *")


def parse_softnet(text: bytes) -> Softnet:
    cpus = {}
    for place, line in enumerate(text.splitlines()):
        if _LINE.fullmatch(line):
            columns = line.split()
            cpu = int(columns[_CPU_COLUMN], 16) if len(columns) > _CPU_COLUMN else place
            cpus[place if cpu in cpus else cpu] = SoftnetCounters(
                int(columns[1], 16), int(columns[2], 16)
            )
    return Softnet(cpus)


class SoftnetCollector(BlockingCollector[Softnet]):
    source = SOFTNET

    def __init__(self, fs: HostFs) -> None:
        self._path = f"{fs.own}/net/softnet_stat"

    def read(self) -> Result[Softnet]:
        if not (softnet := parse_softnet(read_bytes(self._path))).cpus:
            raise Unavailable(ERROR, "/proc/net/softnet_stat has no line that vmtop understands")
        return Result(softnet, detail=f"CPUs: {len(softnet.cpus)}")
