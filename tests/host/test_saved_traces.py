"""`vmtop trace` on what ftrace, trace-cmd, perf and QEMU print on AMD and arm64 hosts."""

from collections import defaultdict

import pytest

from tests.support import trace_tools
from tests.support.arm64 import SPARE_DISK, run_arm64
from tests.support.core import Lab
from tests.support.hypervisor import domains
from tests.support.hypervisor.host import spare_disk
from tests.support.hypervisor.image import SPARE_DISKS
from tests.support.saved_hosts import FIXTURES

_QEMU_LOGS = """
writes() { until [ $(grep -c virtio_blk_rw_complete $1) -ge 10 ]; do sleep 0.1; done; }
log=/var/log/libvirt/qemu/db.log
mkdir printed
virsh suspend db; virsh domblkstat db vda >printed/libvirt-stats
virsh qemu-monitor-command db --hmp 'trace-event virtio_blk_* on'
virsh resume db; writes $log
virsh suspend db; virsh domblkstat db vda >>printed/libvirt-stats
virsh destroy db; cp $log printed/libvirt

touch printed/qemu-default
qemu-system-x86_64 -accel kvm -m 32 -nodefaults -display none -trace 'virtio_blk_*' \\
    -drive file=/srv/db.img,format=raw,if=virtio -D printed/qemu-default &
writes printed/qemu-default; kill $!; wait
"""


@pytest.fixture(scope="module")
def arm64(request):
    # Here perf takes kvm_exit for a sample of the guest, which it hides by default.
    script = trace_tools.script("/run/web.pid", SPARE_DISK, "--guest-code")
    with Lab() as lab:
        share = run_arm64(lab, f"start-guest web; cd /tmp\n{script}\ncp -r printed /lab")
        printed = {file.name: file.read_text() for file in (share / "printed").iterdir()}
    if request.config.getoption("--save-fixtures"):
        (FIXTURES / "traces-arm64.json.gz").write_bytes(trace_tools.pack(printed))
    return printed


def print_with_guest(host, name, script, fixture):
    """Run a script once the guest writes, and return the files that it leaves in `printed/`."""
    domains.disk_domain(host, name, f"/srv/{name}.img")
    host.until(f"virsh domblkstat {name} vda | grep 'wr_req [1-9]'", f"{name} to write")
    host.sh(f"mkdir /tmp/{name}; cd /tmp/{name}\n{script}", timeout_s=1800)
    printed = defaultdict(str)
    for line in host.sh(f"cd /tmp/{name}/printed; grep -H '' *").splitlines(keepends=True):
        file, _, text = line.partition(":")
        printed[file] += text
    host.save(fixture, trace_tools.pack(printed))
    return printed


@pytest.fixture(scope="module")
def amd(hypervisor):
    script = trace_tools.script("/run/libvirt/qemu/web.pid", spare_disk(SPARE_DISKS[0]))
    return print_with_guest(hypervisor, "web", script, "traces-amd.json.gz")


@pytest.mark.parametrize("machine", ["arm64", "amd"])
@pytest.mark.parametrize("check", trace_tools.CHECKS)
def test_the_kernels_tracers(tmp_path, request, machine, check):
    check(tmp_path, request.getfixturevalue(machine))


def test_qemus_own_log_and_libvirts(tmp_path, hypervisor):
    printed = print_with_guest(hypervisor, "db", _QEMU_LOGS, "traces-qemu.json.gz")
    trace_tools.check_qemu_logs(tmp_path, printed)
