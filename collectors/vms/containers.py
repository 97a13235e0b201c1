"""libvirt's LXC containers, from their cgroups."""

import os
import re

from vmtop.collectors.system.hostfs import HostFs, as_text, list_dir
from vmtop.collectors.vms.cgroups import Cgroup, unified_top
from vmtop.sample.resources import Container

_NAME = re.compile(r"machine-lxc-(?:\d+-)?(.+)\.scope|(?:lxc-\d+-)?(.+)\.libvirt-lxc")
_PARTITION = re.compile(r"machine(-.*\.slice|\.slice)?|.*\.partition")


def _unescaped(name: str) -> str:
    raw = re.sub(rb"\\x([0-9a-f]{2})", lambda m: bytes.fromhex(m[1].decode()), os.fsencode(name))
    return as_text(raw)


def find_containers(fs: HostFs) -> dict[str, str]:
    """Returns each container's name by the path of its cgroup."""
    found = {}
    for top in (unified_top(fs), f"{fs.sys}/fs/cgroup/cpuacct"):
        pending = [""]
        while pending:
            for name in list_dir(top + (parent := pending.pop())):
                if match := _NAME.fullmatch(_unescaped(name)):
                    found[f"{parent}/{name}"] = match[1] or match[2]
                elif _PARTITION.fullmatch(name):
                    pending.append(f"{parent}/{name}")
    return found


def read_container(fs: HostFs, path: str, name: str) -> tuple[int, Container] | None:
    """Also returns the cgroup's inode, which differs for a later container of the same name."""
    v2 = Cgroup(unified_top(fs), path, True)
    cpu, memory, pids = (
        Cgroup(f"{fs.sys}/fs/cgroup/{c}", path, False) for c in ("cpuacct", "memory", "pids")
    )
    cpu_ns, cpu_us = cpu.number("cpuacct.usage"), v2.stats("cpu.stat").get("usage_usec")
    try:
        inode = os.stat((v2 if cpu_ns is None else cpu).top + path).st_ino
    except OSError:
        return None
    return inode, Container(
        name,
        cpu_us * 1000 if cpu_ns is None and cpu_us is not None else cpu_ns,
        v2.number("memory.current") or memory.number("memory.usage_in_bytes"),
        v2.number("pids.current") or pids.number("pids.current"),
    )
