"""Real block devices with a set latency or limit. diskstats and the tracepoints see them."""

import contextlib
import os
import re
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.core import run, wait_for
from tests.support.needs import need

SIZE_BYTES = 1 << 30
LUKS_KEY = ("--object", "secret,id=key,data=lab")


@dataclass
class Device:
    path: str
    daemon: subprocess.Popen | None = None

    @property
    def name(self):
        return os.path.basename(self.path)


def loop_device(lab, file, *options):
    need("root", "losetup")
    path = run("losetup", "--find", "--show", *options, file).strip()
    lab.callback(subprocess.run, ["losetup", "--detach", path], stderr=subprocess.DEVNULL)
    return Device(path)


def exported_file(lab, *layers):
    need("root", "qemu-storage-daemon", "/dev/fuse")
    file, pid_file = lab.path(".disk"), lab.path(".pid")
    file.touch()
    lab.callback(subprocess.run, ["umount", "--quiet", "--lazy", file], stderr=subprocess.DEVNULL)
    export = f"fuse,id=export,node-name=top,mountpoint={file},writable=on,allow-other=off"
    daemon = lab.spawn("qemu-storage-daemon", *layers, "--export", export, "--pidfile", pid_file)
    wait_for(pid_file.exists, "the export")
    return Device(str(file), daemon)


def exported(lab, *layers):
    export = exported_file(lab, *layers)
    device = loop_device(lab, export.path, "--direct-io=on")
    lab.callback(export.daemon.send_signal, signal.SIGCONT)  # A test may have stopped it.
    return Device(device.path, export.daemon)


def fuse_image(lab):
    """A file on its own FUSE filesystem. Access hangs while its daemon is stopped."""
    return exported_file(
        lab, "--blockdev", f"null-co,size={SIZE_BYTES},read-zeroes=on,node-name=top"
    )


@contextlib.contextmanager
def stopped(*stores):
    for store in stores:
        store.daemon.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for store in stores:
            store.daemon.send_signal(signal.SIGCONT)


def slow_device(lab, latency_ms):
    """A device that stores nothing and has a fixed latency at any queue depth."""
    null = f"null-co,size={SIZE_BYTES},read-zeroes=on,latency-ns={round(latency_ms * 1e6)}"
    return exported(lab, "--blockdev", f"{null},node-name=top")


def limited_device(lab, iops=0, bytes_per_s=0):
    """A device that stores its data, and saturates at the given limits."""
    image = lab.path(".img")
    with open(image, "wb") as file:
        file.truncate(SIZE_BYTES)
    limits = f"x-iops-total={iops},x-bps-total={bytes_per_s}"
    return exported(
        lab,
        *("--object", f"throttle-group,id=group,{limits}"),
        *("--blockdev", f"file,node-name=file,filename={image}"),
        *("--blockdev", "throttle,node-name=top,throttle-group=group,file=file"),
    )


def luks_image(lab):
    """A LUKS image with a deliberately slow cipher."""
    need("qemu-img")
    image = lab.path(".luks")
    options = "key-secret=key,iter-time=10,cipher-alg=cast5-128,cipher-mode=cbc,ivgen-alg=plain64"
    create = ["qemu-img", "create", *LUKS_KEY, "-f", "luks", "-o", options, image, "64M"]
    # qemu-img fails if its key derivation benchmark takes less than a tick of CPU time.
    wait_for(lambda: subprocess.run(create, capture_output=True).returncode == 0, "qemu-img")
    return image


def encrypted_device(lab):
    """A device whose throughput is limited by its daemon's CPU."""
    image = luks_image(lab)
    file = f"file,node-name=file,filename={image},cache.no-flush=on"
    return exported(
        lab,
        *LUKS_KEY,
        "--blockdev",
        file,
        "--blockdev",
        "luks,node-name=top,file=file,key-secret=key",
    )


def use_scheduler(lab, device, name):
    setting = Path(f"/sys/block/{device.name}/queue/scheduler")
    lab.callback(setting.write_text, re.search(r"\[(.*)\]", setting.read_text())[1])
    setting.write_text(name)


def start_fio(lab, device, *options, **popen):
    need("fio")
    return lab.spawn(
        *("fio", "--name=load", f"--filename={device.path}", "--direct=1", "--thread"),
        *("--ioengine=libaio", "--rw=randread", "--bs=4k", "--time_based", "--runtime=300"),
        *options,
        **{"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | popen,
    )


def filesystem(lab, size_bytes=64 << 20):
    """The mount point of a new, small ext4 filesystem, to fill or freeze."""
    need("mkfs.ext4", "fsfreeze")
    image, point = lab.path(".ext4"), lab.path("-mount")
    point.mkdir()
    run("mkfs.ext4", "-q", "-m", "0", image, f"{size_bytes >> 10}k")
    run("mount", loop_device(lab, image).path, point)
    lab.callback(subprocess.run, ["umount", "--lazy", point])
    return point


@contextlib.contextmanager
def frozen(point):
    run("fsfreeze", "--freeze", point)
    try:
        yield
    finally:
        run("fsfreeze", "--unfreeze", point)
