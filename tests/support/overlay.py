"""Two hosts in network namespaces, joined by a VXLAN."""

import json
from dataclasses import dataclass

from tests.support import guests
from tests.support.core import Namespace, run
from tests.support.needs import need

VNI, PORT, GROUP = 100, 4789, "239.1.1.100"


class Host(Namespace):
    def __init__(self, lab, name="hv-1", kinds=()):
        need("root", "ip", "bridge", "/dev/net/tun")
        super().__init__(lab, "net", "uts", *kinds)
        self.run("hostname", name)
        self._lab = lab

    def ip(self, *commands):
        self.run("ip", "-batch", "-", input="\n".join(commands) + "\n")

    def bridge(self, *commands):
        self.run("bridge", "-batch", "-", input="\n".join(commands) + "\n")

    def fdb(self):
        return json.loads(self.run("bridge", "-json", "fdb", "show"))

    def plug(self, tap, mac):
        """Put a tap on the bridge, and return QEMU's arguments for it."""
        self.ip(f"tuntap add {tap} mode tap", f"link set {tap} master br0 up")
        return guests.nic(tap, mac)

    def talker(self, name, tap, mac, hz=50):
        """A guest that broadcasts `hz` frames a second."""
        image = guests.boot_disk(self._lab, hz=hz, mac=mac)
        return guests.disk_guest(self._lab, name, image, *self.plug(tap, mac), prefix=self.prefix)


@dataclass
class Overlay:
    near: Host  # 10.0.0.1
    far: Host  # 10.0.0.2


def start_overlay(lab, *kinds):
    """With "pid" and "mount", each host sees only its own VMs."""
    near, far = Host(lab, "hv-1", kinds), Host(lab, "hv-2", kinds)
    pair = f"link add eth0 mtu 1550 type veth peer eth0 mtu 1550 netns {far.pid}"
    run("nsenter", f"--target={near.pid}", "--net", "ip", *pair.split())
    for number, host in enumerate((near, far), 1):
        host.ip(
            f"address add 10.0.0.{number}/24 dev eth0",
            "link set eth0 up",
            "link add br0 up type bridge",
            f"link add vxlan100 type vxlan id {VNI} group {GROUP} dev eth0 dstport {PORT}",
            "link set vxlan100 master br0 up",
        )
    return Overlay(near, far)
