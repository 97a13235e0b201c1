"""What /sys says of links, for a host whose netlink vmtop cannot reach."""

import os
import re
import time
import zlib

from msgspec.structs import replace

from vmtop.collectors.system.hostfs import (
    HostFs,
    as_text,
    list_dir,
    read_link,
    read_number,
    read_text,
)
from vmtop.sample.net import Link

SHARE = 0.01  # Reads are limited to this share of one CPU.

_IFF_UP = 1
_NETWORK_CLASS = "0x02"
_VLAN = re.compile(r"^(\S+)\s*\| (\d{1,4})\s*\| (\S+)$", re.MULTILINE)
_KIND = re.compile(r"^DEVTYPE=([a-z0-9_]{1,16})$", re.MULTILINE)
_MARKS = {
    "brif": "bridge",
    "bridge": "bridge",
    "bonding": "bond",
    "tun_flags": "tun",
    "macvtap": "macvtap",
}


def count_vfio_nics(fs: HostFs) -> int:
    driver = f"{fs.sys}/bus/pci/drivers/vfio-pci"
    classes = (read_text(f"{driver}/{name}/class") or "" for name in list_dir(driver))
    return sum(each.startswith(_NETWORK_CLASS) for each in classes)


def _state(directory: str) -> str | None:
    state, flags = read_text(f"{directory}/operstate"), read_number(f"{directory}/flags")
    if flags is not None and not flags & _IFF_UP:
        return "down"
    if state is None:
        return None
    if state in ("up", "unknown"):
        return "up"
    return "no-carrier" if flags or state != "down" else "down"


def _kind(name: str, directory: str, files: list[str]) -> str | None:
    if name == "ovs-system":
        return "openvswitch"
    if named := _KIND.search(read_text(f"{directory}/uevent") or ""):
        return named[1]
    marked = next((kind for mark, kind in _MARKS.items() if mark in files), None)
    is_virtual = "/virtual/" in (read_link(directory) or "") and name != "lo"
    return marked or ("virtual" if is_virtual else None)


def _index(name: str, directory: str) -> int | None:
    """A partial copy of /sys may lack it. `bonding_masters` is a file, and no link."""
    if not os.path.isdir(directory):
        return None
    return read_number(f"{directory}/ifindex") or zlib.crc32(os.fsencode(name)) | 1 << 31


class SysfsLinks:
    """It reads no file that takes the RTNL lock, as `speed` and `carrier` do."""

    def __init__(self, fs: HostFs) -> None:
        self._fs, self._due_s = fs, 0.0
        self._links: dict[int, Link] = {}

    def read(self) -> dict[int, Link]:
        if time.monotonic() >= self._due_s:
            began_s = time.thread_time()
            if (links := self._read_all()) != self._links:
                self._links = links
            self._due_s = time.monotonic() + (time.thread_time() - began_s) / SHARE
        return self._links

    def _read_all(self) -> dict[int, Link]:
        top = f"{self._fs.sys}/class/net"
        indexes = {name: n for name in list_dir(top) if (n := _index(name, f"{top}/{name}"))}
        listed = _VLAN.findall(read_text(f"{self._fs.own}/net/vlan/config") or "")
        vlans = {name: (int(tag), parent) for name, tag, parent in listed}
        links, partners = {}, {}
        bridges = {port: name for name in indexes for port in list_dir(f"{top}/{name}/brif")}
        for name, index in indexes.items():
            directory = f"{top}/{name}"
            files, (tag, lower) = list_dir(directory), vlans.get(name, (None, ""))
            kind = "vlan" if tag is not None else _kind(name, directory, files)
            if kind in ("vlan", "vxlan", "macvtap") and not lower:
                lower = next((f[len("lower_") :] for f in files if f.startswith("lower_")), "")
            if kind in (None, "virtual"):
                partners[index] = read_number(f"{directory}/iflink")
            master = os.path.basename(read_link(f"{directory}/master") or bridges.get(name, ""))
            links[index] = Link(
                name=as_text(name),
                kind=kind,
                state=_state(directory),
                mtu=read_number(f"{directory}/mtu"),
                master=indexes.get(master),
                lower=indexes.get(lower),
                vlan=tag,
            )
        for index, peer in partners.items():
            # A veth's iflink may be an index in another namespace, so both ends must agree.
            if peer and peer != index and partners.get(peer) == index:
                links[index] = replace(links[index], kind="veth", peer=peer)
        return links
