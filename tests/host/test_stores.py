"""Ceph, NBD and iSCSI disks of a libvirt domain, against ss.

The guest is paused. QEMU's `qemu-io` command writes for it, which its counters include.
"""

import pytest

from tests.support.hypervisor import domains, servers
from tests.support.hypervisor.host import spare_disk

IQN = "iqn.2026-01.lab:san"
# The protocol, name, server and port of each disk, and the KiB of each of its writes.
DISKS = {
    "vda": ("rbd", "vms/root", "127.0.0.1", 3300, 4),
    "vdb": ("rbd", "vms/data", "127.0.0.1", 6789, 12),
    "vdc": ("nbd", "build", "localhost", 10810, 4),
    "vdd": ("iscsi", f"{IQN}/1", "127.0.0.1", 3260, 4),
}
_MONITOR = """<commandline xmlns='http://libvirt.org/schemas/domain/qemu/1.0'>
  <arg value='-monitor'/><arg value='tcp:127.0.0.1:4444,server=on,wait=off'/></commandline>"""
_WRITE = 'qemu-io -d virtio-disk{}/virtio-backend "aio_write -q 0 {}k"'
_WRITER = """
exec 3<>/dev/tcp/127.0.0.1/4444; cat <&3 >/dev/null &
while sleep 1; do [ -e /tmp/idle ] || printf '%s\\n' {} >&3; done
""".format(" ".join(f"'{_WRITE.format(n, each[-1])}'" for n, each in enumerate(DISKS.values())))


def network_disk(target, protocol, name, server, port):
    host = f"<host name='{server}' port='{port}'/>"
    return domains.disk(f"<source protocol='{protocol}' name='{name}'>{host}</source>", target)


@pytest.fixture(scope="module")
def host(hypervisor):
    servers.nbd_server(hypervisor, 10810, "memory", "64M")
    servers.iscsi_target(hypervisor, IQN, spare_disk("b"))
    servers.ceph(hypervisor)
    hypervisor.sh("for name in root data; do rbd create --size 64 vms/$name; done")
    disks = "".join(network_disk(target, *each[:-1]) for target, each in DISKS.items())
    domains.domain(hypervisor, "db", disks, more=_MONITOR)
    hypervisor.write("/tmp/writer", _WRITER)
    hypervisor.sh("virsh -q suspend db; systemd-run -q bash /tmp/writer")
    return hypervisor


@pytest.fixture(scope="module")
def watch(host):
    with host.watch(interval_s=5) as watch:
        yield watch


def store(frame, kind):
    return frame.row("stores", kind=kind)


def healths(frame):
    return {store(frame, kind)["health"] for kind in ("rbd", "nbd", "iscsi")}


def healthy(frame):
    return healths(frame) == {"ok"}


def connections(host):
    """What `ss -ti` says of QEMU's connections other than its monitor's, by peer."""
    found = {}
    for line in host.sh("ss -HOtinp state established 'sport != 4444' | grep qemu").splitlines():
        found.setdefault(line.split()[3], []).append(line)
    return found


def test_the_peers_are_those_of_ss(host, watch):
    truth = {peer: len(lines) for peer, lines in connections(host).items()}
    frame = watch.until(
        lambda f: {m["name"]: m["connections"] for m in f["store_members"]} == truth
    )
    monitors = {row["name"] for row in frame.rows("store_members", role="monitor")}
    assert monitors <= {"127.0.0.1:3300", "127.0.0.1:6789"}
    assert {row["role"] for row in frame["store_members"]} == {"osd", "monitor", "server"}


def test_servers_that_stop_are_named(host, watch):
    def signal(name):
        host.sh(f"kill -{name} $(cat /run/ceph/osd.0.pid); systemctl kill -s {name} nbd-10810 tgt")

    signal("STOP")
    try:
        frame = watch.until(lambda frame: healths(frame) == {"stalled"})
        host.record("qemu-stores-stopped", "-d", 3, samples=7)
    finally:
        signal("CONT")
    silent = {(row["role"], row["state"]) for row in frame.rows("store_members", works=False)}
    assert silent == {("osd", "no reply"), ("server", "no reply")}
    watch.until(healthy)
