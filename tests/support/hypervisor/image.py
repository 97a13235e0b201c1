"""Builds the hypervisor's image once, boots it once, and saves the state of the booted machine.

Every host starts from that state, which takes seconds where a boot takes a minute.
"""

import fcntl
import hashlib
import inspect
import os
import shutil
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.support.core import Lab, run, wait_for
from tests.support.guests import execute
from tests.support.needs import need
from tests.support.nested import CACHE

PROJECT = Path(__file__).parents[3]
HOME = CACHE / "hypervisor"
ROOT = HOME / "root"
SLOW_S = 600  # Everything in the host is emulated, on a machine that may be busy.
SPARE_DISKS = ("a", "b", "c", "d", "slow")
SLOW_DISK_IOPS = 100
_BUILD = Path(__file__).with_name("build.sh")
_KERNEL_OPTIONS = (
    "console=ttyS0 rw quiet panic=-1 mitigations=off apparmor=0 nosoftlockup tsc=reliable "
    "net.ifnames=0"
)
# What nearly every test needs is running, or in the page cache, before the state is saved.
_WARM_UP = """
systemctl is-system-running --wait || :
modprobe -a kvm_amd vhost_net dm_delay dm_thin_pool raid1
systemctl start libvirtd virtlogd
virsh domcapabilities >/dev/null
python3 -c 'import bcc, msgspec, psutil, pyroute2, zstandard'
sync
"""


class Machine:
    """A running QEMU, and an ssh client configuration that reaches it as `hv1`."""

    def __init__(self, lab, image, root_disk, *arguments):
        with socket.create_server(("127.0.0.1", 0)) as unused:
            port = unused.getsockname()[1]
        self.console, self.monitor = lab.path(".console"), lab.path(".qmp")
        self.process = lab.spawn(
            *_hardware(lab, image, root_disk, port),
            *("-serial", f"file:{self.console}", "-qmp", f"unix:{self.monitor},server,nowait"),
            *arguments,
        )
        self.ssh_config = lab.path(".ssh")
        self.ssh_config.write_text(
            f"HostName 127.0.0.1\nPort {port}\nUser root\nIdentityFile {image}/key\n"
            "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nLogLevel ERROR\n"
            f"KexAlgorithms curve25519-sha256\nControlPath {lab.path('.mux')}\n"
        )
        self.ssh = ("ssh", "-F", str(self.ssh_config), "hv1")

    def qmp(self, command, **arguments):
        """Control the nested host's own QEMU, as in `qmp("set_link", name="n1", up=False)`."""
        return execute(self.monitor, command, **arguments)

    def wait_for_ssh(self):
        def answers():
            assert self.process.poll() is None, self.console.read_text()
            # With a short timeout, abandoned logins would pile up in a host that is booting.
            command = (*self.ssh, "-oConnectTimeout=120", "true")
            return subprocess.run(command, capture_output=True).returncode == 0

        wait_for(answers, "the hypervisor's sshd", SLOW_S)


def _hardware(lab, image, root_disk, port):
    disks = []
    for name in SPARE_DISKS:
        with open(file := lab.path(".img"), "wb") as sparse:
            sparse.truncate(2 << 30)
        limit = f",throttling.iops-total={SLOW_DISK_IOPS}" if name == "slow" else ""
        disks += ("-drive", f"file={file},id={name},format=raw,if=none,cache=unsafe{limit}")
        disks += ("-device", f"scsi-hd,drive={name},serial={name},device_id={name}")
    nics = ["-netdev", f"user,id=n0,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22"]
    nics += ("-netdev", "hubport,id=n1,hubid=1", "-netdev", "hubport,id=n2,hubid=2")
    for name in ("n0", "n1", "n2"):
        nics += (
            "-device",
            f"virtio-net-pci,netdev={name},id={name},romfile=,speed=10000,duplex=full",
        )
    nodes = []
    for node in (0, 1):
        nodes += ("-object", f"memory-backend-ram,id=m{node},size=3G")
        nodes += ("-numa", f"node,memdev=m{node},cpus={node}")
    return (
        *("qemu-system-x86_64", "-name", "hypervisor", "-machine", "q35", "-nodefaults"),
        *("-accel", "tcg,tb-size=512", "-cpu", "EPYC,+svm,+npt", "-smp", "2,sockets=2", "-m", "6G"),
        *("-display", "none", "-no-reboot", "-kernel", image / "vmlinuz"),
        *("-initrd", image / "initrd", "-append", _KERNEL_OPTIONS),
        *("-drive", f"{root_disk},id=root,format=qcow2,if=none,cache=unsafe"),
        *("-device", "virtio-blk-pci,drive=root", "-device", "virtio-scsi-pci"),
        *nodes,
        *disks,
        *nics,
    )


def restore(lab):
    image = _image()
    root_disk = lab.path(".qcow2")
    run("qemu-img", "create", "-f", "qcow2", "-F", "qcow2", "-b", image / "booted.qcow2", root_disk)
    machine = Machine(lab, image, f"file={root_disk}", "-incoming", f"exec:cat {image}/state")
    machine.wait_for_ssh()
    return machine


def _image():
    """The cached image, which is packed again if its recipe or the emulator has changed."""
    need("root", "qemu-system-x86_64", "qemu-img", "mmdebstrap", "ssh", "cpio", "xz", "mke2fs")
    emulator = run("qemu-system-x86_64", "-version")
    recipe = _BUILD.read_text() + inspect.getsource(_hardware) + _WARM_UP + emulator
    image = HOME / f"image-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    HOME.mkdir(parents=True, exist_ok=True)
    with open(HOME / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not ROOT.exists():
            _install()
        if not (image / "state").exists():
            shutil.rmtree(image, ignore_errors=True)
            image.mkdir()
            run(_BUILD, "pack", ROOT, image)
            _boot_and_save(image)
    return image


def _install():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    partial = HOME / "root.partial"
    run("rm", "-rf", "--one-file-system", partial)
    environment = os.environ | {"PYTHON": sys.executable}
    run(_BUILD, "install", partial, *project["dependencies"], env=environment)
    partial.rename(ROOT)


def _boot_and_save(image):
    booted = image / "booted.qcow2"
    run("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", "root.img", booted)
    with Lab() as lab:
        machine = Machine(lab, image, f"file={booted}")
        machine.wait_for_ssh()
        run(*machine.ssh, "bash -e", input=_WARM_UP, timeout=SLOW_S)
        machine.qmp("migrate-set-parameters", **{"max-bandwidth": 1 << 40})
        machine.qmp("migrate", uri=f"exec:cat >{image}/state.partial")
        wait_for(lambda: machine.qmp("query-migrate")["status"] == "completed", "saving", SLOW_S)
    (image / "state.partial").rename(image / "state")
