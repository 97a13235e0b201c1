"""vmtop on a stock Debian 13 with systemd, libvirt and cgroup v2."""

import pytest

from tests.support import saved_hosts
from tests.support.hypervisor import domains


@pytest.fixture(scope="module")
def host(hypervisor):
    domains.disk_domain(hypervisor, "web", "/srv/web.img")
    return hypervisor


def test_a_libvirt_guest_has_disk_figures_and_exits(host):
    with host.watch() as watch:
        frame = watch.until(lambda f: f.vm("web")["ios_per_s"] > 0 < f.vm("web")["exits_per_s"])
    assert frame.vm("web")["pid"] == int(host.sh("cat /run/libvirt/qemu/web.pid"))
    assert not frame.rows("sources", status="error")


def test_a_recording_and_a_capture_hold_the_host(host):
    assert saved_hosts.frames(host.record("plain", samples=6))[-1].vm("web")["manager"] == "libvirt"
    files = host.capture("plain", "/proc/diskstats", "/sys/block/vda/dev")
    assert files["/sys/block/vda"]["link"].endswith("/block/vda")
    assert " vda " in files["/proc/diskstats"]
