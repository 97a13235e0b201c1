"""A VM's disks, and the images and devices that they lie on."""

import os
from collections import Counter
from typing import NamedTuple

from vmtop.collectors.storage import mounts
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms.cmdline.config import Config
from vmtop.collectors.vms.images import OpenFiles
from vmtop.sample.vms import Drive, Image, is_on_the_network


class Disks(NamedTuple):
    drives: dict[str, Drive]
    images: dict[str, Image]
    open_as: dict[str, str]
    buffered_images: tuple[str, ...]


def find_disks(
    fs: HostFs,
    files: OpenFiles,
    config: Config,
    reported: tuple[str, ...] | None,
    has_no_monitor: bool,
) -> Disks:
    """`reported` are the images that the VM's monitor names, which replace the command line's."""
    drives = {each.name: each.drive for each in config.drives}
    configured = (drive.file for drive in drives.values())
    names = set(filter(None, configured if reported is None else reported))
    matched = files.match(names)
    unnamed = files.unnamed_images(matched)
    unmatched = [n for n in sorted(names - matched.keys()) if not is_on_the_network(n)]
    may_be_open = bool(unnamed) or not files.has_true_flags
    links = [name for name in unmatched if may_be_open and files.may_be_a_link(name)]
    writable = [path for path in unnamed if files.files[path].writable]
    if len(links) == len(writable) == 1:
        matched[links.pop()] = unnamed.pop(unnamed.index(writable[0]))
    used = {*unnamed, *(path for name, path in matched.items() if name in names)}
    images = {path: file.image for path, file in files.files.items() if path in used}
    for name in (name for name in links if name.startswith("/dev/")):
        if device := mounts.device_node(name, fs):  # The VM's fds cannot be read.
            images[name] = Image(device)
    if has_no_monitor and not links:
        drives = _as_open(drives, files, matched, unnamed)
    written = (path for path in sorted(used) if files.files[path].writable)
    return Disks(
        drives,
        images,
        {name: path for name, path in sorted(matched.items()) if name in names and name != path},
        tuple(path for path in written if not files.files[path].direct),
    )


def _as_open(
    configured: dict[str, Drive], files: OpenFiles, matched: dict[str, str], unnamed: list[str]
) -> dict[str, Drive]:
    """Follows a manager that attaches and detaches disks through a monitor of its own."""

    def is_attached(drive: Drive) -> bool:
        if drive.file is None or is_on_the_network(drive.file):
            return True
        path = matched.get(drive.file)
        # A file that is no longer written has become the backing file of one that is.
        return path is not None and (drive.read_only or files.files[path].writable or not written)

    written = [path for path in unnamed if files.files[path].writable]
    drives = {name: drive for name, drive in configured.items() if is_attached(drive)}
    # Beside configured disks, a file that is only read is more likely a backing file than a disk.
    plugged = written if configured else unnamed
    uses = Counter([*drives, *map(os.path.basename, plugged)])
    for path in plugged:
        name = os.path.basename(path) if uses[os.path.basename(path)] == 1 else path
        drives[name] = Drive(path, read_only=not files.files[path].writable)
    return drives
