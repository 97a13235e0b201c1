"""The size and the drops of the connection tracking table. The table itself is never read, as
that locks each of its buckets in turn."""

import os
import re
import struct

from vmtop.collectors.base import RUN_AS_ROOT, BlockingCollector, Result, Unavailable
from vmtop.collectors.net import raw_netlink
from vmtop.collectors.system.hostfs import HostFs, read_number, read_text
from vmtop.sample.core import PARTIAL, UNUSED
from vmtop.sample.net import CONNTRACK, Conntrack, ConntrackCounters

_COLUMNS = ("drop", "early_drop", "insert_failed")
_LINE = re.compile(r"[0-9a-f]{1,8}( +[0-9a-f]{1,8})* *")

# From linux/netfilter/nfnetlink_conntrack.h.
_NETLINK_NETFILTER, _GET_STATS_CPU = 12, 1 << 8 | 4
_ATTRIBUTES = (10, 11, 9)  # CTA_STATS_*, in the order of _COLUMNS.
_NFGENMSG = struct.Struct(">2xH")  # The CPU.

_Cpus = dict[int, ConntrackCounters]


def parse_stat(text: str) -> tuple[int | None, _Cpus]:
    """The number of entries, which each line repeats, and each CPU's counters."""
    head, *lines = text.split("\n")
    names, entries, cpus = head.split(), None, {}
    if {"entries", *_COLUMNS} <= set(names):
        places = [names.index(name) for name in ("entries", *_COLUMNS)]
        for cpu, line in enumerate(lines):
            if len(columns := line.split()) == len(names) and _LINE.fullmatch(line):
                entries, *counters = (int(columns[place], 16) for place in places)
                cpus[cpu] = ConntrackCounters(*counters)
    return entries, cpus


def _dump_counters() -> _Cpus:
    cpus, start = {}, raw_netlink.HEADER.size
    for message in raw_netlink.dump(_GET_STATS_CPU, _NFGENMSG.pack(0), _NETLINK_NETFILTER).items:
        spans = raw_netlink.attribute_spans(message.data, start + _NFGENMSG.size)
        counters = (int.from_bytes(message.data[slice(*spans[each])]) for each in _ATTRIBUTES)
        cpus[_NFGENMSG.unpack_from(message.data, start)[0]] = ConntrackCounters(*counters)
    return cpus


class ConntrackCollector(BlockingCollector[Conntrack]):
    source = CONNTRACK
    is_often_absent = True

    def __init__(self, fs: HostFs) -> None:
        self._fs = fs

    def read(self) -> Result[Conntrack]:
        fs, most = self._fs, self._sysctl("max")
        entries, cpus = parse_stat(read_text(f"{fs.own}/net/stat/nf_conntrack") or "")
        if most is None and not cpus:
            raise Unavailable(UNUSED, "connections are not tracked")
        # /proc/sys/net shows its reader's namespace, if it is a procfs. The limit is global.
        if (fs.shares_network or not fs.netns) and (count := self._sysctl("count")) is not None:
            entries = count
        tracks_bridges = self._tracks_bridges()
        try:
            cpus = cpus or self._ask_netlink()
        except Unavailable as error:
            table = Conntrack(entries, most, {}, tracks_bridges)
            return Result(table, PARTIAL, error.detail, error.fix)
        table = Conntrack(entries, most, cpus, tracks_bridges)
        return Result(table, detail="the table's size and drops")

    def _tracks_bridges(self) -> bool | None:
        """br_netfilter and nf_conntrack_bridge each show it bridged packets."""
        fs = self._fs
        if not fs.shares_network and fs.netns:
            return None
        setting = read_number(f"{fs.proc}/sys/net/bridge/bridge-nf-call-iptables")
        if setting or os.path.exists(f"{fs.sys}/module/nf_conntrack_bridge"):
            return True
        return False if setting == 0 or os.path.exists(f"{fs.sys}/module/bridge") else None

    def _sysctl(self, name: str) -> int | None:
        return read_number(f"{self._fs.proc}/sys/net/netfilter/nf_conntrack_{name}")

    def _ask_netlink(self) -> _Cpus:
        """For kernels without CONFIG_NF_CONNTRACK_PROCFS, such as Ubuntu's."""
        fs, why = self._fs, "drops are unknown: there is no /proc/net/stat/nf_conntrack, and"
        if not fs.shares_network:
            fix = "run its container with the host's network"
            raise Unavailable(PARTIAL, f"{why} vmtop is in another network namespace", fix)
        # A request would make the kernel load the module.
        if os.path.exists(f"{fs.proc}/modules") and not os.path.exists(
            f"{fs.sys}/module/nf_conntrack_netlink"
        ):
            fix = "modprobe nf_conntrack_netlink"
            raise Unavailable(PARTIAL, f"{why} its netlink module is not loaded", fix)
        try:
            return _dump_counters()
        except OSError as error:
            fix = RUN_AS_ROOT if isinstance(error, PermissionError) else ""
            raise Unavailable(PARTIAL, f"{why} netlink says: {error.strerror}", fix) from error
