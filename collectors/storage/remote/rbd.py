"""Ceph images that the kernel has mapped. These attributes take no lock."""

from collections.abc import Iterator

from vmtop.collectors.storage import sysfs
from vmtop.collectors.storage.remote.values import parse_servers
from vmtop.collectors.system.hostfs import HostFs, list_dir, read_text
from vmtop.sample.remote_stores import RemoteDisk
from vmtop.sample.vms import Server


def find_images(fs: HostFs) -> Iterator[RemoteDisk]:
    devices = f"{fs.sys}/bus/rbd/devices"
    for number in sorted(n for n in list_dir(devices) if n.isascii() and n.isdecimal()):
        directory = f"{devices}/{number}"
        pool, namespace = read_text(f"{directory}/pool"), read_text(f"{directory}/pool_ns")
        image, snapshot = read_text(f"{directory}/name"), read_text(f"{directory}/current_snap")
        if image and namespace:
            image = f"{namespace}/{image}"
        if image and snapshot not in (None, "", "-"):
            image = f"{image}@{snapshot}"
        yield RemoteDisk(
            "rbd",
            (f"rbd{number}",),
            target=pool,
            image=image,
            id=read_text(f"{directory}/cluster_fsid"),
            size_bytes=sysfs.size_bytes(fs, f"rbd{number}"),
            monitors=_monitors(directory),
        )


def _monitors(directory: str) -> tuple[Server, ...]:
    """They are the first word of config_info, which only root may read. The second word may hold
    the client's secret."""
    first_word = (read_text(f"{directory}/config_info") or "").partition(" ")[0]
    return () if "=" in first_word else parse_servers(first_word)
