"""Lost slaves of a bond, ports that leave Open vSwitch, starved vhost threads, and look-alikes."""

import random

from benchmarks.blind.draws import BEFORE, NET, STEP, Case, Draw
from benchmarks.blind.failures.clients import PEER, PEER_MAC, boot_disk, mac_of
from benchmarks.blind.hosts.nested import Counted, NestedHost
from tests.support.core import Lab
from tests.support.hypervisor import domains

HZ = 20
VMS_WEIGHT = 20
BRIDGE, BOND, SLAVES, PORTS = "vmbr0", "bond0", ("eno1", "eno2"), ("port1", "port2")
ACTIVE_BACKUP, LACP = "active-backup", "802.3ad lacp_rate fast"
_BOND = "type bond miimon 100 mode"
# The vCPU keeps clear of CPU 0, which QEMU's other threads share with the host's programs.
# The other way round, the emulated host may crash.
PINNED = (
    "<cputune><vcpupin vcpu='0' cpuset='1'/><emulatorpin cpuset='0'/>"
    "<vcpusched vcpus='0' scheduler='fifo' priority='1'/></cputune>"
)


class Network(NestedHost):
    """libvirt's guests ping a peer through vhost-net, a bridge and a bond of two veths."""

    def __init__(self, lab: Lab, mode: str = ACTIVE_BACKUP, tag: int | None = None) -> None:
        """With a `tag`, the bridge is one of Open vSwitch, and the guests are in that VLAN."""
        super().__init__(lab)
        self.tag, lan = tag, f"{_BOND} {mode}" if mode == LACP else "type bridge"
        self.sh(f"""
            modprobe bonding max_bonds=0; sysctl -qw net.ipv6.conf.default.disable_ipv6=1
            ip -batch - <<END
                netns add peer
                link add {BOND} up {_BOND} {mode}
                link add {SLAVES[0]} master {BOND} type veth peer name {PORTS[0]} netns peer
                link add {SLAVES[1]} master {BOND} type veth peer name {PORTS[1]} netns peer
                {"" if tag else f"link add {BRIDGE} up type bridge"}
                {"" if tag else f"link set {BOND} master {BRIDGE}"}
END
            ip -n peer -batch - <<END
                link add lan address {PEER_MAC} up {lan}
                link set {PORTS[0]} master lan
                link set {PORTS[1]} master lan
                link set {PORTS[0]} up
                link set {PORTS[1]} up
                address add {PEER}/24 dev lan
                ntable change name arp_cache dev lan locktime 0 delay_probe 600000
END
        """)
        if tag:
            self.sh(f"""
                systemctl start openvswitch-switch
                ovs-vsctl add-br {BRIDGE} -- add-port {BRIDGE} {BOND} tag={tag}
            """)

    def client(self, name: str, number: int, more: str = "", **work) -> Counted:
        """Its tap is tap`number`. `more` goes into <domain>, and `work` to `boot_disk`."""
        boot, rounds = f"/srv/{name}.boot", f"/run/{name}.rounds"
        self.hypervisor.write(boot, boot_disk(self._lab, number, HZ, **work).read_bytes())
        in_ovs = f"<virtualport type='openvswitch'/><vlan><tag id='{self.tag}'/></vlan>"
        devices = (
            f"<disk type='file'><source file='{boot}'/><target dev='hda' bus='ide'/></disk>"
            f"<interface type='bridge'><source bridge='{BRIDGE}'/><target dev='tap{number}'/>"
            f"<mac address='{mac_of(number)}'/><model type='virtio'/><rom enabled='no'/>"
            f"<address type='pci' slot='9'/>{in_ovs if self.tag else ''}</interface>"
            f"<serial type='file'><source path='{rounds}'/><target type='isa-debug'/>"
            "<address type='isa' iobase='0xe9'/></serial>"
        )
        domains.domain(self.hypervisor, name, devices, more=more)
        return Counted(name, self, rounds)

    def start_clients(self, draw: Draw, more: str = "") -> None:
        self.workers.append(self.client(draw.subject.name, 101, more))
        self.workers += [self.client(work.name, 102) for work in draw.bystanders[:1]]
        self.wait_for_work()

    def start_hog(self, weight: int) -> None:
        """A service on CPU 0. By default, all VMs together have a weight of 100."""
        self.sh(f"""
            systemctl set-property --runtime batch.slice CPUWeight={weight}
            systemd-run -q --unit sums --slice batch -p CPUAffinity=0 sha256sum /dev/zero
        """)


