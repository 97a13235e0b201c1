"""An arm64 Debian 13 under TCG with EL2, so that KVM works in it and its guests really exit.

It has this checkout's vmtop, QEMU, bcc, trace-cmd and perf. The first use downloads and builds it.
"""

import fcntl
import hashlib
import os
import re
import shutil
import struct
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.support.core import run
from tests.support.needs import need
from tests.support.nested import CACHE

SPARE_DISK = "/dev/vdc"  # Reads as zeros, after at least 5 ms.

_HOME = CACHE / "arm64"
_CHECKOUT = Path(__file__).parents[2]
_PACKAGES = (
    *("base-files", "bash", "busybox-static", "coreutils", "grep", "kmod", "mawk", "sed"),
    *("linux-image-arm64", "qemu-system-arm", "python3", "python3-bpfcc"),
    *("trace-cmd", "libtraceevent1-plugin", "linux-perf"),
)
# For this machine's architecture: a QEMU whose EL2 can run KVM, and a Python of the same version
# as the one inside, which compiles bytecode many times faster.
_TOOL_PACKAGES = ("base-files", "python3", "qemu-system-arm")
_PYTHON = "3.13"
_MODULES = ("virtio_pci", "virtio_blk", "crc32c", "ext4", "9p", "9pnet_virtio")

_INIT = """#!/busybox sh
/busybox mkdir -p /bin /dev /new; /busybox --install -s /bin
mount -t devtmpfs none /dev
for module in /modules/*; do insmod $module; done
mount -t ext4 /dev/vda /new; cd /new; mkdir -p dev lab proc run sys tmp vmtop
mount -t ext4 /dev/vdb vmtop; mount -t 9p -o trans=virtio,msize=512000 lab lab
mount -t proc none proc; mount -t sysfs none sys; mount -t devtmpfs none dev
mount -t tracefs none sys/kernel/tracing; mount -t debugfs none sys/kernel/debug
mount -t cgroup2 none sys/fs/cgroup; mount -t tmpfs none tmp; mount -t tmpfs none run
mount --move . /
chroot . /usr/bin/env -i PATH=/vmtop/bin:/usr/sbin:/usr/bin:/busybox HOME=/tmp LANG=C.UTF-8 \\
  bash -c 'busybox mkdir /busybox; busybox --install -s /busybox; cd /lab
           bash -e -o pipefail /vmtop/job >output 2>&1 && : >done'
sync; poweroff -f
"""
_COMMANDS = {
    "vmtop": 'exec /usr/bin/python3 -m vmtop "$@"',
    "start-guest": """name=$1; shift
exec qemu-system-aarch64 -name "$name,debug-threads=on" -M virt,gic-version=3 -cpu host \\
  -accel kvm -m 64 -nodefaults -display none -bios /vmtop/guest.bin -daemonize \\
  -pidfile "/run/$name.pid" -qmp "unix:/run/$name.qmp,server=on,wait=off" "$@"
""",
}
# The guest's firmware. Each round exits twice with DABT_LOW and once with HVC64, and then with WFx
# to sleep for 1/16 s, unless the timer's interrupt, which stays masked, is still pending.
_GUEST = (
    0xD2A10001,  # mov x1, #0x8000000       The GIC's distributor
    0x52800240,  # mov w0, #0x12
    0xB9000020,  # str w0, [x1]             Enable group 1
    0xD2A10161,  # mov x1, #0x80b0000       Its redistributor
    0x52A10000,  # mov w0, #1 << 27         The virtual timer
    0xB9008020,  # str w0, [x1, #0x80]      is in group 1
    0xB9010020,  # str w0, [x1, #0x100]     and enabled
    0xD2801FE0,  # mov x0, #0xff
    0xD5184600,  # msr icc_pmr_el1, x0
    0xD2800020,  # mov x0, #1
    0xD518CCE0,  # msr icc_igrpen1_el1, x0
    0xD51BE320,  # msr cntv_ctl_el0, x0
    0xD53BE004,  # mrs x4, cntfrq_el0
    0xD344FC84,  # lsr x4, x4, #4
    0xD2A12001,  # loop: mov x1, #0x9000000 The UART
    0xB9401820,  # ldr w0, [x1, #0x18]
    0xB9401820,  # ldr w0, [x1, #0x18]
    0xD2B08000,  # mov x0, #0x84000000      PSCI_VERSION
    0xD4000002,  # hvc #0
    0xD51BE304,  # msr cntv_tval_el0, x4
    0xD5033FDF,  # isb
    0xD503207F,  # wfi
    0x17FFFFF8,  # b loop
)


def run_arm64(lab, script, timeout_s=1800):
    """Boot the host and run a bash script as root. Return the directory in which it ran.

    The file `output` there holds what it printed. It can call `vmtop`, and `start-guest NAME
    [QEMU OPTION...]`, which returns when the guest runs and writes /run/NAME.pid and /run/NAME.qmp.
    """
    need("root", "mmdebstrap", "mke2fs", "cpio", "modprobe", "xz")
    _build()
    share = lab.path("-arm64")
    share.mkdir()
    console = run(
        *_tool("qemu-system-aarch64"),
        *("-M", "virt,virtualization=on,gic-version=3", "-cpu", "cortex-a72", "-accel", "tcg"),
        *("-m", "2G", "-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"),
        *("-kernel", _HOME / "vmlinuz", "-initrd", _HOME / "initrd.cpio"),
        *("-append", "console=ttyAMA0 quiet panic=-1 mitigations=off"),
        *("-drive", f"if=none,id=root,format=raw,snapshot=on,file={_HOME / 'root.img'}"),
        *("-drive", f"if=none,id=job,format=raw,file={_job_image(lab, script)}"),
        *("-blockdev", "null-co,node-name=spare,latency-ns=5000000,read-zeroes=on"),
        *("-device", "virtio-blk-pci,drive=root", "-device", "virtio-blk-pci,drive=job"),
        *("-device", "virtio-blk-pci,drive=spare"),
        *("-virtfs", f"local,path={share},mount_tag=lab,security_model=none"),
        stdin=subprocess.DEVNULL,
        timeout=timeout_s,
    )
    output = share / "output"
    assert (share / "done").exists(), console + (output.read_text() if output.exists() else "")
    return share


