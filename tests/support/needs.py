"""Requirements of lab tests. A missing one skips the test, or fails it if CI is set."""

import functools
import os
import shutil
import subprocess

import pytest

_PACKAGES = {
    "qemu-system-x86_64": "qemu-system-x86",
    "qemu-storage-daemon": "qemu-system-common",
    "qemu-img": "qemu-utils",
    "qemu-nbd": "qemu-utils",
    "libvirtd": "libvirt-daemon-system",
    "virsh": "libvirt-clients",
    "iostat": "sysstat",
    "bridge": "iproute2",
    "busybox": "busybox-static",
    "modprobe": "kmod",
    "perf": "linux-perf",
    "ssh": "openssh-client",
    "sshd": "openssh-server",
    "promtool": "prometheus",
    "groff": "groff-base",
    "xz": "xz-utils",
    "mke2fs": "e2fsprogs",
}
QEMU = ("qemu-system-x86_64", "nasm")
HAS_KVM = os.access("/dev/kvm", os.R_OK | os.W_OK)
ACCEL = "kvm" if HAS_KVM else "tcg"

forbidden = False  # Set by tests/unit/conftest.py while it collects or runs a test.


@functools.cache
def _why_missing(thing):
    if thing == "kvm":
        return _why_missing("/dev/kvm")
    if thing == "root":
        return None if os.geteuid() == 0 else "needs root"
    if thing == "bcc":
        found = subprocess.run(["/usr/bin/python3", "-I", "-c", "import bcc"], capture_output=True)
        return "needs bcc (package python3-bpfcc)" if found.returncode else _why_missing("root")
    if thing.startswith("/dev/"):
        return None if os.access(thing, os.R_OK | os.W_OK) else f"needs access to {thing}"
    return None if shutil.which(thing) else f"needs {thing} (package {_PACKAGES.get(thing, thing)})"


def skip_or_fail(reason):
    if os.environ.get("CI"):
        pytest.fail(f"{reason}, and CI may not skip", pytrace=False)
    pytest.skip(reason)


def need(*things):
    """Each requirement is "root", "bcc", "kvm", a device or a program."""
    if forbidden:
        pytest.fail(f"A unit test may not need {', '.join(things)}. Move it to tests/lab.")
    if "kvm" in things and os.environ.get("VMTOP_LAB_NO_KVM"):
        pytest.skip("needs KVM, and VMTOP_LAB_NO_KVM is set")
    for reason in filter(None, map(_why_missing, things)):
        skip_or_fail(reason)
