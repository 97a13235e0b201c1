"""Locates tracefs and debugfs without changing the host's mount table."""

import functools
import os

from vmtop.collectors.base import RUN_AS_ROOT, Unavailable
from vmtop.collectors.system import syscalls
from vmtop.collectors.system.hostfs import HostFs
from vmtop.sample.core import DENIED, MISSING

# The same on every architecture that runs KVM, except MIPS.
_FSOPEN, _FSCONFIG, _FSMOUNT = 430, 431, 432
_CLOEXEC, _CMD_CREATE = 1, 6


def locate(fs: HostFs, kind: str, usual_place: str) -> str:
    """Returns a path to the filesystem's top directory."""
    path = fs.sys + usual_place
    mount_it = f"mount -t {kind} {kind} /sys{usual_place}"
    try:
        if os.path.isdir(path) and os.listdir(path):
            return path
        if fs.root:
            raise Unavailable(MISSING, f"{kind} is not mounted at {path}", mount_it)
        return f"/proc/self/fd/{_detached_mount(kind)}"
    except PermissionError as error:
        if os.geteuid():
            raise Unavailable(DENIED, f"{kind} needs root", RUN_AS_ROOT) from error
        raise Unavailable(DENIED, f"the kernel refuses {kind} to this process", mount_it) from error
    except OSError as error:
        raise Unavailable(MISSING, f"cannot mount {kind}: {error.strerror}", mount_it) from error


@functools.cache
def _detached_mount(kind: str) -> int:
    """Creates a mount that only this process sees, until it exits. Needs Linux 5.2."""
    context = syscalls.call(_FSOPEN, kind.encode(), _CLOEXEC)
    try:
        syscalls.call(_FSCONFIG, context, _CMD_CREATE, None, None, 0)
        return syscalls.call(_FSMOUNT, context, _CLOEXEC, 0)
    finally:
        os.close(context)
