"""iSCSI and Fibre Channel LUNs, from sysfs attributes that the kernel answers from memory.

A connection's `address` and `port` take a mutex that recovery holds, and the attributes of an
fc_host may send a command to the adapter. Neither is read, nor are a session's CHAP secrets.
"""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from vmtop.collectors.storage import sysfs
from vmtop.collectors.storage.remote.values import server_at
from vmtop.collectors.system.hostfs import (
    HostFs,
    as_text,
    list_dir,
    read_number,
    read_text,
)
from vmtop.sample.remote_stores import DiskPath, RemoteDisk

_STATE = {"iscsi": "iscsi_session/{}/state", "fc": "fc_remote_ports/{}/port_state"}


def find_iscsi_luns(fs: HostFs) -> list[RemoteDisk]:
    return _merged(fs, _iscsi_paths(fs))


def find_fc_luns(fs: HostFs) -> list[RemoteDisk]:
    return _merged(fs, _fc_paths(fs))


def _iscsi_paths(fs: HostFs) -> Iterator[tuple[object, RemoteDisk]]:
    sessions = f"{fs.sys}/class/iscsi_session"
    for session in _listed(sessions):
        target = read_text(f"{sessions}/{session}/targetname")
        number = session.removeprefix("session")
        connection = f"{fs.sys}/class/iscsi_connection/connection{number}:0"
        portal = server_at(
            read_text(f"{connection}/persistent_address"),
            read_text(f"{connection}/persistent_port"),
        )
        for lun, device in _luns(f"{sessions}/{session}/device"):
            path = DiskPath(session, device, portal)
            disk = RemoteDisk("iscsi", (device,), target, lun, paths=(path,))
            yield (target or session, lun), disk


def _fc_paths(fs: HostFs) -> Iterator[tuple[object, RemoteDisk]]:
    ports = f"{fs.sys}/class/fc_remote_ports"
    for port in _listed(ports):
        node = read_text(f"{ports}/{port}/node_name")
        port_name = read_text(f"{ports}/{port}/port_name")
        for lun, device in _luns(f"{ports}/{port}/device"):
            # Each controller of an array may have its own node name. The WWID is from a cache.
            wwid = read_text(f"{fs.sys}/block/{device}/device/wwid") or None
            path = DiskPath(port, device, port_name=port_name)
            disk = RemoteDisk("fc", (device,), node, lun, id=wwid, paths=(path,))
            yield wwid or (node or port, lun), disk


def _listed(directory: str) -> list[str]:
    """In the order of their numbers. The kernel's own names are all ASCII."""
    names = (name for name in list_dir(directory) if name == as_text(name))
    return sorted(names, key=lambda name: (len(name), name))


def _luns(directory: str) -> Iterator[tuple[int, str]]:
    """Yields the number and the block device of each disk below a session or a port."""
    for target in (name for name in _listed(directory) if name.startswith("target")):
        for unit in _listed(f"{directory}/{target}"):
            if match := re.fullmatch(r"\d+:\d+:\d+:([0-9]{1,19})", unit):
                for device in _listed(f"{directory}/{target}/{unit}/block"):
                    yield int(match[1]), device


def _merged(fs: HostFs, paths: Iterable[tuple[object, RemoteDisk]]) -> list[RemoteDisk]:
    """Joins the paths that lead to the same LUN."""
    disks: dict[object, RemoteDisk] = {}
    for identity, new in paths:
        if old := disks.get(identity):
            target = min(filter(None, (old.target, new.target)), default=None)
            devices, both = old.devices + new.devices, old.paths + new.paths
            disks[identity] = replace(old, target=target, devices=devices, paths=both)
        else:
            disks[identity] = replace(new, size_bytes=sysfs.size_bytes(fs, new.devices[0]))
    return list(disks.values())


def read_path(fs: HostFs, protocol: str, path: DiskPath) -> DiskPath:
    device = f"{fs.sys}/block/{path.device}/device"
    return replace(
        path,
        state=read_text(f"{fs.sys}/class/{_STATE[protocol].format(path.name)}"),
        device_state=read_text(f"{device}/state"),
        access_state=read_text(f"{device}/access_state"),
        errors=read_number(f"{device}/ioerr_cnt"),
        timeouts=read_number(f"{device}/iotmo_cnt"),
    )
