"""Identifies a VM's manager, and the name, id and project that the VM has there."""

import os
import re
import stat
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from vmtop.collectors.system.hostfs import HostFs, as_text, read_text
from vmtop.collectors.vms import readconfig
from vmtop.collectors.vms.cmdline.config import Config
from vmtop.collectors.vms.cmdline.options import CommandLine

MAX_FILE_BYTES = 1 << 20
_INCUS = re.compile(
    r"(?:/run|/var/log|/var/snap/lxd/common)/(incus|lxd)(?:/logs)?/([^/]+)/qemu\.conf"
)
# Where libvirt keeps a domain's files if it is not the system's daemon.
_SESSION = re.compile(r"/libvirt/qemu/lib/domain-")
_EMBEDDED = re.compile(r"/lib/qemu/domain-")
_NO_QMP = "{} has no QMP, and vmtop leaves its API socket to its manager"
_HOLDS = "{} holds its QMP socket, which serves one client"


class Identity(NamedTuple):
    manager: str | None
    name: str | None
    id: str | None = None
    project: str | None = None
    no_monitor: str = ""  # Why vmtop can use neither QMP nor libvirt for it.


def with_config_file(fs: HostFs, argv: list[str]) -> list[str]:
    """Adds what Incus and LXD tell QEMU in a file. Any other such file may lie in a store."""
    if "-readconfig" in argv and (match := _incus_config(CommandLine(argv))):
        return argv + readconfig.arguments_of(as_text(_read_plain_file(fs.root + match[0])))
    return argv


def _incus_config(line: CommandLine) -> re.Match[str] | None:
    matches = map(_INCUS.fullmatch, line.values("readconfig"))
    return next((match for match in matches if match and match[2] != ".."), None)


def identify(fs: HostFs, pid: int, argv: Sequence[str], config: Config, program: str) -> Identity:
    line, name = CommandLine(argv), config.name
    if program.startswith("firecracker"):
        return Identity("firecracker", name, no_monitor=_NO_QMP.format("Firecracker"))
    if program.startswith("cloud-hyperviso"):
        return Identity("cloud-hypervisor", name, no_monitor=_NO_QMP.format("Cloud Hypervisor"))
    if config.libvirt and name:
        return _under_libvirt(fs, pid, argv, name)
    owner = "" if config.qmp_sockets else config.qmp_owner
    no_monitor = f"its QMP socket is left to {owner}" if owner else ""
    if ids := line.values("id"):
        return Identity("proxmox", name, as_text(ids[-1]))
    if any("/ganeti/" in path for path in line.values("pidfile", "qmp")):
        return Identity("ganeti", name, no_monitor=no_monitor)
    if match := _incus_config(line):
        project, _, instance = as_text(match[2]).rpartition("_")
        holder = "Incus" if match[1] == "incus" else "LXD"
        no_monitor = "" if config.qmp_sockets else _HOLDS.format(holder)
        return Identity(match[1], name or instance, None, project or "default", no_monitor)
    return Identity(None, name, no_monitor=no_monitor)


def _under_libvirt(fs: HostFs, pid: int, argv: Sequence[str], name: str) -> Identity:
    namespace, underscore, own_name = name.partition("_")
    in_a_pod = "kubepods" in (read_text(f"{fs.proc}/{pid}/cgroup") or "")
    if underscore and (in_a_pod or any("/kubevirt" in word for word in argv)):
        why = "the libvirt in its KubeVirt pod holds its monitor, and has no read-only socket"
        return Identity("kubevirt", own_name, name, namespace, why)
    if any(map(_SESSION.search, argv)):
        why = (
            "a user's own libvirt (qemu:///session) holds its monitor, and has no read-only socket"
        )
        return Identity("libvirt", name, no_monitor=why)
    if any(map(_EMBEDDED.search, argv)):
        why = "a program's embedded libvirt (qemu:///embed) holds its monitor, and has no socket"
        return Identity("libvirt", name, no_monitor=why)
    return _from_libvirt(fs, pid, name)


def libvirt_status(fs: HostFs, name: str) -> bytes:
    """Reads the file in which libvirtd keeps a running domain's state. Only root may read it."""
    return b"" if "/" in name else _read_plain_file(f"{fs.run}/libvirt/qemu/{name}.xml")


def _from_libvirt(fs: HostFs, pid: int, name: str) -> Identity:
    """Anyone can give a process another VM's name, so the status file must name its pid."""
    text = libvirt_status(fs, name)
    try:
        status = ElementTree.fromstring(text) if b"openstack.org" in text else None
    except ElementTree.ParseError:
        status = None
    nova = None if status is None else status.find("domain/metadata/{*}instance")
    if status is None or nova is None or status.get("pid") != str(pid):
        return Identity("libvirt", name)
    return Identity(
        "nova", nova.findtext("{*}name") or name, name, nova.findtext("{*}owner/{*}project")
    )


def _read_plain_file(path: str) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
            return (
                file.read(MAX_FILE_BYTES) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
            )
    except (OSError, ValueError):
        return b""
