"""A stock Debian kernel under TCG with AMD's SVM: real exit reasons, debugfs counters, dm and md.

It mounts this machine's files read-only, so the same Python, vmtop and QEMU run inside.
"""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from tests.support.core import run
from tests.support.needs import QEMU, need, skip_or_fail

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vmtop-lab"
_MODULES = ("virtio_pci", "virtio_blk", "9pnet_virtio", "9p", "kvm_amd", "dm_mod", "raid0")
_INIT = """#!/busybox sh
/busybox mkdir /bin /host; /busybox --install -s /bin
for module in /modules/*; do insmod $module; done
{script}
poweroff -f
"""
_CHROOT = """
plan9="-t 9p -o trans=virtio,version=9p2000.L,msize=512000"
mount $plan9,ro,cache=loose host /host
mount -t proc none /host/proc; mount -t sysfs none /host/sys; mount -t devtmpfs none /host/dev
mount $plan9 lab /host{directory}
chroot /host /bin/sh -c {command}
"""


def _kernel():
    """The directory and release of Debian's kernel package, which is downloaded once."""
    root = CACHE / "kernel"
    if not root.exists():
        depends = run("apt-cache", "depends", "linux-image-amd64")
        if not (package := re.search(r"Depends: (linux-image\S+)", depends)):
            skip_or_fail("needs Debian's linux-image-amd64 (run apt-get update)")
        work = CACHE / f"download-{os.getpid()}"
        work.mkdir(parents=True)
        try:
            run("apt-get", "-qq", "download", package[1], cwd=work)
            run("dpkg-deb", "-x", *work.glob("*.deb"), work / "kernel")
            if not (work / "kernel/lib").exists():
                (work / "kernel/lib").symlink_to("usr/lib")
            run("depmod", "-b", work / "kernel", *os.listdir(work / "kernel/lib/modules"))
            (work / "kernel").rename(root)
        finally:
            shutil.rmtree(work)
    return root, os.listdir(root / "lib/modules")[0]


def kernel_image():
    kernel, release = _kernel()
    return kernel / f"boot/vmlinuz-{release}"


def guest_initrd(lab, script, modules=("virtio_pci", "virtio_blk")):
    """Build an initrd with BusyBox, the modules, and a script to run as init."""
    kernel, release = _kernel()
    tree = lab.path("-initrd")
    (tree / "modules").mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), tree / "busybox")
    listing = run("modprobe", "-d", kernel, "-S", release, "--show-depends", "-a", *modules)
    for number, module in enumerate(dict.fromkeys(re.findall(r"insmod (\S+)", listing))):
        with open(tree / f"modules/{number:02}.ko", "wb") as unpacked:
            subprocess.run(["xz", "-dcf", module], stdout=unpacked, check=True)
    (tree / "init").write_text(_INIT.format(script=script))
    (tree / "init").chmod(0o755)
    archive = lab.path(".cpio")
    names = "\n".join(str(path.relative_to(tree)) for path in tree.rglob("*"))
    run("cpio", "--quiet", "-o", "-H", "newc", "-O", archive, cwd=tree, input=names)
    return archive


def run_nested(lab, script, *kernel_arguments):
    """Run a shell script in the lab's directory, the only one that it can write to."""
    need(*QEMU, "apt-get", "busybox", "cpio", "modprobe", "xz")
    file = lab.path(".sh")
    file.write_text(script)
    command = f"cd {lab.directory}; PATH={shlex.quote(os.environ['PATH'])} sh -e {file} && : >done"
    init = _CHROOT.format(directory=lab.directory, command=shlex.quote(command))
    share = "local,security_model=none,multidevs=remap"
    console = run(
        *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "EPYC,+svm,+npt", "-m", "1024"),
        *("-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"),
        *("-kernel", kernel_image()),
        *("-initrd", guest_initrd(lab, init, _MODULES)),
        *("-append", " ".join(("console=ttyS0 quiet panic=-1 mitigations=off", *kernel_arguments))),
        *("-virtfs", f"{share},path=/,mount_tag=host,readonly=on"),
        *("-virtfs", f"{share},path={lab.directory},mount_tag=lab"),
        *("-blockdev", "null-co,node-name=disk,size=1073741824,latency-ns=5000000,read-zeroes=on"),
        *("-device", "virtio-blk-pci,drive=disk"),
        stdin=subprocess.DEVNULL,
        timeout=1800,
    )
    assert (lab.directory / "done").exists(), console