class Bond(Network):
    def __init__(self, lab: Lab, draw: Draw) -> None:
        chance = random.Random(draw.seed)
        mode = chance.choice((ACTIVE_BACKUP, LACP))
        super().__init__(lab, ACTIVE_BACKUP if draw.fault == "bond-failover" else mode)
        self._fault, self.part = draw.fault, BOND
        # Each slave loses its carrier, or is set down.
        self._switches = [
            chance.choice((f"ip link set {slave}", f"ip -n peer link set {port}"))
            for slave, port in zip(SLAVES, PORTS, strict=True)
        ]
        self.start_clients(draw)

    def turn(self, level: float) -> None:
        if self._fault == "bond-failover":
            self.sh(f"ip link set {BOND} type bond active_slave {SLAVES[bool(level)]}")
        elif self._fault != "uncabled-bond":
            lost = self._switches[: 1 if self._fault == "lost-slave" else 2]
            self.sh("; ".join(f"{each} {'down' if level else 'up'}" for each in lost))
        elif level:
            self.sh(f"""ip -batch - <<END
                link add vmbr1 up type bridge
                link add bond1 up master vmbr1 {_BOND} {ACTIVE_BACKUP}
                link add eno3 master bond1 type veth peer name port3 netns peer
                link add eno4 master bond1 type veth peer name port4 netns peer
END""")


class Switch(Network):
    """A tap or the uplink is removed from Open vSwitch, or removed and added again."""

    def __init__(self, lab: Lab, draw: Draw) -> None:
        chance = random.Random(draw.seed)
        super().__init__(lab, tag=chance.randint(2, 4000))
        self._draw, self._port = draw, chance.choice(("tap101", "tap101", BOND))
        self.start_clients(draw)

    def turn(self, level: float) -> None:
        if level and self._draw.is_healthy:
            added = f"add-port {BRIDGE} {self._port} tag={self.tag}"
            self.sh(f"ovs-vsctl del-port {self._port} -- {added}")
        elif level:
            self.sh(f"ovs-vsctl del-port {self._port}")


class Vhost(Network):
    """A program on the CPU of a vhost thread has far more weight than the VMs, or far less.
    QEMU's other threads are moved to the other CPU."""

    is_tracing = True

    def __init__(self, lab: Lab, draw: Draw) -> None:
        super().__init__(lab)
        self._draw = draw
        self.start_clients(draw._replace(bystanders=()), PINNED)
        self.sh(f"""
            systemctl set-property --runtime machine.slice CPUWeight={VMS_WEIGHT}
            virsh -q emulatorpin {draw.subject.name} 0-1
            for task in /proc/$(cat /run/libvirt/qemu/{draw.subject.name}.pid)/task/*; do
                cpu=1; grep -q vhost $task/comm && cpu=0
                taskset -pc $cpu ${{task##*/}} >/dev/null
            done
        """)

    def culprits(self) -> list[str]:
        return [] if self._draw.is_healthy else ["sha256sum"]

    def turn(self, level: float) -> None:
        if level:
            self.start_hog(1 if self._draw.is_healthy else round(5000 * (1 + self._draw.strength)))


def _case(stage: type[Network], layer: str | None, foretells: bool = False) -> Case:
    return Case(stage, layer, (STEP, BEFORE), ("none",), foretells)


CASES = {
    "lost-slave": _case(Bond, NET, foretells=True),
    "bond-failover": _case(Bond, None),
    "lost-slaves": _case(Bond, NET),
    "uncabled-bond": _case(Bond, None),
    "ovs-port-left": _case(Switch, NET),
    "ovs-port-added-again": _case(Switch, None),
    "starved-vhost": _case(Vhost, NET),
    "busy-vhost-cpu": _case(Vhost, None),
}
