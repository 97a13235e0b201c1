"""Open vSwitch's userspace datapath. It needs no module, so the nested host's programs run in
namespaces of this machine, at native speed."""

import shutil

import pytest

from tests.support import guests, overlay, saved_hosts
from tests.support.core import VMTOP
from tests.support.hypervisor import image
from tests.support.watch import Watch

MAC, OPTIONS = "52:54:00:00:02:00", ("--no-bpf", "--trace-budget", "0")
MOUNTS = """
mount -t tmpfs none /run; mount -t sysfs none /sys; mkdir /run/openvswitch
mount --bind -o ro $0 $0; mount -t tmpfs none $0/tmp
for each in dev proc run sys; do mount --rbind /$each $0/$each; done
"""
NETWORK = """
exec >/dev/null 2>&1
ovsdb-tool create /tmp/db
ovsdb-server /tmp/db --remote=punix:/run/openvswitch/db.sock --pidfile --detach
for name in eth1 eth2 under0; do
    ip link add $name up type veth peer name far-$name; ip link set far-$name up
done
ip address add 10.9.0.1/24 dev under0; ip tuntap add vnet0 mode tap; ip link set vnet0 up
ovs-vsctl --no-wait init; ovs-vswitchd --pidfile --detach
ovs-vsctl add-br br-int -- set bridge br-int datapath_type=netdev \\
  -- add-br br-ex -- set bridge br-ex datapath_type=netdev -- add-port br-int vnet0 tag=42 \\
  -- add-port br-int vx0 -- set interface vx0 type=vxlan options:remote_ip=10.9.0.3 \\
  -- add-port br-int to-ex -- set interface to-ex type=patch options:peer=to-int \\
  -- add-port br-ex to-int -- set interface to-int type=patch options:peer=to-ex \\
  -- add-bond br-ex uplink eth1 eth2 bond_mode=balance-slb
"""


class Host(overlay.Host):
    def __init__(self, lab, saves_fixtures):
        super().__init__(lab, kinds=("pid", "mount"))
        self._saves_fixtures = saves_fixtures
        self.run("sh", "-ec", MOUNTS, image.ROOT)
        self.sh(NETWORK)
        disk = guests.boot_disk(lab, hz=19, mac=MAC)
        guests.disk_guest(lab, "web", disk, *guests.nic("vnet0", MAC), prefix=self.prefix)

    def sh(self, script):
        return self.run("chroot", image.ROOT, "bash", "-ec", script)

    def record(self, name):
        file = self._lab.path(".vmtop")
        self.run(*VMTOP, "record", file, "-n", 6, *OPTIONS)
        if self._saves_fixtures:
            shutil.copyfile(file, saved_hosts.FIXTURES / f"{name}.vmtop")
        return saved_hosts.frames(file)


@pytest.fixture
def host(lab, request):
    if not image.ROOT.exists():
        request.getfixturevalue("hypervisor")  # It builds the root.
    return Host(lab, request.config.getoption("--save-fixtures"))


def test_a_path_without_the_kernels_datapath(host):
    frame = host.record("open-vswitch-userspace")[-1]
    names = [hop["name"] for hop in frame["paths"][1:] if "far" not in hop["name"]]
    assert names == ["vnet0", "br-int", "to-ex", "br-ex", "uplink", "eth1", "eth2", "vx0", "under0"]
    assert frame.row("links", name="uplink")["active_slaves"] == "eth1, eth2"
    assert frame.row("fdb", mac=MAC, bridge="br-ex")["device"] == "to-int"
    assert frame.row("findings", kind="mtu")["victim"] == "web"


def test_a_bridge_whose_flows_choose_the_port_has_no_mtu_finding(lab, host):
    """As under OVN: no NORMAL, a tunnel for each chassis, and one whose remote flows choose."""
    watch = Watch(lab, *OPTIONS, prefix=host.prefix, timeout_s=120)
    watch.until(lambda f: f.row("findings", kind="mtu"))
    tunnel = "-- add-port br-int {0} -- set interface {0} type=geneve"
    tunnel += " options:key=flow options:remote_ip={1}"
    chassis = [tunnel.format(f"ovn-{n}", f"10.9.0.{10 + n}") for n in range(6)]
    host.sh(f"""
        ovs-vsctl del-port vx0 {" ".join(chassis)} {tunnel.format("any", "flow")}
        ovs-ofctl del-flows br-int; ovs-ofctl add-flow br-int in_port=vnet0,actions=output:to-ex
        ovs-appctl fdb/flush br-int
    """)
    watch.until(lambda f: f.row("paths", name="br-int")["detail"] == "flows choose the port")
    frames = host.record("open-vswitch-flows")
    assert not any(frame.rows("findings", kind="mtu") for frame in frames)
    assert frames[-1].row("links", name="br-int")["fdb_entries"] is None
    assert frames[-1].row("paths", name="ovn-0")["detail"] == "and 5 more tunnels"
    assert frames[-1].row("endpoints", remote="10.9.0.12")["macs"] is None
