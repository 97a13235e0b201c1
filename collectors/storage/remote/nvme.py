"""NVMe namespaces that are reached over a fabric. `nuse` sends a command, and is not read."""

import re

from msgspec.structs import replace

from vmtop.collectors.storage import sysfs
from vmtop.collectors.storage.remote.values import server_at
from vmtop.collectors.system.hostfs import HostFs, list_dir, read_number, read_text
from vmtop.sample.remote_stores import DiskPath, RemoteDisk

# With native multipath, nvme0c1n2 is a hidden path to nvme0n2.
_NAMESPACE = re.compile(r"(nvme[0-9]+)(?:c[0-9]+)?(n[0-9]+)")


def find_namespaces(fs: HostFs) -> list[RemoteDisk]:
    controllers = f"{fs.sys}/class/nvme"
    disks: dict[object, RemoteDisk] = {}
    for controller in sorted(n for n in list_dir(controllers) if re.fullmatch(r"nvme[0-9]+", n)):
        directory = f"{controllers}/{controller}"
        if (transport := read_text(f"{directory}/transport")) in (None, "pcie", "apple-nvme"):
            continue
        nqn, (host, port) = read_text(f"{directory}/subsysnqn"), _address(directory)
        for match in filter(None, map(_NAMESPACE.fullmatch, sorted(list_dir(directory)))):
            device, nsid = match[1] + match[2], read_number(f"{directory}/{match[0]}/nsid")
            if transport == "fc":
                path = DiskPath(controller, match[0], port_name=host)
            else:
                path = DiskPath(controller, match[0], server_at(host, port))
            identity = (nqn, nsid) if nqn and nsid else device
            disk = disks.get(identity) or RemoteDisk(
                "nvme-of", (), nqn, nsid, size_bytes=sysfs.size_bytes(fs, device)
            )
            devices = tuple(dict.fromkeys((*disk.devices, device)))
            disks[identity] = replace(disk, devices=devices, paths=(*disk.paths, path))
    return list(disks.values())


def _address(directory: str) -> tuple[str | None, str | None]:
    """Since Linux 6.1, `address` takes a lock that a TCP controller holds while it tears down its
    queue. `uevent` has had the same values since 5.4, and takes none."""
    text = read_text(f"{directory}/uevent") or ""
    if "NVME_TRADDR=" not in text:
        text = read_text(f"{directory}/address") or ""
    pairs = re.findall(r"(?:^|,)(?:NVME_)?(traddr|trsvcid)=([^,\n]*)", text, re.I | re.M)
    values = {name.lower(): value for name, value in pairs if value != "none"}
    return values.get("traddr"), values.get("trsvcid")


def read_path(fs: HostFs, path: DiskPath) -> DiskPath:
    controller = f"{fs.sys}/class/nvme/{path.name}"
    return replace(
        path,
        state=read_text(f"{controller}/state"),
        access_state=read_text(f"{controller}/{path.device}/ana_state"),
    )