def _tool(name):
    """The command for a program of the tools' root, with that root's libraries."""
    (loader,) = (_HOME / "tools/usr/lib").glob("*/ld-linux-*.so.?")
    return loader, "--library-path", loader.parent, _HOME / "tools/usr/bin" / name


def _compile(*directories):
    python = *_tool(f"python{_PYTHON}"), "-m", "compileall", "-q"
    run(*python, *directories, env={"PYTHONHOME": str(_HOME / "tools/usr")})


def _job_image(lab, script):
    """A small disk with the script and today's source, which would load slowly through 9p."""
    tree, image = lab.path("-job"), lab.path(".img")
    source = shutil.ignore_patterns("__pycache__")
    shutil.copytree(_CHECKOUT / "src/vmtop", tree / "python/vmtop", ignore=source)
    _compile(tree / "python")
    (tree / "bin").mkdir()
    for name, text in _COMMANDS.items():
        (tree / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
        (tree / "bin" / name).chmod(0o755)
    (tree / "guest.bin").write_bytes(struct.pack(f"<{len(_GUEST)}I", *_GUEST))
    (tree / "job").write_text(script)
    _make_image(tree, image, "64M")
    return image


def _make_image(tree, image, size):
    run("mke2fs", "-qF", "-t", "ext4", "-O", "^has_journal", "-d", tree, image, size)


def _build():
    """Build the parts that are missing, or that were built from something else."""
    project = tomllib.loads((_CHECKOUT / "pyproject.toml").read_text())["project"]
    steps = (
        ("tools", _TOOL_PACKAGES, lambda: _extract("tools", _TOOL_PACKAGES)),
        ("root", _PACKAGES, lambda: _extract("root", _PACKAGES, "--arch=arm64")),
        ("initrd", (_PACKAGES, _MODULES, _INIT), _build_initrd),
        ("image", (_PACKAGES, project["dependencies"]), lambda: _build_image(project)),
    )
    _HOME.mkdir(parents=True, exist_ok=True)
    with open(_HOME / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for name, inputs, build in steps:
            stamp, digest = _HOME / f"{name}.built", hashlib.sha256(repr(inputs).encode())
            if not stamp.exists() or stamp.read_text() != digest.hexdigest():
                stamp.unlink(missing_ok=True)
                build()
                stamp.write_text(digest.hexdigest())


def _extract(name, packages, *options):
    """Unpack packages without running their scripts, which needs no emulation."""
    shutil.rmtree(_HOME / name, ignore_errors=True)
    run(
        *("mmdebstrap", "--variant=extract", f"--include={','.join(packages)}", *options),
        *('--aptopt=Acquire::Check-Valid-Until "false"', '--aptopt=Acquire::Check-Date "false"'),
        *("trixie", _HOME / name),
    )


def _build_initrd():
    root, tree = _HOME / "root", _HOME / "initrd"
    (release,) = os.listdir(root / "usr/lib/modules")
    run("depmod", "-b", root, release)
    shutil.rmtree(tree, ignore_errors=True)
    (tree / "modules").mkdir(parents=True)
    listing = run("modprobe", "-d", root, "-S", release, "--show-depends", "-a", *_MODULES)
    for number, module in enumerate(dict.fromkeys(re.findall(r"insmod (\S+)", listing))):
        with open(tree / f"modules/{number:02}.ko", "wb") as unpacked:
            subprocess.run(["xz", "-dcf", module], stdout=unpacked, check=True)
    shutil.copy(root / "usr/bin/busybox", tree)
    shutil.copy(root / f"boot/vmlinuz-{release}", _HOME / "vmlinuz")
    (tree / "init").write_text(_INIT)
    (tree / "init").chmod(0o755)
    names = "\n".join(str(path.relative_to(tree)) for path in tree.rglob("*"))
    run("cpio", "--quiet", "-o", "-H", "newc", "-O", _HOME / "initrd.cpio", cwd=tree, input=names)


def _build_image(project):
    root = _HOME / "root"
    libraries = root / f"usr/local/lib/python{_PYTHON}/dist-packages"
    shutil.rmtree(libraries, ignore_errors=True)
    run(
        *(sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:"),
        *("--platform=manylinux2014_aarch64", "--platform=manylinux_2_28_aarch64"),
        *(f"--python-version={_PYTHON}", f"--target={libraries}", *project["dependencies"]),
    )
    (libraries / "vmtop.pth").write_text("/vmtop/python\n")
    _compile(libraries, root / f"usr/lib/python{_PYTHON}", root / "usr/lib/python3/dist-packages")
    # What the packages' scripts would have made.
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/bash\n")
    for name, target in (("sh", "bash"), ("awk", "mawk")):
        (root / "usr/bin" / name).unlink(missing_ok=True)
        (root / "usr/bin" / name).symlink_to(target)
    # A host that runs keeps the old image.
    _make_image(root, _HOME / "root.new", "3G")
    (_HOME / "root.new").rename(_HOME / "root.img")
