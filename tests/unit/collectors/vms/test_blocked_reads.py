"""Files under /proc whose reads block."""

import os

import pytest

from tests.support.watch import CheckedWatch


@pytest.mark.parametrize("name", ["cmdline", "stat"])
def test_a_process_whose_files_block_costs_only_its_own_figures(lab, host, name):
    host.qemu(10, "sound")
    watch = CheckedWatch(lab, "--root", host.root, "--trace-budget", "0", interval_s=0.2)
    host.qemu(20, "stuck")
    path = host.root / "proc/20" / name
    if name == "stat":
        watch.until(lambda frame: frame.vm("stuck")["cpu_pct"] is not None)
    content = path.read_bytes()
    os.mkfifo(fifo := lab.path(".fifo"))
    os.link(fifo, draft := host.root / "fifo")
    draft.replace(path)
    (host.root / "proc/20/fd/30").symlink_to("/dev/null")  # A reason to look again.
    source = "threads" if name == "stat" else "vms"
    watch.until(lambda f: f.source(source)["detail"] == "/proc does not answer for process 20")
    host.qemu(30, "later")
    frame = watch.until(lambda f: f.vm("later")["cpu_pct"] == f.vm("sound")["cpu_pct"] == 0)
    assert name == "cmdline" or frame.vm("stuck")["cpu_pct"] is None
    host.write(f"proc/20/{name}", content)
    with open(fifo, "wb") as waking:
        waking.write(content)
    watch.until(lambda f: f.vm("stuck")["cpu_pct"] == 0 and f.source(source)["status"] == "ok")
