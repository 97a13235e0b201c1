"""dist/vmtop. `make test-bundle` builds it and runs these, which is too slow for CI."""

import json
import shutil
from pathlib import Path

from tests.support import guests
from tests.support.core import Namespace, run
from tests.support.needs import need
from tests.support.ssh import Ssh
from tests.support.terminal import Terminal
from tests.support.watch import Watch

BUNDLE = Path(__file__).parents[2] / "dist/vmtop"


def test_it_runs_in_a_chroot_with_only_busybox_and_the_oldest_glibc(lab):
    need("root", "busybox", "micromamba")
    assert b"for glibc 2.17 or later" in BUNDLE.read_bytes()[:200]
    old, root = lab.path("-old"), lab.path("-root")
    run("micromamba", "create", "-qy", "-p", old, "-c", "conda-forge", "sysroot_linux-64=2.17")
    for name in ("bin", "lib64", "proc", "sys", "dev", "root"):
        (root / name).mkdir(parents=True)
    libraries = old / "x86_64-conda-linux-gnu/sysroot/lib64"
    for name in ("ld-linux-x86-64", "libc", "libm", "libdl", "libpthread", "librt", "libutil"):
        shutil.copy(next(libraries.glob(f"{name}.so.[0-9]")), root / "lib64")
    shutil.copy(shutil.which("busybox"), root / "bin")
    shutil.copy(BUNDLE, root)
    run("chroot", root, "/bin/busybox", "--install", "/bin")
    mounts = Namespace(lab, "mount")
    for name in ("proc", "sys", "dev"):
        mounts.run("mount", "--rbind", f"/{name}", root / name)
    guests.disk_guest(lab, "db", guests.boot_disk(lab, "read", hz=40))
    inside = (*mounts.prefix, "chroot", root, "/bin/env", "PATH=/bin", "HOME=/root", "/vmtop")
    watch = Watch(lab, "--vm", "db", vmtop=inside)
    watch.until(lambda f: f.vm("db")["ios_per_s"] > 0 and f.source("bpf")["status"] == "missing")
    assert not watch.next().rows("sources", status="error")
    terminal = Terminal(lab, *inside, "--vm", "db", "--record", "/root/a.vmtop")
    terminal.until(lambda text: "● rec" in text and "own CPU" in text)
    terminal.type("q")
    assert terminal.wait() == 0
    run(*inside, "report", "/root/a.vmtop", "-o", "/root/a.html")
    assert "vmtop serve" in run(*inside, "manual")


def test_it_uses_the_hosts_bcc_and_is_found_by_a_viewer(lab):
    need("bcc")
    command = ("env", f"VMTOP_HOME={lab.directory}", "PYTHONPATH=/nonexistent", BUNDLE)
    Watch(lab, vmtop=command).until(lambda frame: frame.source("bpf")["status"] == "ok")
    (ssh := Ssh(lab)).add("hv", agent=f'VMTOP_HOME={lab.directory} exec {BUNDLE} "$@"')
    line = run(*command, "dump", "system", "--host", "hv", "-n", 1, "--format", "json", env=ssh.env)
    assert json.loads(line)["system"][0]["cpus"] > 0
