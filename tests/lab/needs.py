"""What a test needs of the machine. A newcomer's run skips; CI may not."""

import os
import shutil

import pytest

_PACKAGES = {
    "qemu-system-x86_64": "qemu-system-x86",
    "qemu-storage-daemon": "qemu-system-common",
    "libvirtd": "libvirt-daemon-system",
    "virsh": "libvirt-clients",
    "iostat": "sysstat",
    "bridge": "iproute2",
    "busybox": "busybox-static",
    "modprobe": "kmod",
    "xz": "xz-utils",
}
QEMU = ("qemu-system-x86_64", "nasm")


def _lack(thing):
    if thing == "root":
        return None if os.geteuid() == 0 else "needs root"
    if thing.startswith("/dev/"):
        return None if os.access(thing, os.R_OK | os.W_OK) else f"needs access to {thing}"
    return None if shutil.which(thing) else f"needs {thing} (package {_PACKAGES.get(thing, thing)})"


def give_up(reason):
    if os.environ.get("CI"):
        pytest.fail(f"{reason}, and CI may not skip", pytrace=False)
    pytest.skip(reason)


def need(*things):
    """Each is "root", a device or a program."""
    for reason in filter(None, map(_lack, things)):
        give_up(reason)
